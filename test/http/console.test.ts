import { createHash } from "node:crypto";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { toWebHandler } from "../../src/http/mod.ts";
import { chatOf, startStrict } from "../context/strict_model.ts";
import { range, travel } from "../store/support.ts";
import { ANN, apiKeys, BOB, itemsOf, startGateway, startWithModel } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { freePort } from "../support/loopback.ts";
import {
  calling,
  DONE,
  imageBlock,
  READ_ONLY,
  startMcp,
  startWithTools,
  stdioServer,
} from "../support/mcp.ts";
import { heldTurn, imagesIn, resultsIn, startModel } from "../support/model.ts";
import { launch, ROOT } from "../support/process.ts";

const send = ({ url }, path, headers) =>
  fetch(`${url}/console/${path}`, { method: path.startsWith("check/") ? "POST" : "GET", headers });

const read = async (...request) => (await send(...request)).json();

const ROUTES = [
  "setup",
  "responses",
  "responses/resp_1",
  "responses/resp_1/input_items",
  "response_models",
  "check/upstreams",
  "check/server?label=s",
  "check/gateway",
];

test("the page needs no key, and its policy admits only its own script and styles", async () => {
  const { handler, dispose } = toWebHandler({ apiKeys });
  onTestFinished(dispose);
  const page = await handler(new Request("https://app.example/"));
  const html = await page.text();
  const hashOf = (tag) =>
    createHash("sha256").update(new RegExp(`<${tag}[^>]*>([^]+?)</${tag}>`).exec(html)[1])
      .digest("base64");

  expect(page.headers.get("content-type")).toBe("text/html; charset=utf-8");
  expect(page.headers.get("content-security-policy").split("; ")).toEqual(expect.arrayContaining([
    "default-src 'none'",
    `script-src 'sha256-${hashOf("script")}'`,
    `style-src 'sha256-${hashOf("style")}'`,
    "connect-src 'self'",
    "img-src blob: data:",
    "frame-ancestors 'none'",
  ]));
});

test("the built package serves the page under Deno", async () => {
  const entry = JSON.stringify(pathToFileURL(`${ROOT}dist/http/mod.js`));
  const program = `
    const { handler, dispose } = (await import(${entry})).toWebHandler();
    console.log(await (await handler(new Request("http://localhost/"))).text());
    await dispose();`;
  const deno = createRequire(import.meta.url).resolve("deno/bin.cjs");
  const run = launch(process.execPath, [deno, "eval", program], {
    cwd: ROOT,
    env: { DENO_NO_UPDATE_CHECK: "1" },
  });
  expect(await run.exited, run.stderr).toBe(0);
  expect(run.stdout).toMatch(/^<!doctype html>[^]*Playground/);
});

test.each(ROUTES)("%s needs a key, or without keys the page's own origin", async (path) => {
  expect((await send(await startGateway({ apiKeys }), path)).status).toBe(401);
  const foreign = { origin: "https://other.example" };
  expect((await send(await startGateway({}), path, foreign)).status).toBe(403);
});

test("a tenant sees its own responses and servers, and no address", async () => {
  const { gateway, mcp } = await startWithTools(() => DONE, { look: () => "" }, {
    apiKeys,
    server: { tenants: ["ann"] },
  });
  const { id } = await gateway.create({ input: "Ann's" }, ANN);
  const paths = [
    "setup",
    "responses",
    `responses/${id}`,
    "check/server?label=s",
    "check/upstreams",
  ];
  const readAll = (who) => Promise.all(paths.map((path) => read(gateway, path, who)));

  const anns = await readAll(ANN);
  expect(anns).toMatchObject([
    { tenant: "ann", servers: [{ label: "s" }] },
    { responses: [{ id, title: "Ann's" }] },
    { response: { id } },
    { tools: [{ name: "look" }] },
    [{ name: "local" }],
  ]);
  expect(JSON.stringify(anns)).not.toContain("127.0.0.1");
  expect(await readAll(BOB)).toMatchObject([
    { tenant: "bob", servers: [] },
    { responses: [] },
    { error: { message: `Response with id '${id}' not found.` } },
    { error: { message: "No MCP server 's' is configured." } },
    [{ name: "local" }],
  ]);
  expect(mcp.handshakes).toBe(1);
});

test("the operator sees where servers are, and none of their secrets", async () => {
  const gateway = await startGateway({
    mcpServers: {
      far: { url: "https://mcp.example/secret-path?key=secret", headers: { key: "secret" } },
      near: { command: "/secret/bin/tool", args: ["secret"], env: { KEY: "secret" } },
    },
  });
  const setup = await read(gateway, "setup");
  expect(setup.servers.map(({ place }) => place)).toEqual(["mcp.example", "tool"]);
  expect(JSON.stringify(setup)).not.toContain("secret");
});

