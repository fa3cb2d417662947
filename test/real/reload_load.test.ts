// `sluice serve --watch` as a process, with real MCP servers.
import { spawnSync } from "node:child_process";
import { readdirSync, readlinkSync } from "node:fs";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { stringify } from "yaml";
import { outputsOf, sendAndLeave } from "../retries/support.ts";
import { answerOf } from "../support/gateway.ts";
import { latch } from "../support/loopback.ts";
import { DONE, startMcp, stdioServer } from "../support/mcp.ts";
import { callChunk, chunk, heldTurn, resultsIn, sse, startModel } from "../support/model.ts";
import { isRunning, scratchFolder, sluice } from "../support/process.ts";
import { connect } from "../support/socket.ts";
import { bearer, startWatching, swapVolume } from "./support/watch.ts";

const RELOADS = 50;

const childrenOf = ({ child }) =>
  spawnSync("pgrep", ["-P", String(child.pid)], { encoding: "utf8" }).stdout.match(/\d+/g) ?? [];

/** Node's pipes to a child process are sockets too. */
const socketsOf = ({ child }) =>
  readdirSync(`/proc/${child.pid}/fd`).filter((fd) => {
    try {
      return readlinkSync(`/proc/${child.pid}/fd/${fd}`).startsWith("socket:");
    } catch {
      // It was closed after it was listed.
      return false;
    }
  }).length;

const connectionsTo = ({ server }) => promisify(server.getConnections).call(server);

test("fifty reloads under load drop no stream, and leave no process or socket", async () => {
  const versionOf = ({ authorization }) => authorization.replace("Bearer ", "");
  const applied = Array.from({ length: RELOADS + 2 }, latch);
  let isLoaded = false;
  let spanned = 0;

  // A slow request is in mid-stream during the next reload, and calls its tools only after it.
  const model = await startModel((body) => async (response) => {
    const version = versionOf(response.req.headers);
    response.writeHead(200).write(sse(chunk({ content: `${version} ` })));
    if (resultsIn(body).length > 0) return response.end(sse(chunk({}, "stop"), "[DONE]"));
    const input = body.messages.at(-1).content;
    if (isLoaded && input.startsWith("slow")) {
      await applied[Number(version) + 1].opened;
      spanned++;
    }
    const args = JSON.stringify({ input });
    const calls = ["kept__pid", "changed__env", "keptHttp__version", "changedHttp__version"]
      .map((name, index) => callChunk({ index, id: `call_${index}`, name, args }));
    response.end(sse(...calls, chunk({}, "tool_calls"), "[DONE]"));
  });
  const tools = { version: (_, { requestInfo }) => requestInfo.headers.version ?? "none" };
  const [keptHttp, changedHttp] = [await startMcp(tools), await startMcp(tools)];
  const configAt = (n) =>
    stringify({
      upstreams: { local: { url: model.url, apiKey: `${n}` } },
      apiKeys: { ann: ["lasting", `key-${n}`] },
      mcpServers: {
        kept: stdioServer({ attach: true, timeout: 100 + n }),
        changed: stdioServer({ attach: true, env: { VERSION: `${n}` } }),
        keptHttp: { url: keptHttp.url, attach: true },
        changedHttp: { url: changedHttp.url, attach: true, headers: { version: `${n}` } },
      },
    });
  const cwd = scratchFolder();
  swapVolume(cwd, configAt(0), 0);
  const gateway = await startWatching(undefined, { cwd, start: sluice });

  const headers = { ...bearer("lasting"), connection: "close" };
  const streamed = async (body, more) =>
    (await gateway.stream(body, { ...headers, ...more })).response;
  const keptPids = new Set();
  let responses = 0;
  /** Checks that one response ran to its end on one version of the config. */
  const respond = async (speed, send = streamed) => {
    const response = await send({ input: `${speed} ${responses++}` });
    expect(response.status).toBe("completed");
    const [pid, env, none, version] = outputsOf(response);
    expect([answerOf(response), JSON.parse(env).VERSION, none])
      .toEqual([`${version} ${version} `, version, "none"]);
    keptPids.add(pid);
  };
  const countAtRest = async () => {
    await respond("fast");
    // Each HTTP server has its stream of notifications. Other connections end when they are idle.
    await expect.poll(() => Promise.all([model, keptHttp, changedHttp].map(connectionsTo)))
      .toEqual([0, 1, 1]);
    return () => ({ processes: childrenOf(gateway).length, sockets: socketsOf(gateway) });
  };
  // The servers close no connection, so Sluice has to.
  for (const { server } of [model, keptHttp, changedHttp]) server.keepAliveTimeout = 0;
  const before = (await countAtRest())();
  expect(before.processes).toBe(2);

  isLoaded = true;
  const socket = await connect(gateway, { headers: bearer("lasting") });
  const senders = [
    streamed,
    (body) => socket.create({ ...body, stream_id: body.input.split(" ")[0] }),
    (body) => streamed({ ...body, background: true }),
    (body) => streamed(body, { "idempotency-key": body.input }),
  ];
  const load = Promise.all(["slow", "fast"].flatMap((speed) =>
    senders.map(async (send) => {
      while (isLoaded) await respond(speed, send);
    })
  ));
  const reloads = (async () => {
    for (let n = 1; n <= RELOADS; n++) {
      expect(await gateway.after(() => swapVolume(cwd, configAt(n), n))).toContain(
        "applied apiKeys.ann, mcpServers.changed, mcpServers.changedHttp, mcpServers.kept, upstreams.local.",
      );
      applied[n].open();
    }
  })().finally(() => {
    isLoaded = false;
    for (const { open } of applied) open();
  });
  await Promise.all([load, reloads]);
  socket.ws.close();

  await expect.poll(await countAtRest()).toEqual(before);
  expect(spanned).toBeGreaterThan(senders.length);
  expect(keptPids.size).toBe(1);
  expect(keptHttp).toMatchObject({ handshakes: 1, terminations: 0 });
  expect(changedHttp.terminations).toBe(changedHttp.handshakes - 1);
  for (const { calls } of [keptHttp, changedHttp]) {
    expect([calls.length, new Set(calls.map(({ args }) => args.input)).size]).toEqual([
      responses,
      responses,
    ]);
  }
  expect(gateway.logs().filter(({ level }) => level !== "info")).toEqual([]);
});

