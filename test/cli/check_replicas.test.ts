import { describe, expect, test } from "vitest";
import { apiKeys } from "../support/gateway.ts";
import { freePort } from "../support/loopback.ts";
import { refusal, startModel } from "../support/model.ts";
import { finished } from "./support.ts";

const CALL = { calls: [{ name: "get_time" }] };

/** A server with these models, each a name or an entry of its list. */
async function serverOf(models = ["m"], turn = CALL) {
  const server = await startModel(
    (body) => body.model ? turn : refusal(400, "It names no model."),
    { models: models.map((id) => typeof id === "string" ? { id } : id) },
  );
  const asked = () => server.requests.flatMap(({ model }) => model ?? []);
  return { url: server.url, asked };
}

const down = async () => `http://127.0.0.1:${await freePort()}/v1?key=hunter2`;

/** `lines` has each result about the upstreams, with the lines below it. */
async function check(upstreams, args = ["--no-models"], config = {}) {
  const run = await finished(["check", ...args], { upstreams, store: "memory", ...config });
  expect(run.stdout + run.stderr).not.toContain("hunter2");
  return { ...run, lines: run.stdout.match(/^\w+ +upstreams\..*(\n +.*)*/gm) };
}

const matching = (...patterns) => patterns.map((pattern) => expect.stringMatching(pattern));

