import { describe, expect, test } from "vitest";
import { apiKeys, startWithModel } from "../support/gateway.ts";
import { noise, solid } from "../support/images.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { heldTurn, imagesIn, refusal } from "../support/model.ts";
import {
  button,
  lastTurn,
  link,
  say,
  SCREENS,
  shows,
  signIn,
  useBrowser,
} from "./support/console.ts";
import {
  addServer,
  asking,
  attach,
  box,
  chat,
  focusRests,
  inSettings,
  isInSight,
  savedText,
  textsIn,
  transcript,
  turns,
} from "./support/playground.ts";

const open = useBrowser();

describe.each(SCREENS)("on a %s", (_, screen) => {
  test("a reload keeps the conversation, the draft, the settings and an approval", async () => {
    const { gateway, model, mcp } = await startWithTools(
      [{ text: "Hello, Ann." }, calling("pay"), DONE],
      { pay: () => "Paid." },
      { models: [{ id: "m" }, { id: "large" }] },
    );
    const page = await open(gateway.url, screen);
    await inSettings(page, async () => {
      await page.getByRole("combobox").selectOption("large");
      await page.getByLabel("Instructions").fill("Be brief.");
      await asking(page).check();
    });
    await chat(page, "I am Ann");
    await attach(page, { "bill.png": await solid(64, 64).png().toBuffer() });
    await page.getByAltText("bill.png").waitFor();
    await box(page).fill("Pay this");
    await page.reload();

    await shows(transcript(page), /I am Ann[^]*Hello, Ann\.\s+Completed/);
    expect(await box(page).inputValue()).toBe("Pay this");
    await expect.poll(() => page.title()).toBe("I am Ann · Sluice");
    await button(page, "Send").click();
    await shows(lastTurn(page), /Waiting for you/);
    expect(model.requests[1].model).toBe("large");
    expect(textsIn(model.requests[1]).slice(0, 3)).toEqual([
      "Be brief.",
      "I am Ann",
      "Hello, Ann.",
    ]);
    expect(imagesIn(model.requests[1])).toHaveLength(1);
    await page.reload();
    expect(mcp.calls).toEqual([]);
    await button(page, "Approve").click();
    await shows(lastTurn(page), /Done\.\s+Completed/);
    expect(mcp.calls).toHaveLength(1);
    await focusRests(page, screen);
  });

  test("a reload in the middle of an answer keeps what there is of it", async () => {
    const { gateway, model } = await startWithModel([heldTurn("Half", "").turn, DONE]);
    const page = await open(gateway.url, screen);
    await say(page, "Tell me");
    await shows(lastTurn(page), /Half/);
    await page.reload();
    await shows(lastTurn(page), /Tell me\s+Half[^]*Cancelled/);
    await button(page, "Try again").click();
    await shows(transcript(page), /^Tell me\s+Done\.\s+Completed/);
    expect(textsIn(model.requests[1])).toEqual(["Tell me"]);
  });

  test("a file that is too large to keep is named, and is not left out unnoticed", async () => {
    const { gateway, model } = await startWithModel([refusal(404, "No such model."), DONE]);
    const page = await open(gateway.url, screen);
    const files = { "large.png": await noise(1100, 1100).png().toBuffer(), "small.txt": "Tea" };
    await attach(page, files);
    await button(page, "Remove small.txt").waitFor();
    await say(page, "Look");
    await shows(lastTurn(page), /Failed/);
    await page.reload();
    await button(page, "Edit").click();
    await isInSight(page.getByText("The browser had no room to keep large.png"));
    expect(await button(page, "Send").isDisabled()).toBe(true);
    await button(page, "Remove large.png").click();
    await button(page, "Send").click();
    await shows(lastTurn(page), /Completed/);
    expect(JSON.stringify(model.requests[1])).toContain("Tea");
  });

  test("a conversation goes on after Sluice has lost its responses and a server", async () => {
    const first = await startWithTools(() => DONE, { pay: () => "" });
    const page = await open(first.gateway.url, screen);
    await chat(page, "One");
    await chat(page, "Two");
    const { gateway, model } = await startWithModel([DONE]);
    await page.route("**/*", async (route) => {
      const url = route.request().url().replace(first.gateway.url, gateway.url);
      const { origin, ...headers } = route.request().headers();
      await route.fulfill({ response: await route.fetch({ url, headers }) });
    });
    await page.reload();
    await shows(transcript(page), /One\s+Sluice no longer stores[^]*Two\s+Sluice no longer stores/);
    await chat(page, "Three");
    expect(textsIn(model.requests[0])).toEqual(["Three"]);
    await page.unrouteAll({ behavior: "ignoreErrors" });
  });

  test("a browser that refuses storage says so, and still chats", async () => {
    const { gateway } = await startWithModel([DONE]);
    const page = await open(gateway.url, screen);
    await page.addInitScript(() =>
      Object.defineProperty(window, "sessionStorage", {
        get: () => {
          throw new DOMException("Access is denied.", "SecurityError");
        },
      })
    );
    await page.reload();
    await chat(page, "Hello");
    await isInSight(page.getByText("a reload will lose this conversation"));
  });

  test("signing out leaves nothing for the next tenant", async () => {
    const { gateway } = await startWithModel(() => DONE, { apiKeys });
    const page = await open(gateway.url, screen);
    await signIn(page, apiKeys.ann);
    await chat(page, "A secret message");
    await inSettings(page, () => addServer(page, "own", `${gateway.url}/mcp?token=secret`));
    await box(page).fill("A secret draft");
    await expect.poll(() => savedText(page)).toContain("A secret draft");
    expect(await page.evaluate(() => localStorage.length)).toBe(0);
    await button(page, "Sign out").click();
    await page.reload();
    expect(await savedText(page)).toBe("[{},{}]");
    await signIn(page, apiKeys.bob);
    expect(await box(page).inputValue()).toBe("");
    expect(await page.locator("main").textContent()).not.toContain("secret");
  });
});

