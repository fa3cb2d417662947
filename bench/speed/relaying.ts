// What it costs to relay a response, compared with the floor and the peer.
import { makeSender, type RunningGateway, withGateways } from "./gateway.ts";
import {
  concurrently,
  formatNumber,
  measureCpu,
  median,
  quantile,
  ratio,
  report,
  sequentially,
} from "./measure.ts";
import { type Testbed, WITH_TOOLS } from "./testbed.ts";

const SHORT = { deltas: 5 };
const WARM_UP_REQUESTS = 4000;

type Gateways = readonly [
  floor: RunningGateway,
  sluice: RunningGateway,
  ...others: Array<RunningGateway>,
];

interface Workload {
  readonly name: string;
  /** How many deltas or requests one `run` holds. */
  readonly units: number;
  readonly target: number;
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
    // Warm up first, since a new process spends much of its CPU time in the JIT compiler.
    for (const { send } of gateways) {
      await concurrently(4, () => sequentially(WARM_UP_REQUESTS / 4, () => send(SHORT)));
    }
    for (const workload of WORKLOADS) await compare(gateways, workload);
    await firstToken(gateways, testbed);
    await mcpRound(gateways, testbed);
  });

async function compare(gateways: Gateways, { name, units, target, run }: Workload) {
  const samples = await measureCpu(gateways.map((one) => [one, () => run(one)]), 1);
  const figures = gateways.map((one, i) =>
    `${one.name} ${formatNumber(median(samples[i] ?? []) / units)} µs` +
    (i === 0 ? "" : ` (${formatNumber(ratio(samples[i], samples[0]))} ×)`)
  );
  report(name, figures, [`${target} ×`, ratio(samples[1], samples[0]) <= target]);
}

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

async function firstToken(gateways: Gateways, { modelPort }: Testbed) {
  const senders = [
    makeSender(modelPort, { name: "the model" }),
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