test("responses are listed in pages, and a bad cursor is refused", async () => {
  const { gateway } = await startWithModel(() => DONE);
  for (const i of range(32)) await gateway.create({ input: String(i) });
  const first = await read(gateway, "responses");
  const second = await read(gateway, `responses?after=${first.next}`);
  expect([first, second].map(({ responses }) => responses.length)).toEqual([30, 2]);
  expect([...first.responses, ...second.responses].map(({ title }) => Number(title)))
    .toEqual(range(32).toReversed());
  expect(second.next).toBeUndefined();
  expect((await read(gateway, "responses?after=x")).error).toMatchObject({ param: "after" });
});

test("an inspection links to each original result, and to the bytes that the model got", async () => {
  const png = await solid(3000, 300).png().toBuffer();
  const long = "A line.\n".repeat(300_000);
  const encoded = `data: ${Buffer.from(long.slice(0, 6000)).toString("base64")}`;
  const { gateway, model } = await startWithTools([calling("a", "b", "c", "d"), DONE], {
    a: () => ({ content: [imageBlock(png), ...Array(20).fill({ type: "image" })] }),
    b: () => long,
    c: () => "Short.",
    d: () => encoded,
  });
  const { rounds, exchanges } = await read(gateway, `responses/${(await gateway.create()).id}`);
  const [a, b, c, d] = rounds[0].calls.map(({ original }) => original);
  const bytesOf = async (id) =>
    Buffer.from(await (await fetch(`${gateway.url}/v1/media/${id}`)).arrayBuffer());

  expect((await bytesOf(a.media[0].id)).equals(png)).toBe(true);
  expect(a.unusable).toEqual({ count: 20, reasons: Array(8).fill("an image has no data") });
  const seen = exchanges[0].result.find(({ _tag }) => _tag === "Image").url.split(":")[1];
  expect(imagesIn(model.requests[1])[0].split(",")[1]).toBe(
    (await bytesOf(seen)).toString("base64"),
  );

  expect((await bytesOf(b.text.id)).toString() === long).toBe(true);
  expect(exchanges.slice(1).map(({ result }) => result[0].text))
    .toEqual(resultsIn(model.requests[1]).slice(1));
  expect(exchanges[2].result[c.text.part].text).toBe("Short.");
  expect(d.text).toEqual({ _tag: "Inline", text: encoded });
});

test.each([
  ["a cut", [], { _tag: "Cut", summary: { text: "SUMMARY." } }],
  ["a compaction", [{ type: "compaction_trigger" }], { _tag: "Compaction", summary: "SUMMARY." }],
])("%s is reported with its summary", async (_, trigger, how) => {
  const { gateway } = await startStrict(() => DONE, { summarize: () => ({ text: "SUMMARY." }) });
  const input = [...chatOf(30), { role: "user", content: "And now?" }, ...trigger];
  const response = await gateway.create({ input });
  const { rounds } = await read(gateway, `responses/${response.id}`);
  expect(rounds).toMatchObject([{ shrinks: [{ how }] }]);
  expect(rounds[0].shrinks[0].usage.input).toBeGreaterThan(0);
  expect(itemsOf(response, "compaction")).toHaveLength(trigger.length);
});

test("a response whose lease has run out reads as failed", async () => {
  const { gateway } = await startWithModel([heldTurn("So", " far").turn]);
  const { id } = await gateway.create({ background: true });
  expect((await read(gateway, `responses/${id}`)).response.status).toBe("in_progress");
  travel(60_000);
  expect((await read(gateway, `responses/${id}`)).response.error.code).toBe("response_abandoned");
});

test("each upstream's status is reported separately", async () => {
  const models = [{ id: "m", max_model_len: 8192 }, { id: "other" }];
  const gateway = await startGateway({
    upstreams: {
      up: { url: (await startModel([], { models })).url, models: ["m"] },
      down: { url: `http://127.0.0.1:${await freePort()}`, api: "responses" },
    },
  });
  const [up, down] = await read(gateway, "check/upstreams");
  expect([up.models, up.problems]).toEqual([[{ id: "m", window: 8192 }], []]);
  expect(down).toMatchObject({
    api: "responses",
    isUp: false,
    problems: [{ status: "fail", message: expect.stringContaining("ECONNREFUSED") }],
  });
});

test("a check finds that a server has gone, though its listing is cached", async () => {
  const mcp = await startMcp({ look: { ...READ_ONLY }, pay: {}, hidden: {} }, {
    transport: "json",
  });
  const requireApproval = { always: { tool_names: ["pay"] } };
  const gateway = await startGateway({
    mcpServers: {
      s: { url: mcp.url, allowedTools: ["look", "pay"], requireApproval },
      missing: stdioServer({ command: "no-such-program" }),
    },
  });
  expect((await read(gateway, "check/server?label=s")).tools).toMatchObject([
    { name: "look", readOnly: true, needsApproval: false },
    { name: "pay", readOnly: false, needsApproval: true },
  ]);
  await mcp.stop();
  expect((await read(gateway, "check/server?label=s")).problems[0].message).toContain(
    "ECONNREFUSED",
  );
  expect((await read(gateway, "check/server?label=missing")).problems[0].message).toContain(
    "no-such-program",
  );
});
