// The workloads that measure memory and start-up time.
import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { type RunningGateway, withGateways } from "./gateway.ts";
import { formatNumber, median, report } from "./measure.ts";
import type { Testbed } from "./testbed.ts";

const STREAMS = 500;
const MiB = 2 ** 20;

/** Resident MiB at the end of each of `periods`, with 500 streams that each get a delta a second. */
async function sampleMemory({ send, usage }: RunningGateway, periods: number, seconds: number) {
  const abort = new AbortController();
  setMaxListeners(0, abort.signal);
  const script = { deltas: 1000, every: 1000 };
  const streams = Array.from({ length: STREAMS }, () => send(script, { signal: abort.signal }));
  const broken = Promise.race(streams).then(() =>
    Promise.reject(new Error("A stream ended early."))
  );
  const sizes: Array<number> = [];
  while (sizes.length < periods) {
    await Promise.race([sleep(seconds * 1000), broken]);
    sizes.push((await usage()).rss / MiB);
  }
  abort.abort();
  await Promise.allSettled(streams);
  return sizes;
}

export async function memory({ all }: Testbed): Promise<void> {
  const sizes: Array<number> = [];
  for (const spec of all) {
    const [samples = []] = await withGateways(
      [spec],
      (one) => Promise.all(one.map((gateway) => sampleMemory(gateway, 5, 4))),
    );
    sizes.push(median(samples));
  }
  const [floor = NaN, sluice = NaN] = sizes;
  report(
    "Memory with 500 open streams",
    all.map(({ name }, i) =>
      `${name} ${formatNumber(sizes[i] ?? NaN)} MiB (${formatNumber((sizes[i] ?? NaN) / floor)} ×)`
    ),
    ["2 ×", sluice <= 2 * floor],
  );
}

export const soak = ({ sluice }: Testbed): Promise<void> =>
  withGateways([sluice], async ([gateway]) => {
    const sizes = gateway ? await sampleMemory(gateway, 10, 60) : [];
    const isFlat = median(sizes.slice(-3)) <= 1.1 * median(sizes.slice(0, 3));
    report("MiB at each of 10 minutes", [sizes.map(formatNumber).join(" ")], [
      "under 10% more",
      isFlat,
    ]);
  });

export async function startUp({ all }: Testbed): Promise<void> {
  const times = all.map((): Array<number> => []);
  for (let round = 0; round < 5; round++) {
    await withGateways(
      all,
      (started) => Promise.resolve(started.map(({ startUp }, i) => times[i]?.push(startUp))),
    );
  }
  report(
    "Until the port is open",
    all.map(({ name }, i) => `${name} ${formatNumber(median(times[i] ?? []))} ms`),
    ["1 s", median(times[1] ?? []) < 1000],
  );
}
