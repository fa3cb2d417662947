import { readdirSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Array as Arr, Effect } from "effect";
import { Agent } from "undici";
import { HOUR, travel } from "../../store/support.ts";
import { watchResources } from "../../support/leaks.ts";
import { startWorld } from "./environment.ts";
import { makeUser } from "./user.ts";

const USERS = 10;
const WAVE = 290;

/** A task that takes longer is most likely waiting for a lease that a broken store has left. */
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

const atMost = (millis, promise) => Promise.race([promise, sleep(millis, null, { ref: false })]);

/**
 * Runs tasks against a gateway while all around it fails. Gives what happened as `tally`, and what
 * must not have as `findings`. `sabotage` adds faults to the gateway itself, for the checks to find.
 */
export async function faultRun(tasks, { sabotage = {}, settleMillis = 20_000 } = {}) {
  const tally = {};
  const count = (what) => tally[what] = (tally[what] ?? 0) + 1;
  const resources = watchResources();
  const world = await startWorld(tasks, { count, sabotage, around: resources.layer });
  const { gateway, model, inside } = world;
  const standing = resources.fibers();

  const dispatcher = new Agent();
  const users = Arr.makeBy(USERS, () => makeUser(gateway, { dispatcher, count, sabotage }));
  const streams = [];
  for (const wave of Arr.chunksOf(tasks, WAVE)) {
    const begun = [];
    await Promise.all(users.map(async ({ perform }, place) => {
      for (const task of wave.filter(({ n }) => n % USERS === place)) {
        begun.push(
          perform(task).catch(({ message }) => streams.push(`${JSON.stringify(task)}: ${message}`)),
        );
        await atMost(STUCK_MILLIS, begun.at(-1));
      }
    }));
    await world.mended();
    // This ends those leases, and forgives the stdio servers their crashes.
    travel(70_000);
    await Promise.all(begun);
    // The sockets would otherwise seem to have been silent for longer with each wave.
    await Promise.all(users.map(({ hangUp }) => hangUp()));
  }
  await world.mended();
  await dispatcher.close();

  /** Gives what the probes still find once they have had time to find nothing. */
  const settled = async (probes) => {
    for (const start = performance.now();; await sleep(100)) {
      const found = Object.entries(probes).map(([name, probe]) => [name, probe()]);
      const isClean = found.every(([, list]) => list.length === 0);
      if (isClean || performance.now() - start > settleMillis) return Object.fromEntries(found);
    }
  };
  const inSpool = () => readdirSync(world.spoolFolder, { recursive: true });

  // Stopping would sweep up much that a response had leaked, so look first while it is idle.
  travel(2 * HOUR);
  const idle = await settled({
    held: () => [
      ...model.calls.flatMap(({ closed }, i) => closed ? [] : `model call ${i}`),
      ...inside.inFlight.used() > 0 ? [`${inside.inFlight.used()} bytes in flight`] : [],
    ],
    fibers: () => Arr.difference(resources.fibers(), standing),
    children: resources.children,
  });
  // Any use of the spool clears what has expired, unless something still holds it.
  await Effect.runPromise(Effect.scoped(inside.spool.put("", new Uint8Array(1), "text/plain")));
  const spooled = inSpool().filter((path) => path.includes("media_"));
  await gateway.stop();
  const stopped = await settled({
    fibers: resources.fibers,
    sockets: resources.sockets,
    children: resources.children,
    files: inSpool,
  });

  const runs = world.toolRuns();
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
  return { tally, findings };
}
