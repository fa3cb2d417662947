import { expect, test } from "vitest";
import { loadDump } from "../store/formats.ts";
import { sqliteUrl } from "../store/support.ts";
import { freePort, serveOnLoopback } from "../support/loopback.ts";
import { startMcp, stdioServer } from "../support/mcp.ts";
import { startCli } from "./in_process.ts";
import { finished, finishedProcess } from "./support.ts";

const KEY = "sk-the-right-key";

/** A model server with one route, which like many shows its models to anyone. */
async function modelServer(route = "/v1/chat/completions", missingModelStatus = 400) {
  const bodies = [];
  const { url } = await serveOnLoopback(({ url, headers }, response, body) => {
    const answer = (status, json) => response.writeHead(status).end(JSON.stringify(json));
    if (url.endsWith("/v1/models")) return answer(200, { data: [{ id: "m" }] });
    if (url !== route) return answer(404, { detail: "Not Found" });
    if (headers.authorization !== `Bearer ${KEY}`) {
      return answer(401, { error: `Bad key: ${headers.authorization}` });
    }
    bodies.push(body);
    answer(missingModelStatus, { error: "The model is missing." });
  });
  return { upstream: { url, apiKey: KEY }, bodies };
}

/** Each part's lines, by its key. */
const partsIn = (stdout) =>
  Object.fromEntries(
    [...stdout.matchAll(/^\w+ +(\S+): .*(\n +.*)*/gm)].map(([lines, key]) => [key, lines]),
  );

test("says what it found, and with --no-models runs no model and no tool", async () => {
  const { upstream, bodies } = await modelServer();
  const mcp = await startMcp({ a: () => "", b: () => "" });
  const { code, stdout, stderr } = await finished(["check", "--no-models"], {
    upstreams: { local: upstream, odd: (await modelServer(undefined, 404)).upstream },
    mcpServers: { web: { url: mcp.url }, own: stdioServer() },
    store: "sqlite:data/s.db",
  });
  expect(Object.values(partsIn(stdout))).toEqual([
    "ok    config: sluice.json",
    "ok    upstreams.local: chat API, 1 model: m",
    "ok    upstreams.odd: chat API, 1 model: m",
    "ok    mcpServers.web: 2 tools: a, b",
    expect.stringMatching(/^ok {4}mcpServers.own: \d+ tools: pid/),
    "ok    store: SQLite, in data/s.db",
  ]);
  expect([code, stderr, bodies, mcp.calls]).toEqual([0, "", [{}], []]);
});

test("warns of a store from an earlier release, and leaves it for that release", async () => {
  const store = sqliteUrl();
  const database = await loadDump(store, "v1");
  const upstreams = { local: (await modelServer()).upstream };
  const { code, stdout } = await finished(["check", "--no-models"], { upstreams, store });
  expect(partsIn(stdout).store).toMatch(/^warn .*an earlier release\n.*back up the store/);
  expect(code).toBe(0);
  expect(await database.query("SELECT value FROM sluice_meta WHERE name = 'format'"))
    .toEqual([{ value: "1" }]);
});

test("only warns of an optional server that is down", async () => {
  const { code, stdout } = await finished(["check", "--no-models"], {
    upstreams: { local: (await modelServer()).upstream },
    mcpServers: { spare: { url: `http://127.0.0.1:${await freePort()}/mcp`, optional: true } },
  });
  expect(partsIn(stdout)["mcpServers.spare"]).toMatch(/^warn.*ECONNREFUSED[^]*correct its url/);
  expect(code).toBe(0);
});