describe("replicas", () => {
  test("each has a line", async () => {
    const url = [(await serverOf()).url, (await serverOf()).url];
    const { code, lines } = await check({ fleet: { url } });
    expect([code, ...lines]).toEqual([
      0,
      "ok    upstreams.fleet: 2 of 2 replicas working",
      `ok    upstreams.fleet.url[0] (${new URL(url[0]).host}): chat API, 1 model: m`,
      `ok    upstreams.fleet.url[1] (${new URL(url[1]).host}): chat API, 1 model: m`,
    ]);
  });

  test("one that is down only warns, and the model is asked on another", async () => {
    const up = await serverOf();
    const { code, lines } = await check({ fleet: { url: [await down(), up.url] } }, []);
    expect(lines).toEqual(matching(
      /^warn .*1 of 2 replicas working$/,
      /^warn .*url\[0\].*ECONNREFUSED.*\n.*Start the model server/,
      /^ok .*url\[1\]/,
      /^ok .*model m: It called the tool.$/,
    ));
    expect([code, up.asked()]).toEqual([0, ["m"]]);
  });

  test("one that is loading its model only needs time", async () => {
    const loading = await startModel(() => refusal(503, "Loading model"));
    const { code, lines } = await check({ fleet: { url: [loading.url, (await serverOf()).url] } });
    expect([code, lines[1]]).toEqual([
      0,
      expect.stringMatching(/^warn .*\n.*wait and check again/),
    ]);
  });

  test("one that refuses the key fails, with advice of its own", async () => {
    const locked = await startModel(() => refusal(401, "Bad key."));
    const url = [(await serverOf()).url, locked.url, await down()];
    const { code, lines, stdout } = await check({ fleet: { url } });
    expect(lines.slice(2)).toEqual(matching(/^fail .*\n.*Set its apiKey/, /^warn .*\n.*Start the/));
    expect([code, stdout.endsWith("\n1 part to mend.\n")]).toEqual([2, true]);
  });

  test("all fail when all are down, though there is a fallback", async () => {
    const { code, lines, stdout } = await check({
      fleet: { url: [await down(), await down()], fallback: { upstream: "spare", model: "m" } },
      spare: { url: (await serverOf()).url, models: [] },
    });
    expect(lines.slice(0, 3)).toEqual(matching(/^fail .*0 of 2/, /^fail .*\[0/, /^fail .*\[1/));
    expect([code, stdout.endsWith("\n2 parts to mend.\n")]).toEqual([2, true]);
  });

  const sized = (max_model_len) => [{ id: "m", max_model_len }];

  test.each([
    [["m", "n"], ["m"], {}, /^warn .*differ\n +'n' is not listed by url\[1\].\n.*same models/],
    [["m", "n"], ["m"], { models: ["m"] }, /^ok /],
    [["m", "n"], ["m"], { models: ["m"], aliases: { x: "n" } }, /'n' is not listed/],
    [["m", ..."abcde"], ["m"], {}, /'c' is not.*\n +And 2 more differences.\n[^\n]*$/],
    [sized(8192), sized(4096), {}, /8,192 on url\[0\], 4,096 on url\[1\].\n.*Window to 4096.$/],
    [sized(8192), sized(4096), { contextWindow: 8192 }, /^warn .*\n.*window of 'm'/],
    [sized(8192), sized(4096), { contextWindow: 4096 }, /^ok /],
    [sized(8192), ["m"], {}, /^ok /],
  ])("with the models %j and %j, and %j", async (first, second, keys, expected) => {
    const url = [(await serverOf(first)).url, (await serverOf(second)).url];
    const { code, lines } = await check({ fleet: { url, ...keys } });
    expect([code, lines[0]]).toEqual([0, expect.stringMatching(expected)]);
  });
});

describe("an upstream that can never be chosen", () => {
  const to = (upstream) => ({ fallback: { upstream } });
  const ANN = { tenants: ["ann"] };
  const BOB = { tenants: ["bob"] };

  test.each([
    [{ a: {}, b: {} }, ["b"]],
    [{ a: {}, b: { models: [], aliases: { x: "m" } } }, ["b"]],
    [{ a: { models: ["m"] }, b: {} }, []],
    [{ a: { models: ["q*"] }, b: { models: ["qwen*b", "q"] } }, ["b"]],
    [{ a: { models: ["qwen*"] }, b: { models: ["q*"] } }, []],
    [{ a: { models: ["q*b"] }, b: { models: ["q*"] } }, []],
    [{ a: { models: ["m"] }, b: { models: ["m"], aliases: { x: "m" } } }, []],
    [{ a: { models: ["m"] }, b: { aliases: { x: "m" }, models: [] }, c: { models: ["m", "x"] } }, [
      "c",
    ]],
    [{ a: ANN, b: {} }, []],
    [{ a: {}, b: ANN }, ["b"]],
    [{ a: ANN, b: BOB, c: {} }, ["c"]],
    [{ a: { tenants: [] }, b: {} }, ["a"]],
    [{ a: to("b"), b: to("c"), c: { models: [], ...to("a") } }, []],
    [{ a: {}, b: to("c"), c: to("b") }, ["b", "c"]],
    [{ a: { ...ANN, ...to("b") }, b: { ...BOB, models: [] } }, ["b"]],
  ])("in %j is %j", async (keysByName, expected) => {
    const { url } = await serverOf();
    const upstreams = Object.fromEntries(
      Object.entries(keysByName).map(([name, keys]) => [name, { url, ...keys }]),
    );
    const { code, stdout } = await check(upstreams, undefined, { apiKeys });
    const warned = stdout.match(/(?<=^warn +upstreams\.)\w+(?=, routing: It can never be)/gm);
    expect([code, warned ?? []]).toEqual([0, expected]);
  });

  test.each([
    [["m"], {}, /goes to 'a' first.\n.*list both servers under the url of 'a'/],
    [["other"], {}, /goes to 'a' first.\n.*Narrow the models of 'a'[^\n]*$/],
    [["m"], { models: [] }, /serves no name.*\n.*make it the fallback/],
    [["m"], ANN, /with no apiKeys every caller is the tenant 'default'/],
  ])("gets advice that suits the models %j and %j", async (models, keys, expected) => {
    const [a, b] = [await serverOf(), await serverOf(models)];
    const { lines } = await check({ a: { url: a.url }, b: { url: b.url, ...keys } });
    expect(lines.at(-1)).toMatch(expected);
  });
});

describe("a fallback", () => {
  test.each([
    [{ model: "small" }, {}, /^ok .*: spare, model small$/],
    [{ model: "x" }, { aliases: { x: "small" } }, /^ok .*: spare, model small$/],
    [{}, { aliases: { m: "small" } }, /^ok .*: spare, the requested model$/],
    [{ model: "smal" }, {}, /^warn .*'spare' does not list 'smal'.\n.*Set the fallback's model/],
    [{}, {}, /^warn .*'spare' does not list 'm'.\n/],
    [{ model: "small" }, { tenants: ["ann"] }, /^ok .*small, but not for 'bob'$/],
    [{ model: "small" }, { tenants: ["eve"] }, /^warn .*none of this upstream's tenants may use/],
  ])("with %j, on an upstream with %j", async (fallback, keys, expected) => {
    const { code, lines } = await check(
      {
        fleet: {
          url: (await serverOf(["m", "nomic-embed"])).url,
          tenants: ["ann", "bob"],
          fallback: { upstream: "spare", ...fallback },
        },
        spare: { url: (await serverOf(["small"])).url, models: [], ...keys },
      },
      undefined,
      { apiKeys: { ...apiKeys, eve: "key-of-eve" } },
    );
    expect([code, ...lines.slice(1, 3)])
      .toEqual([0, ...matching(/^ok +upstreams.spare: /, expected)]);
  });

  async function startWithFallback(turn) {
    const [fleet, spare] = [await serverOf(["m"], turn), await serverOf(["small", "large"])];
    const fallback = { upstream: "spare", model: "small" };
    const upstreams = {
      fleet: { url: fleet.url, models: ["m"], fallback },
      spare: { url: spare.url, models: [] },
    };
    return { fleet, spare, upstreams };
  }

  test("does not answer the trial in a model's place", async () => {
    const { spare, upstreams } = await startWithFallback((response) => response.destroy());
    const { code, stdout } = await check(upstreams, ["--model", "m"]);
    expect(stdout).toMatch(/^fail +upstreams.fleet, model m: /m);
    expect([code, spare.asked()]).toEqual([2, []]);
  });

  test.each([[[], ["m"]], [["--model", "small"], []]])(
    "has its own model asked, with %j",
    async (args, askedOfFleet) => {
      const { fleet, spare, upstreams } = await startWithFallback(CALL);
      const { code } = await check(upstreams, args);
      expect([code, fleet.asked(), spare.asked()]).toEqual([0, askedOfFleet, ["small"]]);
    },
  );
});

test("--model asks each upstream that some tenant reaches by that name", async () => {
  const [paid, free, unused] = [await serverOf(["big"]), await serverOf(), await serverOf()];
  const upstreams = {
    paid: { url: paid.url, tenants: ["ann"], aliases: { m: "big" } },
    free: { url: free.url },
    unused: { url: unused.url },
  };
  const { code } = await check(upstreams, ["--model", "m"], { apiKeys });
  expect([code, paid.asked(), free.asked(), unused.asked()]).toEqual([0, ["big"], ["m"], []]);
});
