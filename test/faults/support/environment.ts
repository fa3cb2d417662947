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
import { encodeAnswer } from "../../../src/testing/script.ts";
import { startGateway } from "../../support/gateway.ts";
import { startMcp } from "../../support/mcp.ts";
import { refusal, startModel } from "../../support/model.ts";
import { scratchFolder } from "../../support/process.ts";
import { STDIO_LABELS } from "./plan.ts";
import { faultyTools } from "./tools.js";

const OUTAGE_MILLIS = 40;
/** For a call. A server may take longer to start. */
const timeout = "2s";
const STDIO_SERVER = fileURLToPath(new URL("./stdio_server.js", import.meta.url));

async function startHttpServer(ledger, transport) {
  let refusals = 0;
  const server = await startMcp(
    faultyTools(ledger, {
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

export async function startWorld(tasks, { count, around, sabotage }) {
  const folder = scratchFolder();
  const [ledger, spoolFolder] = [join(folder, "ledger"), join(folder, "spool")];
  writeFileSync(ledger, "");
  mkdirSync(spoolFolder);
  const inside = {};

  const sql = (text) => Effect.runPromise(inside.db.sql.unsafe(text));
  const outages = {
    writes: [() => sql("PRAGMA query_only = ON"), () => sql("PRAGMA query_only = OFF")],
    reads: [
      () => sql("ALTER TABLE sluice_responses RENAME TO lost"),
      () => sql("ALTER TABLE lost RENAME TO sluice_responses"),
    ],
    // Its files go, and no folder can be made in their place.
    disk: [
      () => (rmSync(spoolFolder, { recursive: true, maxRetries: 5 }),
        writeFileSync(spoolFolder, "")),
      () => (rmSync(spoolFolder), mkdirSync(spoolFolder)),
    ],
  };
  let mended = Promise.resolve();
  const breakSomething = (what) => {
    if (what === "nothing") return;
    const [begin, end] = outages[what];
    const lasting = OUTAGE_MILLIS * (what === "disk" ? 10 : 1);
    mended = mended.then(begin).then(() => (count(`outage of ${what}`), sleep(lasting))).then(end);
  };

  const store = Layer.scoped(
    Store,
    Effect.gen(function* () {
      inside.db = yield* openSqlite(join(folder, "sluice.db"));
      inside.inFlight = yield* InFlight;
      const service = yield* makeStore(inside.db, {});
      return sabotage.store?.(service) ?? service;
    }),
  );
  const spool = MediaSpool.layer({
    parent: spoolFolder,
    maxSize: 2 ** 24,
    maxAge: Duration.hours(1),
  })
    .pipe(
      Layer.tap((built) =>
        Effect.provide(Effect.map(MediaSpool, (it) => inside.spool = it), built)
      ),
    );

  const model = await startFaultyModel(tasks, { count, breakSomething });
  const upstream = (api) => [api, { url: model.url, api, models: [api] }];
  const stdio = (
    label,
  ) => [label, { command: process.execPath, args: [STDIO_SERVER, ledger, label], timeout }];
  const gateway = await startGateway({
    upstreams: Object.fromEntries(["chat", "responses"].map(upstream)),
    mcpServers: {
      http: await startHttpServer(ledger, "http"),
      json: await startHttpServer(ledger, "json"),
      ...Object.fromEntries(STDIO_LABELS.map(stdio)),
    },
    limits: { upstreamSilence: "3s", mcpIdle: "2s" },
  }, {
    around,
    services: Layer.merge(store, spool),
    afterExecute: sabotage.stage?.(spoolFolder),
  });

  return {
    gateway,
    model,
    inside,
    spoolFolder,
    mended: () => mended,
    toolRuns: () =>
      readFileSync(ledger, "utf8").split("\n").filter(Boolean).map((line) => JSON.parse(line)),
  };
}

const GARBAGE = [
  'data: {"choices":[{"del\n\n',
  "data: null\n\n",
  "<html>\0\xff</html>",
  "data: [7]\n\n",
];

/** A model that follows the tasks' plans. A round goes wrong only the first time that it is asked. */
export function startFaultyModel(tasks, { count, breakSomething }) {
  const asked = new Set();
  return startModel((body) => {
    const prompt = JSON.stringify(body.messages ?? body.input);
    const task = tasks[[...prompt.matchAll(/Task (\d+)\./g)].at(-1)[1]];
    // So a prompt that has lost a call gets that call again.
    const round = task.rounds.find(({ calls: [call] }) =>
      !call || !prompt.includes(`"${call.arguments.token}\\"`)
    );
    const answer = { reasoning: "Hm.", text: ["One, ", "two, ", "three."], calls: round.calls };
    if (asked.has(round)) return answer;
    asked.add(round);
    count(`model ${round.model}`);
    breakSomething(round.breaks);

    const whole = encodeAnswer(task.api, answer);
    const cutAt = Math.floor(whole.length * task.patience / 13);
    const [start, rest] = [whole.slice(0, cutAt), whole.slice(cutAt)];
    return {
      well: answer,
      cuts: (response) => response.write(start, () => response.destroy()),
      ends: (response) => response.end(start),
      stalls: (response) => task.n % 2 === 0 && response.write(start),
      garbles: (response) => response.end(start + GARBAGE[task.n % GARBAGE.length] + rest),
      throttles: { ...refusal(429, "Slow down."), headers: { "retry-after": "0" } },
      crashes: refusal(500, "Out of memory."),
    }[round.model];
  });
}
