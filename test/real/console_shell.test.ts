import { createServer } from "node:http";
import { HttpRouter, HttpServer, HttpServerResponse } from "@effect/platform";
import { NodeHttpServer } from "@effect/platform-node";
import { Context, Layer, Logger } from "effect";
import { describe, expect, test } from "vitest";
import { router } from "../../src/http/mod.ts";
import { Gateway } from "../../src/mod.ts";
import { untilTestEnds } from "../store/support.ts";
import { ANN, apiKeys, BOB, startGateway, startWithModel } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { calling, DONE, imageBlock, startMcp, startWithTools } from "../support/mcp.ts";
import { startModel } from "../support/model.ts";
import {
  button,
  lastTurn,
  link,
  region,
  say,
  SCREENS,
  shows,
  signIn,
  useBrowser,
} from "./support/console.ts";
import { startRestartable } from "./support/restart.ts";

const open = useBrowser();

const PICTURE = await solid(3000, 1500).png().toBuffer();
const look = () => ({ content: [{ type: "text", text: "x".repeat(200) }, imageBlock(PICTURE)] });

test("it asks for a key, and shows only that tenant's data", async () => {
  const { gateway } = await startWithModel(() => DONE, { apiKeys });
  const { id } = await gateway.create({ input: "Ann's secret" }, ANN);
  await gateway.create({ input: "Bob's own" }, BOB);
  const page = await open(`${gateway.url}/#/responses/${id}`);
  await signIn(page, "wrong");
  await shows(page.getByRole("alert"), /not one of this gateway's/);
  await signIn(page, apiKeys.ann);
  await shows(page.locator("main"), /Ann's secret[^]*Done\./);
  await page.reload();
  await link(page, "Playground").click();
  await say(page, "Ann's chat");
  await shows(lastTurn(page), /Completed/);

  await button(page, "Sign out").click();
  await page.getByLabel("API key").waitFor();
  expect(await page.evaluate(() => JSON.stringify([sessionStorage, localStorage]))).toBe("[{},{}]");
  await signIn(page, apiKeys.bob);
  await page.goto(`${gateway.url}/#/responses/${id}`);
  await shows(page.locator("main"), /Bob's own[^]*not found/);
  expect(await page.locator("main").textContent()).not.toContain("Ann's");
  await button(page, "Sign out").click();
  await page.getByLabel("API key").waitFor();
});

describe.each(SCREENS)("on a %s", (_, screen) => {
  const hasFocus = (target) =>
    expect.poll(() => target.evaluate((one) => one === document.activeElement)).toBe(true);
  const titled = (page, title) => expect.poll(() => page.title()).toBe(title);

  test("a refused key can be sent again once the operator has added it", async () => {
    const gateway = await startRestartable({ apiKeys: { ann: apiKeys.ann } });
    const page = await open(`${gateway.url}/#/status`, screen);
    const field = page.getByLabel("API key");
    await field.fill(apiKeys.bob);
    await button(page, "Open the console").click();
    await shows(page.getByRole("alert"), /not one of this gateway's/);
    await hasFocus(field);
    expect(await page.evaluate(() => sessionStorage.getItem("sluice.key"))).toBeNull();
    await gateway.restart({ apiKeys });
    await page.keyboard.press("Enter");
    await shows(page.getByTitle("Tenant"), /^bob$/);

    await gateway.restart({ apiKeys: { ann: apiKeys.ann } });
    await page.evaluate(() => dispatchEvent(new Event("focus")));
    await shows(page.locator(".gate"), /no longer one of this gateway's/);
    await gateway.restart({ apiKeys });
    await signIn(page, apiKeys.bob);
    await shows(page.getByTitle("Tenant"), /^bob$/);
  });

  test("the focus and the tab's name follow each step", async () => {
    const { gateway } = await startWithModel(() => DONE, { apiKeys });
    const page = await open(`${gateway.url}/#/status`, screen);
    await hasFocus(page.getByLabel("API key"));
    await titled(page, "Sign in · Sluice");
    await signIn(page, apiKeys.ann);
    await hasFocus(page.locator("main"));
    await titled(page, "Status · Sluice");
    await page.keyboard.press("Tab");
    await page.keyboard.press("Enter");
    await shows(region(page, "Upstreams"), /Up\b/);
    await hasFocus(button(page, "Check again"));

    await link(page, "Playground").press("Enter");
    await titled(page, "Playground · Sluice");
    await page.getByPlaceholder("Send a message").focus();
    await page.goBack();
    await titled(page, "Status · Sluice");
    await hasFocus(page.locator("main"));
    await button(page, "Sign out").press("Enter");
    await hasFocus(page.getByLabel("API key"));
    await titled(page, "Sign in · Sluice");
  });

  test("a picture's tab has a name, and downloading it keeps the focus", async () => {
    const { gateway } = await startWithTools([calling("look"), DONE], { look });
    const { id } = await gateway.create();
    const page = await open(`${gateway.url}/#/responses/${id}`, screen);
    const original = region(page, "The tool returned");
    await original.scrollIntoViewIfNeeded();
    const [file] = await Promise.all([
      page.waitForEvent("download"),
      button(original.locator("figure"), "Download").press("Enter"),
    ]);
    expect(file.suggestedFilename()).toBe("s-look-result.png");
    await hasFocus(button(original.locator("figure"), "Download"));

    const [tab] = await Promise.all([page.waitForEvent("popup"), original.locator("img").click()]);
    await expect.poll(() => tab.title()).toBe("s / look result · Sluice");
    await expect.poll(() => tab.locator("img").evaluate(({ width }) => width)).toBe(3000);
  });
});

test.each(["/ai", "/ai/"])("it works at %s in an application's router", async (path) => {
  const { url } = await startModel([calling("look"), DONE]);
  const mcpServers = { s: { url: (await startMcp({ look })).url, attach: true } };
  const services = await HttpRouter.empty.pipe(
    HttpRouter.get("/", HttpServerResponse.text("The application's own.")),
    HttpRouter.mount("/ai", router),
    HttpServer.serve(),
    Layer.provideMerge(NodeHttpServer.layer(createServer, { host: "127.0.0.1", port: 0 })),
    Layer.provide(Gateway.layer({ upstreams: { local: { url } }, mcpServers, apiKeys })),
    Layer.provide(Logger.remove(Logger.defaultLogger)),
    Layer.build,
    untilTestEnds,
  );
  const { port } = Context.get(services, HttpServer.HttpServer).address;
  const page = await open(`http://127.0.0.1:${port}${path}`);
  await signIn(page, apiKeys.ann);
  await say(page, "Look");
  await shows(region(page, "The model saw").locator("figcaption"), /^2000×1000/);
});

test("the theme follows the system until the user chooses", async () => {
  const page = await open((await startGateway({})).url, { colorScheme: "dark" });
  const isDark = () =>
    page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)) < 128);
  expect(await isDark()).toBe(true);
  await button(page, "Use the light theme").click();
  await expect.poll(isDark).toBe(false);
  await page.reload();
  await button(page, "Use the dark theme").waitFor();
  expect(await isDark()).toBe(false);
});

test("a call can be asked for, approved and inspected by keyboard alone", async () => {
  const { gateway, mcp } = await startWithTools([calling("look"), DONE], { look }, {
    server: { requireApproval: "always" },
  });
  const page = await open(gateway.url);
  const reach = async (target) => {
    await target.waitFor();
    for (let presses = 0; presses < 20; presses++) {
      if (await target.evaluate((element) => element === document.activeElement)) return;
      await page.keyboard.press("Shift+Tab");
    }
    throw new Error("Tab does not reach it.");
  };
  await reach(page.getByPlaceholder("Send a message"));
  await page.keyboard.type("Look\n");
  await shows(lastTurn(page), /Waiting for you/);
  await reach(button(page, "Approve"));
  await page.keyboard.press("Enter");
  await shows(lastTurn(page), /Done\.\s+Completed/);
  await reach(link(lastTurn(page), "Inspect"));
  await page.keyboard.press("Enter");
  await shows(region(page, "Timeline"), /s \/ look/);
  expect(mcp.calls).toHaveLength(1);
});

test.each([
  ["playground", undefined, /2000×1000/],
  ["inspector", "Inspect", /Timeline/],
  ["list", "Responses", /Any model\s+m\s+Look/],
  ["status", "Status", /Up[^]*1 tool/],
])("the %s fits a narrow screen", async (_, next, ready) => {
  const { gateway } = await startWithTools(
    [{ ...calling("look"), usage: { input: 900, output: 12 } }, DONE],
    { look },
    { apiKeys, upstream: { contextWindow: 32768 } },
  );
  const page = await open(gateway.url, { viewport: { width: 340, height: 760 } });
  await signIn(page, apiKeys.ann);
  await say(page, `Look ${"w".repeat(90)}`);
  await shows(lastTurn(page), /2 rounds/);
  await expect.poll(() =>
    lastTurn(page).locator("footer").evaluate((footer) =>
      footer.getBoundingClientRect().bottom < innerHeight
    )
  ).toBe(true);
  if (next) await link(page, next).click();
  await shows(page.locator("main"), ready);
  const overflowing = await page.evaluate(() =>
    [...document.querySelectorAll("body *")]
      .filter((element) => element.getBoundingClientRect().right > innerWidth)
      .map((element) => element.outerHTML.slice(0, 80))
  );
  expect(overflowing).toEqual([]);
});