test("when a key stops working, only its own tenant gets the conversation back", async () => {
  const { gateway } = await startWithModel(() => DONE, { apiKeys });
  const page = await open(gateway.url);
  const comeBackWith = async (key) => {
    await page.evaluate(() => sessionStorage.setItem("sluice.key", "revoked"));
    await page.reload();
    await signIn(page, key);
    await box(page).waitFor();
  };
  await signIn(page, apiKeys.ann);
  await chat(page, "A secret message");
  await comeBackWith(apiKeys.ann);
  await shows(lastTurn(page), /A secret message\s+Done/);
  await comeBackWith(apiKeys.bob);
  expect(await page.locator("main").textContent()).not.toContain("secret");
  await expect.poll(() => savedText(page)).not.toContain("secret");
});

test("a draft that overfills the storage does not cost the settings", async () => {
  const { gateway } = await startWithTools([], { pay: () => "" });
  const page = await open(gateway.url);
  await page.evaluate(() => sessionStorage.setItem("other", "x".repeat(5 * 2 ** 20 - 5000)));
  await asking(page).check();
  await box(page).fill("word ".repeat(2000));
  await page.getByText("a reload will lose this conversation").waitFor();
  await page.reload();
  expect(await asking(page).isChecked()).toBe(true);
});

test("two tabs keep a conversation each", async () => {
  const { gateway } = await startWithModel(() => DONE);
  const page = await open(gateway.url);
  await chat(page, "First tab");
  const [other] = await Promise.all([
    page.context().waitForEvent("page"),
    link(page, "Playground").click({ modifiers: ["ControlOrMeta"] }),
  ]);
  await chat(other, "Second tab");
  for (const [tab, text] of [[page, "First tab"], [other, "Second tab"]]) {
    await tab.reload();
    await shows(lastTurn(tab), text);
    expect(await turns(tab).count()).toBe(1);
  }
});

test("a turn can still be copied as a request that works", async () => {
  const { gateway, model } = await startWithTools(() => DONE, { pay: () => "" });
  const page = await open(gateway.url);
  await page.getByLabel("Instructions").fill("Be brief.");
  await chat(page, "Hello");
  await page.getByLabel("Instructions").fill("Be long.");
  await page.reload();
  await button(lastTurn(page), "Copy as curl").click();
  await button(page, "Copied").waitFor();
  const command = await page.evaluate(() => navigator.clipboard.readText());
  await gateway.stream(JSON.parse(/^{[^]*^}/m.exec(command)[0]));
  expect(model.requests[1]).toEqual(model.requests[0]);
});
