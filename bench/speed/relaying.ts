// What it costs to pass a response on, beside the floor and the peer.
import { asker, type Contender, using } from "./gateway.ts";
import { alternate, atOnce, figure, inTurn, median, quantile, ratio, report } from "./measure.ts";
import { type Field, WITH_TOOLS } from "./testbed.ts";

const SHORT = { deltas: 5 };
const WARM_UP_REQUESTS = 4000;

type Contenders = readonly [floor: Contender, sluice: Contender, ...others: Array<Contender>];

interface Workload {
  readonly name: string;
  /** How many deltas or requests one `run` holds. */
  readonly units: number;
  readonly target: number;
  readonly run: (contender: Contender) => Promise<unknown>;
}

const WORKLOADS: ReadonlyArray<Workload> = [{
  name: "Short request",
  units: 400,
  target: 4,
  run: ({ ask }) => inTurn(400, () => ask(SHORT)),
}, {
  name: "Burst, per delta",
  units: 30 * 2000,
  target: 1.5,
  run: ({ ask }) => inTurn(30, () => ask({ deltas: 2000 })),
}, {
  name: "Paced, per delta",
  units: 64 * 300,
  target: 1.5,
  run: ({ ask }) => atOnce(64, () => ask({ deltas: 300, every: 10 })),
}];

export const relaying = (field: Field): Promise<void> =>
  using(field.all, async ([floor, sluice, ...others]) => {
    if (!floor || !sluice) return;
    const contenders = [floor, sluice, ...others] as const;
    // Until then, much of a process's CPU time is its compiler's.
    for (const { ask } of contenders) {
      await atOnce(4, () => inTurn(WARM_UP_REQUESTS / 4, () => ask(SHORT)));
    }
    for (const workload of WORKLOADS) await compare(contenders, workload);
    await firstToken(contenders, field);
    await mcpRound(contenders, field);
  });

async function compare(contenders: Contenders, { name, units, target, run }: Workload) {
  const samples = await alternate(contenders.map((one) => [one, () => run(one)]), 1);
  const figures = contenders.map((one, i) =>
    `${one.name} ${figure(median(samples[i] ?? []) / units)} µs` +
    (i === 0 ? "" : ` (${figure(ratio(samples[i], samples[0]))} ×)`)
  );
  report(name, figures, [`${target} ×`, ratio(samples[1], samples[0]) <= target]);
}

async function mcpRound([floor, sluice]: Contenders, { mcp }: Field) {
  const withCall = () => sluice.ask({ ...SHORT, call: { size: 20 } }, { fields: WITH_TOOLS });
  await withCall();
  const cold = mcp.setUps;
  const [base, rounds] = await alternate([
    [floor, () => inTurn(200, () => floor.ask(SHORT))],
    [sluice, () => inTurn(200, withCall)],
  ], 8);
  const [times, setUps] = [ratio(rounds, base), mcp.setUps - cold];
  report("A response with one MCP round", [
    `${figure(median(rounds ?? []) / 200)} µs`,
    `${figure(times)} of the floor's short requests`,
    `${setUps} handshakes or listings once warm`,
  ], ["20, and none", times <= 20 && setUps === 0]);
}

async function firstToken(contenders: Contenders, { modelPort }: Field) {
  const askers = [asker(modelPort, { name: "the model" }), ...contenders.map(({ ask }) => ask)];
  const waits = askers.map((): Array<number> => []);
  for (let round = 0; round < 1000; round++) {
    for (const [i, ask] of askers.entries()) {
      const began = performance.now();
      let first: number | undefined;
      await ask(SHORT, { onDelta: () => first ??= performance.now() });
      waits[i]?.push((first ?? NaN) - began);
    }
  }
  const added = (i: number, share: number) =>
    figure(quantile(waits[i + 1] ?? [], share) - quantile(waits[0] ?? [], share));
  report(
    "Added time to the first token, p50 and p99",
    contenders.map(({ name }, i) => `${name} ${added(i, 0.5)} and ${added(i, 0.99)} ms`),
  );
}
