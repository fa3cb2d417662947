// What it costs to relay a response, compared with the floor and the peer.
import { setTimeout as sleep } from "node:timers/promises";
import { makeSender, type RunningGateway, withGateways } from "./gateway.ts";
import {
  compareWithFloor,
  type Comparison,
  concurrently,
  formatNumber,
  measureCpu,
  median,
  quantile,
  ratio,
  report,
  sequentially,
  warmUp,
} from "./measure.ts";
import { type Testbed, WITH_TOOLS } from "./testbed.ts";

const SHORT = { deltas: 5 };

type Gateways = readonly [
  floor: RunningGateway,
  sluice: RunningGateway,
  ...others: Array<RunningGateway>,
];

interface Workload extends Comparison {
  readonly run: (gateway: RunningGateway) => Promise<unknown>;
}

const WORKLOADS: ReadonlyArray<Workload> = [{
  name: "Short request",
  units: 400,
  target: 4,
  run: ({ send }) => sequentially(400, () => send(SHORT)),
}, {
  name: "Burst, per delta",
  units: 30 * 2000,
  target: 1.5,
  run: ({ send }) => sequentially(30, () => send({ deltas: 2000 })),
}, {
  name: "Paced, per delta",
  units: 64 * 300,
  target: 1.5,
  run: ({ send }) => concurrently(64, () => send({ deltas: 300, every: 10 })),
}];

export const relaying = (testbed: Testbed): Promise<void> =>
  withGateways(testbed.all, async ([floor, sluice, ...others]) => {
    if (!floor || !sluice) return;
    const gateways = [floor, sluice, ...others] as const;
    await warmUp(gateways);
    for (const workload of WORKLOADS) {
      const samples = await measureCpu(gateways.map((one) => [one, () => workload.run(one)]), 1);
      compareWithFloor(workload, gateways, samples);
    }
    await firstToken(gateways, testbed);
    await mcpRound(gateways, testbed);
  });

async function mcpRound([floor, sluice]: Gateways, { mcp }: Testbed) {
  const withCall = () => sluice.send({ ...SHORT, call: { size: 20 } }, { fields: WITH_TOOLS });
  await withCall();
  const cold = mcp.setUps;
  const [base, rounds] = await measureCpu([
    [floor, () => sequentially(200, () => floor.send(SHORT))],
    [sluice, () => sequentially(200, withCall)],
  ], 8);
  const [times, setUps] = [ratio(rounds, base), mcp.setUps - cold];
  report("A response with one MCP round", [
    `${formatNumber(median(rounds ?? []) / 200)} µs`,
    `${formatNumber(times)} of the floor's short requests`,
    `${setUps} handshakes or listings once warm`,
  ], ["20, and none", times <= 20 && setUps === 0]);
}

/** How long a delta takes from the model to the client, with 500 streams of 50 tokens a second. */
export async function delay({ all }: Testbed): Promise<void> {
  const figures: Array<string> = [];
  for (const spec of all) {
    await withGateways([spec], async ([gateway]) => {
      if (!gateway) return;
      await warmUp([gateway]);
      const delays = await delaysOf(gateway);
      const [p50, p99] = [0.5, 0.99].map((share) => formatNumber(quantile(delays, share)));
      figures.push(`${spec.name} ${p50} and ${p99} ms`);
    });
  }
  report("A delta's delay with 500 streams, p50 and p99", figures);
}

/** The streams open over 5 seconds. Deltas count in the 10 seconds after that, when all are open. */
async function delaysOf({ send }: RunningGateway): Promise<ReadonlyArray<number>> {
  const delays: Array<number> = [];
  const from = performance.now() + 6000;
  const onDelta = (text: string) => {
    const now = performance.now();
    for (const [, time] of text.matchAll(/"delta":" @([\d.]+)"/g)) {
      if (Number(time) > from && Number(time) < from + 10_000) delays.push(now - Number(time));
    }
  };
  await Promise.all(Array.from({ length: 500 }, async (_, i) => {
    await sleep(i * 10);
    await send({ deltas: 800, every: 20, timed: true }, { onDelta });
  }));
  return delays;
}

async function firstToken(gateways: Gateways, { modelPort }: Testbed) {
  const senders = [
    makeSender(modelPort, { name: "the model" }).send,
    ...gateways.map(({ send }) => send),
  ];
  const waits = senders.map((): Array<number> => []);
  for (let round = 0; round < 1000; round++) {
    for (const [i, send] of senders.entries()) {
      const startedAt = performance.now();
      let first: number | undefined;
      await send(SHORT, { onDelta: () => first ??= performance.now() });
      waits[i]?.push((first ?? NaN) - startedAt);
    }
  }
  const added = (i: number, share: number) =>
    formatNumber(quantile(waits[i + 1] ?? [], share) - quantile(waits[0] ?? [], share));
  report(
    "Added time to the first token, p50 and p99",
    gateways.map(({ name }, i) => `${name} ${added(i, 0.5)} and ${added(i, 0.99)} ms`),
  );
}