test("SIGTERM waits for the responses of every config, as long as the latest allows", async () => {
  const turns = [heldTurn("Old ", "one."), heldTurn("New ", "one.")];
  const model = await startModel((_, position) => turns[position].turn);
  const config = (version, drain) => ({
    upstreams: { local: { url: model.url, apiKey: version } },
    mcpServers: { s: stdioServer({ attach: true, env: { version } }) },
    limits: { drain },
  });
  const gateway = await startWatching(config("old", "1ms"), { start: sluice });
  const open = [await gateway.post({ stream: true, input: "old" })];
  await expect.poll(() => model.requests).toHaveLength(1);
  await gateway.reload(config("new", "1 hour"));
  open.push(await gateway.post({ stream: true, input: "new" }));
  await expect.poll(() => model.requests).toHaveLength(2);
  const children = childrenOf(gateway);
  expect(children).toHaveLength(2);

  gateway.child.kill("SIGTERM");
  await expect.poll(() => gateway.stderr).toContain("Stopping once 2 open");
  for (const [n, answer] of [[1, "New one."], [0, "Old one."]]) {
    turns[n].release();
    expect(answerOf((await gateway.read(open[n])).response)).toBe(answer);
  }
  expect(await gateway.exited).toBe(0);
  expect(children.filter(isRunning)).toEqual([]);
});

test("a removed server that never finished starting is stopped", async () => {
  const model = await startModel(() => DONE);
  const upstreams = { local: { url: model.url } };
  const silent = { command: "sleep", args: ["600"], attach: true };
  const gateway = await startWatching({ upstreams, mcpServers: { silent } }, { start: sluice });
  const started = expect.poll(() => childrenOf(gateway)).toHaveLength(1);
  await sendAndLeave(gateway, {}, started);
  await gateway.reload({ upstreams });
  await expect.poll(() => childrenOf(gateway)).toEqual([]);
});
