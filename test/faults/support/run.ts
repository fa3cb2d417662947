import { readdirSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Array as Arr, Effect } from "effect";
import { Agent } from "undici";
import { HOUR, travel } from "../../store/support.ts";
import { watchResources } from "../../support/leaks.ts";
import { startEnvironment } from "./environment.ts";
import { startSdk } from "./sdk.ts";
import { makeUser } from "./user.ts";

const USERS = 10;
const BATCH_SIZE = 290;

/** A task that takes longer is most likely waiting for a lease that a store outage left behind. */
const STUCK_MILLIS = 3500;

export const NO_FINDINGS = {
  streams: [],
  crashes: [],
  repeats: [],
  held: [],
  fibers: [],
  sockets: [],
  children: [],
  files: [],
};

const waitAtMost = (millis, promise) =>
  Promise.race([promise, sleep(millis, null, { ref: false })]);

/**
 * Runs tasks against a gateway while its dependencies fail. `counts` says what happened, and
 * `findings` lists what went wrong. `bugs` breaks the gateway itself, to test the checks.
 */
export async function faultRun(tasks, { bugs = {}, settleMillis = 20_000 } = {}) {
  const counts = {};
  const count = (what) => counts[what] = (counts[what] ?? 0) + 1;
  const resources = watchResources();
  const environment = await startEnvironment(tasks, { count, bugs, around: resources.layer });
  const { gateway, model, internals } = environment;
  const baselineFibers = resources.fibers();

  const dispatcher = new Agent();
  const sdk = await startSdk(gateway, { dispatcher, count });
  const users = Arr.makeBy(USERS, () => makeUser(gateway, { dispatcher, sdk, count, bugs }));
  const streams = [];
  for (const batch of Arr.chunksOf(tasks, BATCH_SIZE)) {
    const started = [];
    await Promise.all(users.map(async ({ runTask }, userIndex) => {
      for (const task of batch.filter(({ n }) => n % USERS === userIndex)) {
        started.push(
          runTask(task).catch(({ message }) => streams.push(`${JSON.stringify(task)}: ${message}`)),
        );
        await waitAtMost(STUCK_MILLIS, started.at(-1));
      }
    }));
    await environment.awaitRecovery();
    // This expires those leases, and resets the stdio servers' back-off.
    travel(70_000);
    await Promise.all(started);
    // Otherwise each jump of the clock would add to the sockets' idle time.
    await Promise.all(users.map(({ disconnect }) => disconnect()));
  }
  await environment.awaitRecovery();
  await dispatcher.close();
  await sdk.stop();

  /** Polls until the probes find nothing, or returns what they still find after `settleMillis`. */
  const settled = async (probes) => {
    for (const start = performance.now();; await sleep(100)) {
      const found = Object.entries(probes).map(([name, probe]) => [name, probe()]);
      const isClean = found.every(([, list]) => list.length === 0);
      if (isClean || performance.now() - start > settleMillis) return Object.fromEntries(found);
    }
  };
  const inSpool = () => readdirSync(environment.spoolFolder, { recursive: true });

  // Stopping would clean up most leaks, so the first check is made while the gateway is idle.
  travel(2 * HOUR);
  const idle = await settled({
    held: () => [
      ...model.calls.flatMap(({ closed }, i) => closed ? [] : `model call ${i}`),
      ...internals.inFlight.used() > 0 ? [`${internals.inFlight.used()} bytes in flight`] : [],
    ],
    fibers: () => Arr.difference(resources.fibers(), baselineFibers),
    children: resources.children,
  });
  // Any use of the spool clears what has expired, unless something still holds it.
  await Effect.runPromise(Effect.scoped(internals.spool.put("", new Uint8Array(1), "text/plain")));
  const spooled = inSpool().filter((path) => path.includes("media_"));
  await gateway.stop();
  const stopped = await settled({
    fibers: resources.fibers,
    sockets: resources.sockets,
    children: resources.children,
    files: inSpool,
  });

  const runs = environment.toolRuns();
  for (const { host, how } of runs) count(`${host} tool ${how}`);
  const acts = runs.filter(({ tool }) => tool === "act").map(({ token }) => token);
  const findings = {
    streams,
    crashes: gateway.logs.filter((line) => /level=(ERROR|FATAL)/.test(line)),
    repeats: acts.filter((token, i) => acts.indexOf(token) < i),
    held: idle.held,
    fibers: Arr.union(idle.fibers, stopped.fibers),
    sockets: stopped.sockets,
    children: Arr.union(idle.children, stopped.children),
    files: [...spooled, ...stopped.files],
  };
  return { counts, findings };
}
