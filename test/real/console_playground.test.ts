import { exec } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { apiKeys, startWithModel } from "../support/gateway.ts";
import { noise, solid } from "../support/images.ts";
import { latch } from "../support/loopback.ts";
import { calling, DONE, startMcp, startWithTools } from "../support/mcp.ts";
import {
  chunk,
  heldTurn,
  imagesIn,
  refusal,
  resultsIn,
  sse,
  toolNamesIn,
} from "../support/model.ts";
import { listening, scratchFolder, sluice } from "../support/process.ts";
import {
  button,
  lastTurn,
  link,
  region,
  say,
  shows,
  signIn,
  useBrowser,
} from "./support/console.ts";
import { attach } from "./support/playground.ts";

const open = useBrowser();

test("the demo shows the original beside what the model saw", async () => {
  const { url } = await listening(sluice(["serve", "--demo", "--port", "0"]));
  const page = await open(url);
  await say(page, "Paint a sunset");
  const panes = [region(page, "The tool returned"), region(page, "The model saw")];
  await shows(panes[0].locator("figcaption"), /^6000×4000/);
  await shows(panes[1].locator("figcaption"), /^2000×1333/);

  const [left, right] = await Promise.all(panes.map((pane) => pane.locator("img").boundingBox()));
  expect(right.y).toBe(left.y);
  expect(right.x).toBeGreaterThan(left.x + left.width);
  await Promise.all(panes.map((pane) => pane.locator("img").evaluate((image) => image.decode())));
});

test("reasoning, text and calls show as they come, and the next turn continues", async () => {
  const [tool, answer] = [latch(), heldTurn("It is", " sunny.")];
  const { gateway, model } = await startWithTools(
    [
      { reasoning: ["Let me ", "look."], ...calling(["weather", { city: "Oslo" }]) },
      answer.turn,
      DONE,
    ],
    { weather: () => tool.opened.then(() => "18 degrees") },
    { models: [{ id: "m" }, { id: "large" }] },
  );
  const page = await open(gateway.url);
  await page.getByRole("combobox").selectOption("large");
  await page.getByLabel("Instructions").fill("Be brief.");
  await say(page, "Weather?");
  await shows(lastTurn(page), /Let me look\.\s+s \/ weather\s+Running[^]*"Oslo"/);
  tool.open();
  await shows(lastTurn(page), /18 degrees\s+It is\s+Running/);

  await link(page, "Responses").click();
  answer.release();
  await link(page, "Playground").click();
  await shows(lastTurn(page), /It is sunny\.\s+Completed/);
  await say(page, "Thanks");
  await shows(lastTurn(page), /Done\.\s+Completed/);
  expect(model.requests[2].model).toBe("large");
  expect(model.requests[2].messages.map(({ content }) => content).filter(Boolean))
    .toEqual(["Be brief.", "Weather?", "18 degrees", "It is sunny.", "Thanks"]);
});

test("the transcript follows a long answer, until the user scrolls up", async () => {
  const lines = (word) => `${word}\n`.repeat(200);
  const { turn, release } = heldTurn(lines("early"), lines("late"));
  const { gateway } = await startWithModel([turn]);
  const page = await open(gateway.url);
  const transcript = page.locator(".transcript");
  const scrolled = () => transcript.evaluate(({ scrollTop }) => scrollTop);
  await say(page, "Go");
  await expect.poll(scrolled).toBeGreaterThan(3000);
  await transcript.hover();
  await page.mouse.wheel(0, -10_000);
  await expect.poll(scrolled).toBe(0);
  release();
  await shows(lastTurn(page), /1 round/);
  expect(await scrolled()).toBe(0);
});

test("one call is approved and another denied", async () => {
  const { gateway, model, mcp } = await startWithTools(
    [calling(["pay", { sum: 5 }], ["pay", { sum: 500 }]), DONE],
    { pay: ({ sum }) => `Paid ${sum}.` },
    { server: { attach: false } },
  );
  const page = await open(gateway.url);
  await page.getByRole("checkbox", { name: "s", exact: true }).check();
  await say(page, "Pay both");
  await button(page, "Approve").first().click();
  expect(mcp.calls).toEqual([]);
  await button(page, "Deny").click();

  await shows(region(page, "The model saw"), /Paid 5\./);
  await shows(page.locator(".turn").first(), /Approved[^]*Denied/);
  expect(mcp.calls.map(({ args }) => args)).toEqual([{ sum: 5 }]);
  expect(resultsIn(model.requests[1]).join()).toMatch(/denied/);
});

test("a server can be added by URL, and a built-in tool's image is shown", async () => {
  const extra = await startMcp({ find: () => "" });
  const data = (await solid(640, 320).png().toBuffer()).toString("base64");
  const { gateway, model } = await startWithTools(
    [{ calls: [{ name: "image_generation", arguments: { prompt: "Blue" } }] }, DONE],
    { paint: () => ({ content: [{ type: "image", mimeType: "image/png", data }] }) },
    {
      server: { attach: false },
      builtinTools: { image_generation: { server: "s", tool: "paint" } },
      allowNet: [extra.host],
    },
  );
  const page = await open(gateway.url);
  await page.getByText("Add one by URL").click();
  await page.getByLabel("Label").fill("extra");
  await page.getByLabel("URL").fill(extra.url);
  await button(page, "Add").click();
  await page.getByLabel("image_generation").check();
  await say(page, "Draw");

  await shows(region(page, "The tool returned"), /640×320/);
  await shows(region(page, "The model saw"), resultsIn(model.requests[1])[0]);
  expect(toolNamesIn(model.requests[0])).toContain("extra__find");
});

