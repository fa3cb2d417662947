import { createServer } from "node:http";
import { HttpRouter, HttpServer, HttpServerResponse } from "@effect/platform";
import { NodeHttpServer } from "@effect/platform-node";
import { Context, Layer, Logger } from "effect";
import { expect, test } from "vitest";
import { router } from "../../src/http/mod.ts";
import { Gateway } from "../../src/mod.ts";
import { untilTestEnds } from "../store/support.ts";
import { ANN, apiKeys, BOB, startGateway, startWithModel } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { freePort } from "../support/loopback.ts";
import { calling, DONE, imageBlock, startMcp, startWithTools } from "../support/mcp.ts";
import { startModel } from "../support/model.ts";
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

test("the status page tells what is up, and what fails and why", async () => {
  const mcp = await startMcp({ look: { description: "Looks around." } });
  const down = `http://127.0.0.1:${await freePort()}`;
  const { url } = await startModel([], { models: [{ id: "m", max_model_len: 32768 }] });
  const gateway = await startGateway({
    upstreams: { near: { url }, far: { url: down } },
    mcpServers: {
      eyes: { url: mcp.url },
      gone: { url: down },
      spare: { url: down, optional: true },
    },
  });
  const page = await open(`${gateway.url}/#/status`);
  const card = (name) => page.getByRole("article", { name });
  await shows(card("near"), /Up[^]*32,768 tokens/);
  await shows(card("far"), /Failing[^]*ECONNREFUSED/);
  await shows(card("eyes"), /Up[^]*Looks around\./);
  await shows(card("gone"), /Failing[^]*ECONNREFUSED/);
  await shows(card("spare"), /Left out[^]*optional[^]*ECONNREFUSED/);
  await mcp.stop();
  await button(page, "Check again").click();
  await shows(card("eyes"), /Failing/);
});

/** An upstream with one replica up and one down, whose fallback only Ann or the operator may use. */
async function startFleet(config, tenants) {
  const models = [{ id: "m", max_model_len: 32768 }];
  const [up, spare] = [await startModel([], { models }), await startModel([])];
  const downPort = await freePort();
  const gateway = await startGateway({
    upstreams: {
      fleet: {
        url: [`${up.url}?key=hunter2`, `http://127.0.0.1:${downPort}/v1`],
        fallback: { upstream: "hosted", model: "small" },
      },
      hosted: { url: spare.url, models: [], tenants },
    },
    ...config,
  });
  return { gateway, up, downPort };
}

const replicasOf = (page) => page.getByRole("list", { name: "Replicas" }).getByRole("listitem");

test.each([1280, 375])("at %i pixels, the status page shows each replica", async (width) => {
  const { gateway, up, downPort } = await startFleet();
  const page = await open(`${gateway.url}/#/status`, { viewport: { width, height: 800 } });
  const card = (name) => page.getByRole("article", { name });
  await shows(card("fleet"), /Up[^]*1 of 2 replicas up · falls back to small on hosted[^]*32,768/);
  await shows(replicasOf(page).first(), new RegExp(`^127.0.0.1:${up.port}\\sUp`));
  await shows(replicasOf(page).last(), new RegExp(`:${downPort}\\sFailing[^]*ECONNREFUSED`));
  await shows(card("hosted"), /Up[^]*the fallback of fleet/);
  expect(await card("fleet").evaluate((one) => one.scrollWidth - one.clientWidth)).toBe(0);
  expect(await page.content()).not.toContain("hunter2");
});

test("the status page shows replicas that are set aside, also when none is left", async () => {
  const { gateway, up } = await startFleet();
  await up.stop();
  await gateway.refused();
  const page = await open(`${gateway.url}/#/status`);
  await shows(page.getByRole("article", { name: "fleet" }), /^fleet\sFailing[^]*0 of 2 replicas/);
  expect(await replicasOf(page).allInnerTexts())
    .toEqual(Array(2).fill(expect.stringMatching(/Failing\sSet aside/)));
});

test("a tenant's status page has no address, and no upstream of another's", async () => {
  const { gateway } = await startFleet({ apiKeys }, ["ann"]);
  const statusFor = async (headers) =>
    (await fetch(`${gateway.url}/console/check/upstreams`, { method: "POST", headers })).text();
  expect(await statusFor(ANN)).toContain('"fallback":{"upstream":"hosted","model":"small"}');
  expect(await statusFor(ANN)).not.toMatch(/127\.0\.0\.1|hunter2/);
  expect(await statusFor(BOB)).not.toMatch(/127\.0\.0\.1|hunter2|hosted|small/);

  const page = await open(`${gateway.url}/#/status`);
  await signIn(page, apiKeys.bob);
  await shows(region(page, "Upstreams"), /Replica 1\sUp[^]*Replica 2\sFailing/);
  expect(await region(page, "Upstreams").getByRole("article").count()).toBe(1);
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
  ["list", "Responses", /Refresh\s+Look/],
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