test("says what to mend in each upstream", async () => {
  const { upstream } = await modelServer();
  const { upstream: prefixed } = await modelServer("/api/v1/chat/completions");
  const { code, stdout } = await finishedProcess(["check"], {
    upstreams: {
      down: { url: `http://127.0.0.1:${await freePort()}` },
      broken: { url: (await serveOnLoopback((_, response) => response.writeHead(500).end())).url },
      key: { ...upstream, apiKey: "sk-a-wrong-key" },
      api: { ...upstream, api: "responses" },
      path: { ...prefixed, url: `${prefixed.url}/api` },
      lost: { ...upstream, url: `${upstream.url}/models/v2` },
      alias: { ...upstream, aliases: { gpt: "n" } },
    },
  });
  expect(partsIn(stdout)).toMatchObject({
    "upstreams.down": expect.stringMatching(/^fail.*ECONNREFUSED[^]*Start the model server/),
    "upstreams.broken": expect.stringMatching(/^fail.*500/),
    "upstreams.key": expect.stringMatching(/^fail.*401[^]*Set its apiKey/),
    "upstreams.api": expect.stringMatching(/^fail.*404[^]*Set api to chat/),
    "upstreams.path": expect.stringMatching(/^fail.*404[^]*Add \/v1 to its url/),
    "upstreams.lost": expect.stringMatching(/^fail.*404[^]*Set its url/),
    "upstreams.alias": expect.stringMatching(/^warn[^]*does not list 'n'/),
  });
  expect(stdout).not.toContain("sk-");
  expect([code, stdout.split("\n").at(-2)]).toEqual([2, "6 parts to mend."]);
});

test("says what to mend in each MCP server and the store", async () => {
  const locked = await serveOnLoopback((_, response) => response.writeHead(401).end());
  const dying = "console.error(`No \\x1b[2Jlicence for ${process.env.TOKEN}`); process.exit(3)";
  const { code, stdout } = await finished(["check"], {
    mcpServers: {
      absent: { command: "./no-such-program" },
      dying: { command: process.execPath, args: ["-e", dying], env: { TOKEN: "hunter2hunter2" } },
      down: { url: `http://127.0.0.1:${await freePort()}/mcp` },
      locked: { url: locked.url },
      forwarded: { url: locked.url, forwardHeaders: ["authorization"] },
      misspelt: stdioServer({ requireApproval: { always: { tool_names: ["crsh"] } } }),
    },
    store: `postgres://ann:hunter2@127.0.0.1:${await freePort()}/sluice`,
  });
  expect(partsIn(stdout)).toMatchObject({
    upstreams: expect.stringMatching(/^fail[^]*--upstream/),
    "mcpServers.absent": expect.stringMatching(/^fail[^]*Install '.\/no-such-program'/),
    "mcpServers.dying": expect.stringMatching(/^fail.*exit code 3.*\n.*licence for <redacted>/),
    "mcpServers.down": expect.stringMatching(/^fail.*ECONNREFUSED[^]*correct its url/),
    "mcpServers.locked": expect.stringMatching(/^fail.*401[^]*its headers/),
    "mcpServers.forwarded": expect.stringMatching(/^warn.*401/),
    "mcpServers.misspelt": expect.stringMatching(/^fail[^]*'crsh'.*Did you mean 'crash'/),
    store: expect.stringMatching(/^fail.*ECONNREFUSED[^]*Start PostgreSQL/),
  });
  expect(["hunter2", "\x1b"].filter((text) => stdout.includes(text))).toEqual([]);
  expect(code).toBe(2);
});

test("a config that cannot be used has an exit code of its own", async () => {
  const { code, stderr } = await finished(["check"], { prot: 1 });
  expect([code, stderr]).toEqual([1, expect.stringMatching(/sluice.json: prot .*'port'/)]);
});

test("refuses the host that serve refuses, and takes serve's flag for it", async () => {
  const config = { host: "gateway.example", store: "memory" };
  const refused = await finished(["check", "--demo"], config);
  expect(refused).toEqual(await finished(["serve", "--demo"], config));
  expect(refused).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/sluice.json: host: .*apiKeys.*--no-auth/),
  });
  expect((await finishedProcess(["check", "--demo", "--no-auth"], config)).code).toBe(0);
});

test("refuses the trace settings that serve refuses", async () => {
  const run = startCli(["check", "--demo"], { env: { OTEL_EXPORTER_OTLP_ENDPOINT: "nowhere" } });
  expect([await run.exited, run.stderr]).toEqual([
    1,
    expect.stringContaining("OTLP_ENDPOINT must"),
  ]);
});