test("the copied command sends the same request, whatever its text, and holds no key", async () => {
  const { gateway, model } = await startWithModel(() => DONE, { apiKeys });
  const page = await open(gateway.url);
  await signIn(page, apiKeys.ann);
  const text = 'It\'s $(touch made) `touch made` $HOME !! \\ "é"\nJSON\ntouch made\u009b';
  // Longer than Linux lets one argument be.
  const png = await noise(300, 300).png().toBuffer();
  await attach(page, { "photo.png": png });
  await page.getByAltText("photo.png").waitFor();
  await say(page, text);
  await shows(lastTurn(page), /Completed/);
  expect(imagesIn(model.requests[0])).toEqual([`data:image/png;base64,${png.toString("base64")}`]);

  await button(lastTurn(page), "Copy as curl").click();
  await button(page, "Copied").waitFor();
  const command = await page.evaluate(() => navigator.clipboard.readText());
  const cwd = scratchFolder();
  writeFileSync(join(cwd, "copied.sh"), command);
  const env = { PATH: process.env.PATH, SLUICE_KEY: apiKeys.ann };
  const { stdout } = await promisify(exec)("sh copied.sh", { cwd, env });

  expect(stdout).toContain("response.completed");
  expect(model.requests[1]).toEqual(model.requests[0]);
  expect(model.requests[1].messages[0].content[0].text).toBe(text);
  expect(existsSync(join(cwd, "made"))).toBe(false);
  expect(command).not.toContain("\u009b");
  expect([command, ...page.requested].join()).not.toContain(apiKeys.ann);
});

test("images can be pasted, dropped and removed, and Escape stops the answer", async () => {
  const { gateway, model } = await startWithModel([heldTurn("Half", "").turn]);
  const page = await open(gateway.url);
  const bytes = [...await solid(64, 64).png().toBuffer()];
  await page.getByPlaceholder("Send a message").evaluate((box, bytes) => {
    const holding = (name) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([new Uint8Array(bytes)], name, { type: "image/png" }));
      return transfer;
    };
    box.dispatchEvent(new ClipboardEvent("paste", { clipboardData: holding("pasted") }));
    box.dispatchEvent(new DragEvent("drop", { dataTransfer: holding("dropped"), bubbles: true }));
  }, bytes);
  await page.getByAltText("pasted").waitFor();
  await button(page, "Remove dropped").click();
  await say(page, "Look");
  await shows(lastTurn(page), /Half/);
  expect(imagesIn(model.requests[0])).toHaveLength(1);
  await page.keyboard.press("Escape");
  await shows(lastTurn(page), /Cancelled/);
});

test("without a clipboard the command is shown to copy by hand", async () => {
  const { gateway } = await startWithModel([]);
  const page = await open(gateway.url);
  await page.evaluate(() => delete Navigator.prototype.clipboard);
  await page.getByPlaceholder("Send a message").fill("Draft");
  await button(page, "Copy as curl").click();
  expect(await page.getByRole("dialog").getByRole("textbox").inputValue()).toMatch(
    /^curl [^]*Draft/,
  );
});

test("a refusal can be tried again, a stream stopped, and a broken one is explained", async () => {
  const { gateway, model } = await startWithModel([
    refusal(401, "The model's key is wrong."),
    heldTurn("Half", "").turn,
    (response) => response.write(sse(chunk({ content: "Some" })), () => response.destroy()),
  ], { apiKeys });
  const page = await open(gateway.url);
  await signIn(page, apiKeys.ann);
  await say(page, "Hello");
  await shows(page.getByRole("alert"), /The model's key is wrong/);
  await button(page, "Try again").click();
  await shows(lastTurn(page), /Hello\s+Half/);

  await button(page, "Stop").click();
  await shows(lastTurn(page), /Half\s+Cancelled\s+[\d.]+ m?s/);
  await expect.poll(() => model.calls[1].closed).toBe(true);
  await say(page, "Go on");
  await shows(lastTurn(page), /Some\s+upstream_connection_failed[^]*Failed/);
  expect(model.requests[2].messages.map(({ content }) => content)).toEqual([
    "Hello",
    "Half",
    "Go on",
  ]);
  expect(await page.locator(".turn").count()).toBe(2);
});

test("when no model is listed, its name can be typed", async () => {
  const { gateway, model } = await startWithModel([DONE], { models: [] });
  const page = await open(gateway.url);
  await page.getByPlaceholder("The model's name").fill("unlisted");
  await say(page, "Hello");
  await shows(lastTurn(page), /Done\.\s+Completed/);
  expect(model.requests[0].model).toBe("unlisted");
});
