import { describe, expect, test } from "vitest";
import { apiKeys, startWithModel } from "../support/gateway.ts";
import { heicHeader, solid } from "../support/images.ts";
import { DONE } from "../support/mcp.ts";
import { imagesIn, refusal } from "../support/model.ts";
import { pdfOf } from "../support/pdfs.ts";
import { button, lastTurn, link, SCREENS, shows, useBrowser } from "./support/console.ts";
import { attach, box, chat, focusRests, isInSight } from "./support/playground.ts";

const open = useBrowser();

const PNG = await solid(64, 64).png().toBuffer();
const ZIP = Buffer.concat([Buffer.from("PK\x03\x04"), Buffer.alloc(200), PNG]);

describe.each(SCREENS)("on a %s", (_, screen) => {
  test("documents and images reach the model, and each unusable file is named", async () => {
    const { gateway, model } = await startWithModel([DONE], { limits: { fileSize: "4 KiB" } });
    const page = await open(gateway.url, screen);
    await attach(page, {
      "report.pdf": pdfOf(["Sales rose in May."]),
      "letter.docx": ZIP,
      "prices.csv": "tea,3",
      "long.txt": "x".repeat(5000),
      "broken.pdf": pdfOf(["Lost"]).subarray(0, 60),
      "cut.png": PNG.subarray(0, 60),
      "phone.heic": heicHeader(),
      "empty.txt": "",
      "photo.png": PNG,
    });
    await page.getByAltText("photo.png").waitFor();
    expect(await page.getByRole("alert").getByRole("listitem").allInnerTexts()).toEqual([
      /^letter.docx was not attached: Sluice reads only images, PDFs and text/,
      /^long.txt was not attached: it is 4.9 KiB, over the limit of 4 KiB/,
      /^broken.pdf was not attached: .*(truncated|corrupt)/,
      /^cut.png was not attached: the PNG is truncated/,
      /^phone.heic was not attached: HEIC cannot be decoded; use PNG or JPEG/,
      /^empty.txt was not attached: it is empty/,
    ].map((pattern) => expect.stringMatching(pattern)));
    await isInSight(page.getByText("letter.docx"));
    await button(page, "Dismiss").click();
    await focusRests(page, screen);

    await chat(page, "Read these");
    await shows(lastTurn(page), /report\.pdf\s+prices\.csv/);
    expect(JSON.stringify(model.requests[0])).toMatch(
      /report\.pdf.*Sales rose.*prices\.csv.*tea,3/,
    );
    expect(imagesIn(model.requests[0])).toEqual([
      `data:image/png;base64,${PNG.toString("base64")}`,
    ]);
  });

  test("a file can be dropped anywhere, even on another view", async () => {
    const { gateway } = await startWithModel([]);
    const page = await open(gateway.url, screen);
    const drag = async (target, type, name) => {
      const dataTransfer = await page.evaluateHandle((name) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File(["Tea"], name));
        return transfer;
      }, name);
      await target.dispatchEvent(type, { dataTransfer });
    };
    const hint = page.getByText("Drop files to attach them");
    await drag(page.locator(".top"), "dragenter", "one.txt");
    await hint.waitFor();
    await drag(page.locator(".top"), "drop", "one.txt");
    await hint.waitFor({ state: "hidden" });
    await link(page, "Responses").click();
    await box(page).waitFor({ state: "hidden" });
    await drag(page.locator("main"), "drop", "two.txt");
    await button(page, "Remove one.txt").click();
    await focusRests(page, screen);
    await shows(page.getByRole("list", { name: "Attachments" }), /^two\.txt$/);
  });

  test("pasting a picture with text keeps both", async () => {
    const { gateway } = await startWithModel([]);
    const page = await open(gateway.url, screen);
    await box(page).fill("See: ");
    await page.evaluate((bytes) =>
      navigator.clipboard.write([
        new ClipboardItem({
          "text/plain": new Blob(["two cells"], { type: "text/plain" }),
          "image/png": new Blob([new Uint8Array(bytes)], { type: "image/png" }),
        }),
      ]), [...PNG]);
    await page.keyboard.press("ControlOrMeta+V");
    await page.getByAltText("image.png").waitFor();
    expect(await box(page).inputValue()).toBe("See: two cells");
  });
});

test("a file that would make the request too large is refused", async () => {
  const { gateway } = await startWithModel([], { limits: { requestSize: "64 KiB" } });
  const page = await open(gateway.url);
  await attach(page, { "one.txt": "a ".repeat(15_000), "two.txt": "b ".repeat(15_000) });
  await shows(
    page.getByRole("alert"),
    /^two.txt was not attached: .*64 KiB \(limits.requestSize\)/,
  );
  await button(page, "Remove one.txt").waitFor();
});

test("the check of a file needs a key, and follows what the model's server takes", async () => {
  const { gateway } = await startWithModel([], {
    api: "responses",
    upstream: { files: { whole: true } },
    limits: { fileSize: "4 KiB" },
    apiKeys,
  });
  const check = (body, key = apiKeys.ann) =>
    fetch(`${gateway.url}/console/attachments/check?model=m`, {
      method: "POST",
      headers: { authorization: `Bearer ${key}` },
      body,
    });
  expect(await (await check(ZIP)).json()).toEqual({ kind: "document" });
  expect((await check(Buffer.alloc(5000))).status).toBe(413);
  expect((await check(PNG, "wrong")).status).toBe(401);
});

test("an image is refused once the model's server has said that it takes none", async () => {
  const { gateway } = await startWithModel([refusal(400, "m is not a multimodal model"), DONE]);
  const page = await open(gateway.url);
  await attach(page, { "first.png": PNG });
  await page.getByAltText("first.png").waitFor();
  await chat(page, "Look");
  await attach(page, { "second.png": PNG });
  await shows(
    page.getByRole("alert"),
    "second.png was not attached: the model 'm' takes no images",
  );
});
