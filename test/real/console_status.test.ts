import { describe, expect, onTestFinished, test, vi } from "vitest";
import { finished } from "../cli/support.ts";
import { ANN, apiKeys, BOB, startGateway, startWithModel } from "../support/gateway.ts";
import { freePort, serveOnLoopback } from "../support/loopback.ts";
import { DONE, startMcp } from "../support/mcp.ts";
import { refusal, startModel } from "../support/model.ts";
import { button, link, region, SCREENS, shows, signIn, useBrowser } from "./support/console.ts";
import { startRestartable } from "./support/restart.ts";

const open = useBrowser();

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

const replicasOf = (page) => page.getByRole("list", { name: "Replicas" }).locator("> li");

test.each(SCREENS)("on a %s, the status page shows each replica", async (_, screen) => {
  const { gateway, up, downPort } = await startFleet();
  const page = await open(`${gateway.url}/#/status`, screen);
  const card = (name) => page.getByRole("article", { name });
  await shows(card("fleet"), /Up[^]*1 of 2 replicas up · falls back to small on hosted[^]*32,768/);
  await shows(replicasOf(page).first(), new RegExp(`^Replica 0\\s127.0.0.1:${up.port}\\sUp`));
  await shows(replicasOf(page).last(), new RegExp(`:${downPort}\\sUnavailable[^]*ECONNREFUSED`));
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
  await shows(region(page, "Upstreams"), /Replica 0\sUp[^]*Replica 1\sUnavailable/);
  expect(await region(page, "Upstreams").getByRole("article").count()).toBe(1);
});

const LONG_NAME = "list_pull_request_review_comments_for_repository_by_author";

/** A config with one of each fault. `posted` gets each body that a working model server is sent. */
async function faultyConfig() {
  const posted = [];
  const models = [{ id: "m", max_model_len: 2048 }];
  const refuse = (body) => (posted.push(body), refusal(400, "The model is missing."));
  const { url: good } = await startModel(refuse, { models });
  const serve = async (answer) =>
    (await serveOnLoopback(({ url }, response) => {
      const [status, body] = answer(url);
      response.writeHead(status).end(body);
    })).url;
  const site = await serve(() => [200, "<!doctype html><title>Welcome</title>"]);
  const unlisted = await serve((path) => [path.endsWith("/completions") ? 400 : 404, "{}"]);
  const locked = await serve(() => [401, '{"error":"Ask at vault.internal"}']);
  const nested = await serve((path) => [path.startsWith("/hidden/v1/") ? 400 : 404, "{}"]);
  const down = `http://127.0.0.1:${await freePort()}`;
  const description = "Lists the comments. ".repeat(200);
  const { url: mcp } = await startMcp({ [LONG_NAME]: { description }, hidden_tool: {} });
  const config = {
    upstreams: {
      good: { url: good, models: ["m"], fallback: { upstream: "twin", model: "large" } },
      twin: { url: good, models: [] },
      unused: { url: good, models: ["m"] },
      site: { url: site, models: ["a"] },
      unlisted: { url: unlisted, models: ["b"], contextWindow: 2048 },
      locked: { url: locked, models: ["c"], apiKey: "hunter2" },
      nested: { url: `${nested}/hidden`, models: ["d"] },
      fleet: { url: [`${down}/v1`, `${down}/hidden/v1`], models: ["e"] },
    },
    mcpServers: {
      tracker: { url: mcp, attach: true, defer: false, allowedTools: [LONG_NAME] },
      misspelt: { url: mcp, allowedTools: ["hiden_tool"] },
      gone: { url: `${down}/hidden` },
      spare: { url: down, optional: true },
      missing: { command: "/hidden/bin/tool" },
    },
  };
  return { config, posted };
}

/** The status and the text of each part that `sluice check` finds a problem with. */
const printedProblems = (stdout) =>
  [...stdout.matchAll(/^(warn|fail) .*?: (.*(?:\n +.*)*)/gm)]
    .map(([, status, text]) => [status, text.replace(/\n +(→ )?/g, "\n")]);

