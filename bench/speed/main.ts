// Runs the workloads that are named as arguments, or all but `soak`. See docs/performance.md.
import { spawnSync } from "node:child_process";
import { availableParallelism, cpus, networkInterfaces } from "node:os";
import { documents } from "./documents.ts";
import { memory, soak, startUp } from "./footprint.ts";
import { growth } from "./growth.ts";
import { gaps, replay, screenshots } from "./images.ts";
import { pauses } from "./pauses.ts";
import { delay, relaying } from "./relaying.ts";
import { installPeer, makeTestbed, type Testbed } from "./testbed.ts";
import { turns } from "./turns.ts";

const DEFAULT_WORKLOADS = {
  turns,
  relaying,
  delay,
  memory,
  growth,
  replay,
  screenshots,
  gaps,
  pauses,
  documents,
  startUp,
};
const WORKLOADS = new Map<string, (testbed: Testbed) => Promise<void>>(
  Object.entries({ ...DEFAULT_WORKLOADS, soak }),
);
const MAX_MINUTES = 45;

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(DEFAULT_WORKLOADS);
const unknown = names.find((name) => !WORKLOADS.has(name));
if (unknown) {
  throw new Error(`There is no '${unknown}'. Choose from: ${[...WORKLOADS.keys()].join(" ")}`);
}

// The peer listens on every interface, so it runs only where there is none but loopback.
const isIsolated = Object.values(networkInterfaces()).flat().every((address) => address?.internal);
const isolated = (...command: ReadonlyArray<string>) =>
  spawnSync(
    "unshare",
    ["--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", ...command],
    { stdio: "inherit" },
  ).status;

if (!isIsolated && isolated("true") === 0) {
  installPeer();
  process.exit(isolated(process.execPath, ...process.execArgv, ...process.argv.slice(1)) ?? 1);
}
if (isIsolated) installPeer();
else console.log("The peer is left out, since no network namespace can be made here.");

setTimeout(() => {
  throw new Error(`The benchmark has run for ${MAX_MINUTES} minutes.`);
}, MAX_MINUTES * 60_000).unref();

console.log(`${availableParallelism()} × ${cpus()[0]?.model ?? "CPU"}, Node ${process.version}`);
const testbed = await makeTestbed(isIsolated);
try {
  for (const name of names) await WORKLOADS.get(name)?.(testbed);
} finally {
  testbed.close();
}
