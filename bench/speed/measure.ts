// Sampling, statistics and the format of the results.
import type { RunningGateway } from "./gateway.ts";

const ROUNDS = 5;

export const quantile = (values: ReadonlyArray<number>, share: number): number =>
  values.toSorted((a, b) =>
    a - b
  )[Math.min(Math.floor(values.length * share), values.length - 1)] ?? NaN;

export const median = (values: ReadonlyArray<number>): number => quantile(values, 0.5);

export const sequentially = async (count: number, work: () => Promise<unknown>): Promise<void> => {
  for (let done = 0; done < count; done++) await work();
};

export const concurrently = (count: number, work: () => Promise<unknown>): Promise<unknown> =>
  Promise.all(Array.from({ length: count }, work));

const WARM_UP_REQUESTS = 4000;

/** A new process spends much of its CPU time in the JIT compiler. */
export async function warmUp(gateways: ReadonlyArray<RunningGateway>): Promise<void> {
  for (const { send } of gateways) {
    await concurrently(4, () => sequentially(WARM_UP_REQUESTS / 4, () => send({ deltas: 5 })));
  }
}

type Work = () => Promise<unknown>;

/** One thing to time: a process, what it is made to do, and what it does untimed before that. */
export type Trial = readonly [gateway: RunningGateway, work: Work, setUp?: Work];

/**
 * The CPU microseconds of each trial, round by round. The trials take turns, so that noise on
 * the machine affects all of them alike.
 */
export async function measureCpu(
  trials: ReadonlyArray<Trial>,
  warmUps: number,
): Promise<ReadonlyArray<ReadonlyArray<number>>> {
  const samples = trials.map((): Array<number> => []);
  for (let round = -warmUps; round < ROUNDS; round++) {
    for (const [i, [gateway, work, setUp]] of trials.entries()) {
      await setUp?.();
      const before = await gateway.usage();
      await work();
      const after = await gateway.usage();
      if (round >= 0) samples[i]?.push(after.cpu - before.cpu);
    }
  }
  return samples;
}

/** Takes the ratio in each round, and returns the median. */
export const ratio = (
  samples: ReadonlyArray<number> = [],
  base: ReadonlyArray<number> = [],
): number => median(samples.map((sample, round) => sample / (base[round] ?? NaN)));

/** The p99 of the gaps between deltas, in 8 streams that get one every 10 ms. */
export async function gapsDuring(
  { send }: RunningGateway,
  work: () => Promise<unknown>,
): Promise<number> {
  const gaps: Array<number> = [];
  let isOver = false;
  const isRunning = () => !isOver;
  const streams = concurrently(8, async () => {
    while (isRunning()) {
      let last: number | undefined;
      const onDelta = () => {
        const now = performance.now();
        if (last !== undefined) gaps.push(now - last);
        last = now;
      };
      await send({ deltas: 200, every: 10 }, { onDelta });
    }
  });
  await work();
  isOver = true;
  await streams;
  return quantile(gaps, 0.99);
}

export const formatNumber = (value: number): string => String(Number(value.toPrecision(3)));

export function report(
  workload: string,
  figures: ReadonlyArray<string>,
  target?: [string, boolean],
): void {
  const outcome = target ? ` | target ${target[0]}: ${target[1] ? "met" : "MISSED"}` : "";
  console.log(`${workload} | ${figures.join(" | ")}${outcome}`);
}

export interface Comparison {
  readonly name: string;
  /** How many deltas, requests or turns one sample holds. */
  readonly units: number;
  /** The most that the second gateway may cost, as a multiple of the first. */
  readonly target?: number;
}

/** Reports the CPU time of each gateway, and its ratio to that of the first. */
export function compareWithFloor(
  { name, units, target }: Comparison,
  gateways: ReadonlyArray<RunningGateway>,
  samples: ReadonlyArray<ReadonlyArray<number>>,
): void {
  const figures = gateways.map((one, i) =>
    `${one.name} ${formatNumber(median(samples[i] ?? []) / units)} µs` +
    (i === 0 ? "" : ` (${formatNumber(ratio(samples[i], samples[0]))} ×)`)
  );
  if (target === undefined) report(name, figures);
  else report(name, figures, [`${target} ×`, ratio(samples[1], samples[0]) <= target]);
}