const shownProblems = (page) =>
  page.locator(".notice:has(.problem)").evaluateAll((all) =>
    all.map((one) => [
      one.matches(".bad") ? "fail" : "warn",
      [...one.querySelectorAll("p, li")].map(({ textContent }) => textContent).join("\n"),
    ])
  );

async function checksEnded(page) {
  await region(page, "Other problems").waitFor();
  await expect.poll(() => page.locator(".status :is(.loading, .badge.busy)").count()).toBe(0);
}

const sidewaysScroll = (page) =>
  page.locator(".status").evaluate((one) => one.scrollWidth - one.clientWidth);

const DAY = 86_400_000;

describe.each(SCREENS)("on a %s", (_, screen) => {
  test("the advice is what sluice check prints, and no model is run", async () => {
    const { config, posted } = await faultyConfig();
    const page = await open(`${(await startGateway(config)).url}/#/status`, screen);
    await checksEnded(page);
    expect(new Set(posted.map((body) => JSON.stringify(body)))).toEqual(new Set(["{}"]));

    const printed = printedProblems((await finished(["check", "--no-models"], config)).stdout);
    expect(printed).toHaveLength(14);
    expect((await shownProblems(page)).toSorted()).toEqual(printed.toSorted());
    const card = (name) => page.getByRole("article", { name, exact: true });
    await shows(card("site"), /Failing[^]*answered with a web page[^]*OpenAI-compatible/);
    await shows(card("unlisted"), /Up, with a warning[^]*keeps no list needs no change/);
    await shows(region(page, "Other problems"), /With defer: false, the tools of tracker/);
    expect(await sidewaysScroll(page)).toBe(0);

    const lines = await card("tracker").locator("code").evaluate((code) =>
      [...code.childNodes].filter((node) => node instanceof Text).map((word) => {
        const range = new Range();
        range.selectNode(word);
        return range.getClientRects().length;
      })
    );
    expect(lines).toEqual(LONG_NAME.split("_").map(() => 1));
  });

  test("a tenant gets the advice, and no host, path or word of a server's", async () => {
    const { config } = await faultyConfig();
    const page = await open((await startGateway({ ...config, apiKeys })).url + "/#/status", {
      ...screen,
      colorScheme: "dark",
    });
    const answers = [];
    page.on("response", (one) => one.url().includes("/console/") && answers.push(one.text()));
    await signIn(page, apiKeys.ann);
    await checksEnded(page);
    const card = (name) => page.getByRole("article", { name, exact: true });
    await shows(
      card("fleet"),
      /Replica 1\sFailing\s+It does not answer\.\s+Start the model server/,
    );
    await shows(card("locked"), /refuses Sluice's key\.\s+Set its apiKey/);
    await shows(card("nested"), /Add \/v1 to its url/);
    await shows(card("missing"), /Install its program/);
    expect(await shownProblems(page)).toHaveLength(14);
    const sent = (await Promise.allSettled(answers)).map(({ value }) => value).join();
    expect(sent).toContain("It does not answer.");
    expect(sent).not.toMatch(/127\.0\.0\.1|hidden|hunter2|vault|bob/);
    await card("fleet").scrollIntoViewIfNeeded();
  });

  test("the servers are those of the running config, after a restart", async () => {
    const [{ url }, mcp] = [await startModel(() => DONE), await startMcp({ look: {} })];
    const named = (name) => ({
      upstreams: { [`${name}-model`]: { url } },
      mcpServers: { [`${name}-tools`]: { url: mcp.url } },
    });
    const gateway = await startRestartable(named("first"));
    const page = await open(`${gateway.url}/#/status`, screen);
    const lists = (name) =>
      expect.poll(() => page.locator(".status article > header").allInnerTexts())
        .toEqual(["model", "tools"].map((kind) => expect.stringMatching(`^${name}-${kind}\\sUp`)));
    await lists("first");
    await gateway.restart(named("second"));
    await button(page, "Check again").click();
    await lists("second");
    await gateway.restart(named("third"));
    await page.evaluate(() => dispatchEvent(new Event("focus")));
    await lists("third");
    await link(page, "Playground").click();
    await gateway.restart(named("fourth"));
    await link(page, "Status").click();
    await lists("fourth");

    await gateway.stop();
    await button(page, "Check again").click();
    await shows(page.locator(".status"), /Check again\s+Sluice cannot be reached[^\n]*$/);
  });

  test.each(["light", "dark"])("in the %s, a tenant's usage is charted", async (colorScheme) => {
    const { gateway } = await startWithModel(
      ({ messages }) => ({ ...DONE, usage: { input: Number(messages[0].content), output: 100 } }),
      { apiKeys, tenantLimits: { ann: { tokensPerDay: 50_000 } } },
    );
    const use = (model, tokens, who = ANN) =>
      gateway.create({ model, input: String(tokens - 100), store: false }, who);
    const noon = Date.parse("2026-03-28T12:00Z");
    const large = "meta-llama/Llama-4-Maverick-17B-128E-Instruct";
    onTestFinished(() => vi.useRealTimers());
    vi.useFakeTimers({ toFake: ["Date"], now: noon, shouldAdvanceTime: true });
    await use("qwen3", 30_000);
    await use(large, 10_000);
    vi.setSystemTime(noon + DAY);
    for (const [i, model] of ["w", "x", "y", "z"].entries()) await use(model, 4000 - 1000 * i);
    vi.setSystemTime(noon + 3 * DAY);
    await use("qwen3", 20_000);
    await use("bobs-own", 7000, BOB);

    const page = await open(`${gateway.url}/#/status`, { ...screen, colorScheme });
    await signIn(page, apiKeys.ann);
    const usage = region(page, "Usage");
    await shows(usage, /Today: 20,000 of 50,000 tokens/);
    await shows(
      usage,
      /70,000 tokens in the last 30 days\. The busiest day was Mar 28, with 40,000/,
    );
    expect(await usage.getByRole("listitem").allInnerTexts()).toEqual([
      "qwen3\n50,000",
      `${large}\n10,000`,
      "w\n4,000",
      "x\n3,000",
      "2 other models\n3,000",
      "Daily quota\n50,000",
    ]);
    const heights = await usage.locator(".day").evaluateAll((days) =>
      days.map((day) =>
        [...day.children].map((bar) => Math.round(50 * bar.offsetHeight / day.offsetHeight))
      )
    );
    expect(heights).toEqual([...Array(26).fill([]), [30, 10], [4, 3, 3], [], [20]]);

    await usage.getByText("The numbers by day and model").click();
    await shows(usage.getByRole("row").nth(1), /^Mar 31\sqwen3 on local\s19,900\s100$/);
    expect(await usage.getByRole("row").count()).toBe(8);
    expect(await sidewaysScroll(page)).toBe(0);
    await usage.evaluate((one) => one.scrollIntoView());
  });

  test("usage says when there is none, and when the quota is reached", async () => {
    const { gateway } = await startWithModel(
      () => ({ ...DONE, usage: { input: 90, output: 20 } }),
      {
        apiKeys,
        tenantLimits: { ann: { tokensPerDay: 100 } },
      },
    );
    onTestFinished(() => vi.useRealTimers());
    vi.useFakeTimers({
      toFake: ["Date"],
      now: Date.parse("2026-03-28T12:00Z"),
      shouldAdvanceTime: true,
    });
    const page = await open(`${gateway.url}/#/status`, screen);
    await signIn(page, apiKeys.ann);
    await shows(region(page, "Usage"), /Today: 0 of 100 tokens[^]*No model was called/);
    await gateway.create({}, ANN);
    await button(page, "Check again").click();
    await shows(region(page, "Usage"), /Today: 110 of 100 tokens\s+Quota reached/);
  });
});
