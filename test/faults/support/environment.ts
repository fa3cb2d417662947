// A gateway, and everything around it that can fail.
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { Duration, Effect, Layer } from "effect";
import { InFlight } from "../../../src/services/admission/in_flight.ts";
import { MediaSpool } from "../../../src/services/media/spool/media_spool.ts";
import { makeStore } from "../../../src/services/store/sql/sql_store.ts";
import { openSqlite } from "../../../src/services/store/sql/sqlite.ts";
import { Store } from "../../../src/services/store/store.ts";
import { encodeAnswer } from "../../../src/testing/scripted_upstream.ts";
import { startGateway } from "../../support/gateway.ts";
import { startMcp } from "../../support/mcp.ts";
import { refusal, startModel } from "../../support/model.ts";
import { scratchFolder } from "../../support/process.ts";
import { STDIO_LABELS } from "./plan.ts";
import { faultyTools } from "./tools.js";

const OUTAGE_MILLIS = 40;
/** This limits each call. A server may take longer to start. */
const timeout = "2s";
const STDIO_SERVER = fileURLToPath(new URL("./stdio_server.js", import.meta.url));

async function startHttpServer(runLog, transport) {
  let refusals = 0;
  const server = await startMcp(
    faultyTools(runLog, {
      name: "http",
      die: () => {
        refusals = 2;
        server.forgetSessions();
        server.cutConnections();
      },
      restart: () => server.forgetSessions(),
    }),
    { transport, intercept: (request) => refusals-- > 0 && request.socket.destroy() },
  );
  return { url: server.url, timeout };
}

/** Starts the gateway with a model, MCP servers, a store and a spool that fail as planned. */
export async function startEnvironment(tasks, { count, around, bugs }) {
  const folder = scratchFolder();
  const [runLog, spoolFolder] = [join(folder, "runLog"), join(folder, "spool")];
  writeFileSync(runLog, "");
  mkdirSync(spoolFolder);
  const internals = {};

  const sql = (text) => Effect.runPromise(internals.db.sql.unsafe(text));
  const outages = {
    writes: [() => sql("PRAGMA query_only = ON"), () => sql("PRAGMA query_only = OFF")],
    reads: [
      () => sql("ALTER TABLE sluice_responses RENAME TO lost"),
      () => sql("ALTER TABLE lost RENAME TO sluice_responses"),
    ],
    // The spool's folder is replaced by a file, so that it cannot be made again.
    disk: [
      () => (rmSync(spoolFolder, { recursive: true, maxRetries: 5 }),
        writeFileSync(spoolFolder, "")),
      () => (rmSync(spoolFolder), mkdirSync(spoolFolder)),
    ],
  };
  let recovered = Promise.resolve();
  const startOutage = (what) => {
    if (what === "nothing") return;
    const [begin, end] = outages[what];
    const duration = OUTAGE_MILLIS * (what === "disk" ? 10 : 1);
    recovered = recovered.then(begin).then(() => (count(`outage of ${what}`), sleep(duration)))
      .then(end);
  };

  const store = Layer.scoped(
    Store,
    Effect.gen(function* () {
      internals.db = yield* openSqlite(join(folder, "sluice.db"));
      internals.inFlight = yield* InFlight;
      const service = yield* makeStore(internals.db, {});
      return bugs.store?.(service) ?? service;
    }),
  );
  const spool = MediaSpool.layer({
    parent: spoolFolder,
    maxSize: 2 ** 24,
    maxAge: Duration.hours(1),
  })
    .pipe(
      Layer.tap((built) =>
        Effect.provide(Effect.map(MediaSpool, (it) => internals.spool = it), built)
      ),
    );

  const model = await startFaultyModel(tasks, { count, startOutage });
  const upstream = (api) => [api, { url: model.url, api, models: [api] }];
  const stdio = (
    label,
  ) => [label, { command: process.execPath, args: [STDIO_SERVER, runLog, label], timeout }];
  const gateway = await startGateway({
    upstreams: Object.fromEntries(["chat", "responses"].map(upstream)),
    mcpServers: {
      http: await startHttpServer(runLog, "http"),
      json: await startHttpServer(runLog, "json"),
      ...Object.fromEntries(STDIO_LABELS.map(stdio)),
    },
    limits: { upstreamSilence: "3s", mcpIdle: "2s" },
  }, {
    around,
    services: Layer.merge(store, spool),
    afterExecute: bugs.stage?.(spoolFolder),
  });

  return {
    gateway,
    model,
    internals,
    spoolFolder,
    awaitRecovery: () => recovered,
    toolRuns: () =>
      readFileSync(runLog, "utf8").split("\n").filter(Boolean).map((line) => JSON.parse(line)),
  };
}

const GARBAGE = [
  'data: {"choices":[{"del\n\n',
  "data: null\n\n",
  "<html>\0\xff</html>",
  "data: [7]\n\n",
];

/** A model that follows the tasks' plans. A round fails only the first time it is requested. */
export function startFaultyModel(tasks, { count, startOutage }) {
  const requested = new Set();
  return startModel((body) => {
    const prompt = JSON.stringify(body.messages ?? body.input);
    const task = tasks[[...prompt.matchAll(/Task (\d+)\./g)].at(-1)[1]];
    // The round is chosen from the prompt, so a call that is missing from it is made again.
    const round = task.rounds.find(({ calls: [call] }) =>
      !call || !prompt.includes(`"${call.arguments.token}\\"`)
    );
    const answer = { reasoning: "Hm.", text: ["One, ", "two, ", "three."], calls: round.calls };
    if (requested.has(round)) return answer;
    requested.add(round);
    count(`model ${round.model}`);
    startOutage(round.breaks);

    const whole = encodeAnswer(task.api, answer);
    const cutAt = Math.floor(whole.length * task.eventsToRead / 13);
    const [start, rest] = [whole.slice(0, cutAt), whole.slice(cutAt)];
    return {
      works: answer,
      cuts: (response) => response.write(start, () => response.destroy()),
      ends: (response) => response.end(start),
      stalls: (response) => task.n % 2 === 0 && response.write(start),
      garbles: (response) => response.end(start + GARBAGE[task.n % GARBAGE.length] + rest),
      throttles: { ...refusal(429, "Slow down."), headers: { "retry-after": "0" } },
      crashes: refusal(500, "Out of memory."),
    }[round.model];
  });
}
