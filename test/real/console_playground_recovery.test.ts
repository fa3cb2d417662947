// What the playground does when it cannot know how far an answer came, or loses its key.
import { describe, expect, test } from "vitest";
import { sqliteUrl } from "../store/support.ts";
import { mcpTool, startWithModel } from "../support/gateway.ts";
import { freePort, latch } from "../support/loopback.ts";
import { calling, DONE, startMcp, startWithTools, thenAnswer } from "../support/mcp.ts";
import { heldTurn, resultsIn, startModel } from "../support/model.ts";
import { folderWith, listening, sluice } from "../support/process.ts";
import { button, lastTurn, say, SCREENS, shows, signIn, useBrowser } from "./support/console.ts";
import {
  asking,
  attach,
  box,
  inSettings,
  isInSight,
  textsIn,
  turns,
} from "./support/playground.ts";
import { startRestartable } from "./support/restart.ts";

const open = useBrowser();

const pay = () => "Paid.";

describe.each(SCREENS)("on a %s", (_, screen) => {
  test("a message stopped before its first event runs no tool again", async () => {
    const { gateway, mcp } = await startWithTools(thenAnswer(calling("pay")), { pay });
    const page = await open(gateway.url, screen);
    const answered = latch();
    // The whole answer is made, and never reaches the page.
    await page.route("**/v1/responses", (route) => route.fetch().then(answered.open), { times: 1 });
    await say(page, "Pay");
    await answered.opened;
    await button(page, "Stop").click();
    await isInSight(page.getByText("A tool may have run."));
    await button(page, "Edit").click();
    await isInSight(page.getByText("it may then run again"));
    await button(page, "Cancel").click();
    await button(page, "Try again").click();
    await shows(lastTurn(page), /Not run again[^]*Paid\.[^]*Done\.\s+Completed/);
    expect(mcp.calls).toHaveLength(1);
  });

  test("Enter during a file's check sends the message afterwards, unless it is refused", async () => {
    const { gateway, model } = await startWithModel([DONE]);
    const page = await open(gateway.url, screen);
    const sendWhileChecking = async (files) => {
      const checked = latch();
      await page.route("**/attachments/limits", async (route) => {
        await checked.opened;
        await route.continue();
      }, { times: 1 });
      await attach(page, files);
      await say(page, "Read this");
      checked.open();
    };
    await sendWhileChecking({ "empty.txt": "" });
    await shows(page.getByRole("alert"), /empty\.txt was not attached/);
    await sendWhileChecking({ "notes.txt": "A heron" });
    await shows(lastTurn(page), /notes\.txt[^]*Completed/);
    expect(model.requests.map(textsIn)).toEqual([[expect.stringContaining("A heron")]]);
  });
});

test("after a crash, Try again says what it waits for, and runs no tool again", async () => {
  const mcp = await startMcp({ pay });
  const model = await startModel([calling("pay"), heldTurn("I ha", "").turn, DONE]);
  const cwd = folderWith({
    store: sqliteUrl(),
    port: await freePort(),
    upstreams: { local: { url: model.url } },
    mcpServers: { s: { url: mcp.url, attach: true } },
  });
  const first = await listening(sluice(["serve"], { cwd }));
  const page = await open(first.url);
  await say(page, "Pay");
  await shows(lastTurn(page), /I ha/);
  first.child.kill("SIGKILL");
  await first.exited;
  await listening(sluice(["serve"], { cwd }));

  await button(page, "Try again").click();
  await shows(lastTurn(page), /Waiting for the last response to end/);
  await expect.poll(() => lastTurn(page).innerText(), { timeout: 60_000 })
    .toMatch(/Not run again[^]*Done\.\s+Completed/);
  expect(mcp.calls).toHaveLength(1);
  expect(resultsIn(model.requests[2])).toEqual(["Paid."]);
});

test("no stored response unticks Ask before each call, or loses typed instructions", async () => {
  const { gateway } = await startWithTools(() => DONE, { pay }, { server: { attach: false } });
  const [plain, unasked] = [
    await gateway.create(),
    await gateway.create({ tools: [mcpTool("s")] }),
  ];
  const page = await open(gateway.url);
  const instructions = page.getByLabel("Instructions");
  await inSettings(page, () => page.getByLabel("s", { exact: true }).getByRole("checkbox").check());
  await instructions.fill("Be brief.");

  await page.goto(`${gateway.url}/#/playground/${plain.id}`);
  await expect.poll(() => instructions.inputValue()).toBe("");
  await button(page, "Undo").click();
  await expect.poll(() => instructions.inputValue()).toBe("Be brief.");

  await page.goto(`${gateway.url}/#/playground/${plain.id}`);
  await expect.poll(() => asking(page).count()).toBe(0);
  await page.goto(`${gateway.url}/#/playground/${unasked.id}`);
  expect(await asking(page).isChecked()).toBe(true);
});

test("a message that meets a revoked key is there after the next sign-in", async () => {
  const model = await startModel([DONE]);
  const withKey = (ann) => ({ upstreams: { local: { url: model.url } }, apiKeys: { ann } });
  const gateway = await startRestartable(withKey("the-first-key"));
  const page = await open(gateway.url);
  await signIn(page, "the-first-key");
  await page.getByPlaceholder("Send a message").waitFor();
  await gateway.restart(withKey("the-second-key"));
  await say(page, "A long thought");
  await signIn(page, "the-second-key");
  await shows(turns(page), /A long thought/);
  await button(page, "Try again").click();
  await shows(turns(page), /Done\./);
  expect(await box(page).inputValue()).toBe("");
});

test("the models are those of the running config", async () => {
  const start = (id) => startModel([], { models: [{ id }] });
  const named = async (name) => ({ upstreams: { [name]: { url: (await start(name)).url } } });
  const gateway = await startRestartable(await named("first"));
  const page = await open(gateway.url);
  await shows(page.getByRole("combobox"), "first");
  await gateway.restart(await named("second"));
  await page.evaluate(() => dispatchEvent(new Event("focus")));
  await shows(page.getByRole("combobox"), /second/);
});
