// What a reload applies, and what it keeps.
import { request } from "node:http";
import { expect, test } from "vitest";
import { answerOf, ended } from "../support/gateway.ts";
import { latch } from "../support/loopback.ts";
import { calling, DONE, startMcp, thenAnswer } from "../support/mcp.ts";
import { heldTurn, startModel } from "../support/model.ts";
import { connect } from "../support/socket.ts";
import { bearer, startWatching, statusOf } from "./support/watch.ts";

const upstreamsOf = ({ url }) => ({ upstreams: { local: { url } } });
const saying = async (text) => upstreamsOf(await startModel(() => ({ text })));

test.each([
  ["a stream", { stream: true }, {}],
  ["a background response", { background: true }, {}],
  ["a response with an Idempotency-Key", { stream: true }, { "idempotency-key": "k" }],
])(
  "%s finishes on its old upstream and server, which new requests do not get",
  async (_, body, headers) => {
    const [asked, answer] = [latch(), latch()];
    const old = await startModel(thenAnswer(calling("slow")));
    const mcp = await startMcp({ slow: () => (asked.open(), answer.opened.then(() => "late")) });
    const gateway = await startWatching({
      ...upstreamsOf(old),
      mcpServers: { s: { url: mcp.url, attach: true } },
    });
    const http = await gateway.post(body, { headers });
    await asked.opened;

    expect(await gateway.reload(await saying("New."))).toMatch(
      /applied mcpServers\.s, upstreams\.local\.$/,
    );
    expect((await gateway.create({ input: "other" })).output).toMatchObject([{ type: "message" }]);
    expect([old.requests.length, mcp.terminations]).toEqual([1, 0]);
    answer.open();
    const response = body.stream
      ? (await gateway.read(http)).response
      : await ended(gateway, (await http.json()).id);
    expect(answerOf(response)).toBe(DONE.text);
    await expect.poll(() => mcp.terminations).toBe(1);
  },
);

test("a rotated key keeps its tenant's history, in the memory store too", async () => {
  const model = await startModel(() => DONE);
  const config = (ann) => ({ ...upstreamsOf(model), apiKeys: { ann } });
  const gateway = await startWatching(config("old"));
  const { id } = await gateway.create({ input: "first" }, bearer("old"));
  await gateway.reload(config(["new", "old"]));
  expect(await statusOf(gateway, bearer("old"))).toBe(200);
  await gateway.reload(config("new"));
  expect(await statusOf(gateway, bearer("old"))).toBe(401);
  await gateway.create({ previous_response_id: id }, bearer("new"));
  expect(model.requests[1].messages[0].content).toBe("first");
});

test("a WebSocket takes the new settings for each response, and closes once its key is revoked", async () => {
  const held = heldTurn("Still ", "here.");
  const second = await startModel([{ text: "Two." }, held.turn]);
  const apiKeys = { ann: "a", bob: "b" };
  const gateway = await startWatching({ ...await saying("One."), apiKeys });
  const [ann, bob] = await Promise.all(
    ["a", "b"].map((key) => connect(gateway, { headers: bearer(key) })),
  );
  const first = await ann.create({ store: false });
  await gateway.reload({ ...upstreamsOf(second), apiKeys });
  expect(answerOf(await ann.create({ store: false, previous_response_id: first.id }))).toBe("Two.");

  ann.send({ stream_id: "open" });
  await expect.poll(() => second.requests).toHaveLength(2);
  await gateway.reload({ ...upstreamsOf(second), apiKeys: { ann: "b" } });
  for (const socket of [ann, bob]) {
    expect(await socket.refused()).toMatchObject({ status: 401, code: "invalid_api_key" });
  }
  held.release();
  expect(answerOf(await ann.response("open"))).toBe("Still here.");
  await Promise.all([ann.closed, bob.closed]);
  expect(second.requests).toHaveLength(2);
});

test("names the keys that need a restart, keeps their values, and applies the rest", async () => {
  const config = await saying("Hi.");
  const gateway = await startWatching(config);
  const { output } = await gateway.create();
  const line = await gateway.reload({
    ...config,
    host: "gateway.example",
    sealKeys: ["hunter2".repeat(5)],
    proxy: { https: "http://ann:hunter2@proxy.example" },
    limits: { jsonDepth: 8, requestSize: 1000 },
  });
  expect(line).toMatch(/applied limits\.requestSize\.$/);
  expect(gateway.logs().filter(({ level }) => level === "warn").map(({ message }) => message))
    .toEqual([
      "sluice.yaml: restart Sluice to apply host, limits.jsonDepth, proxy.https, sealKeys.",
    ]);
  expect(gateway.stderr).not.toMatch(/hunter2|example/);
  expect((await gateway.refused({ input: "x".repeat(1000) })).status).toBe(413);
  const parameters = JSON.parse(`${'{"a":'.repeat(20)}{}${"}".repeat(20)}`);
  await gateway.create({ input: output, tools: [{ type: "function", name: "f", parameters }] });
});

