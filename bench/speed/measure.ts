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

/** One thing to time: a process, and what it is made to do. */
export type Trial = readonly [RunningGateway, () => Promise<unknown>];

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
    for (const [i, [gateway, work]] of trials.entries()) {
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