test("checks a file against the values that are really in use", async () => {
  const config = await saying("Hi.");
  const gateway = await startWatching(config);
  expect(await gateway.reload({ ...config, limits: { inFlight: "2 GiB", requestSize: "1 GiB" } }))
    .toMatch(
      /not reloaded.*at least limits\.requestSize\. Only a restart changes limits\.inFlight/,
    );
});

test("a gateway beyond loopback does not lose its last key, whatever host the file names", async () => {
  const config = await saying("Hi.");
  // In capitals it is any other host to Sluice, while the test still listens on loopback.
  const gateway = await startWatching({ ...config, host: "LOCALHOST", apiKeys: { ann: "a" } });
  expect(await gateway.reload({ ...config, host: "127.0.0.1", apiKeys: {} }))
    .toMatch(/not reloaded.*anyone who can reach LOCALHOST .*Only a restart changes host/);
  expect(await statusOf(gateway)).toBe(401);
});

test("flags and variables still override the file", async () => {
  const { upstreams } = await saying("Flag.");
  const gateway = await startWatching({}, {
    args: ["--upstream", upstreams.local.url],
    env: { SLUICE_API_KEYS: "ann=variable" },
  });
  const inFile = await saying("File.");
  expect(await gateway.reload({ ...inFile, apiKeys: { ann: "file" } }))
    .toMatch(/no change/);
  expect(await statusOf(gateway, bearer("file"))).toBe(401);
  expect(answerOf(await gateway.create({}, bearer("variable")))).toBe("Flag.");

  const warnings = () =>
    gateway.logs().flatMap(({ message }) => message.includes("overrides it") ? [message] : []);
  const ofKeys =
    "sluice.yaml: the change to apiKeys is not applied, since SLUICE_API_KEYS overrides it.";
  expect(warnings()).toEqual([
    "sluice.yaml: the change to upstreams is not applied, since --upstream overrides it.",
    ofKeys,
  ]);
  await gateway.reload({ ...inFile, apiKeys: { ann: "rotated" } });
  expect(warnings().slice(2)).toEqual([ofKeys]);
});

test("the guard against DNS rebinding follows the keys and publicUrl", async () => {
  const config = await saying("Hi.");
  const gateway = await startWatching(config);
  const asOtherHost = () =>
    new Promise((resolve) => {
      const headers = { host: "site.example", ...bearer("a") };
      request(`${gateway.url}/healthz`, { headers }, (http) => resolve(http.resume().statusCode))
        .end();
    });
  expect(await asOtherHost()).toBe(403);
  await gateway.reload({ ...config, apiKeys: { ann: "a" } });
  expect(await asOtherHost()).toBe(200);
  await gateway.reload({ ...config, apiKeys: {} });
  expect([await asOtherHost(), await statusOf(gateway)]).toEqual([403, 200]);
  await gateway.reload({ ...config, publicUrl: "https://site.example" });
  expect(await asOtherHost()).toBe(200);
});

test("new limits count what was used before the reload", async () => {
  const held = heldTurn("a", "b");
  const config = upstreamsOf(await startModel((_, position) => position === 0 ? held.turn : DONE));
  const limited = (limits) => ({ ...config, tenantLimits: { "*": limits } });
  const gateway = await startWatching(limited({ responsesPerMinute: 1 }));
  const open = await gateway.post({ stream: true });
  await gateway.reload({
    ...limited({ responsesPerMinute: 1 }),
    allowOrigins: ["https://a.example"],
  });
  const refusal = await gateway.refused({}, { origin: "https://a.example" });
  expect(refusal.message).toContain("responsesPerMinute");
  await gateway.reload(limited({ openResponses: 1 }));
  expect((await gateway.refused()).message).toContain("1 open at once");
  held.release();
  await gateway.read(open);
});

test("logLevel applies at once", async () => {
  const config = await saying("Hi.");
  const gateway = await startWatching({ ...config, logLevel: "warn" });
  await statusOf(gateway);
  await gateway.reload(config);
  await fetch(`${gateway.url}/healthz`);
  await gateway.reload({ ...config, logLevel: "debug" });
  await fetch(`${gateway.url}/readyz`);
  await expect.poll(() => gateway.stderr).toContain("GET /readyz");
  expect(gateway.stderr).not.toMatch(/GET \/(console|healthz)/);
});

test("with --demo, the demo stays until the file names an upstream", async () => {
  const gateway = await startWatching({}, { args: ["--demo"] });
  expect(await gateway.reload({ limits: { rounds: 3 } })).toMatch(/applied limits\.rounds\.$/);
  expect((await (await fetch(`${gateway.url}/v1/models`)).json()).data).toMatchObject([{
    id: "demo",
  }]);
  await gateway.reload(await saying("Real."));
  expect((await gateway.create()).output).toMatchObject([{ content: [{ text: "Real." }] }]);
});
