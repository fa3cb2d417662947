// Measures how well conversations stay on their replicas, beside round robin. It runs the loads and
// the clients that are named as arguments, or all. See docs/performance.md.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Array, Number } from "effect";
import { type GatewaySpec, withGateways } from "../speed/gateway.ts";
import { report } from "../speed/measure.ts";
import { type Client, CLIENTS, CONVERSATIONS, converse, TURNS } from "./conversations.ts";
import { type Call, type Fleet, startFleet } from "./fleet.ts";

const CLI = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));

interface Load {
  /** The turns that are open at once. */
  readonly concurrency: number;
  /** How long each replica takes, against the fastest. */
  readonly slownesses: ReadonlyArray<number>;
  readonly hasTarget: boolean;
}

const UNEQUAL = [1, 1.1, 1.25, 1.5];

const LOADS: Readonly<Record<string, Load>> = {
  low: { concurrency: 8, slownesses: UNEQUAL, hasTarget: true },
  medium: { concurrency: 32, slownesses: UNEQUAL, hasTarget: true },
  high: { concurrency: 128, slownesses: UNEQUAL, hasTarget: true },
  // Here turns are meant to leave a replica.
  overloaded: { concurrency: 128, slownesses: [1, 1.1, 1.25, 6], hasTarget: false },
};

/** The replicas take real time at this concurrency. Below it they are sped up, to end as soon. */
const REAL_TIME_AT = 128;

/** Runs `work` with the ports of two gateways that share a store. */
async function withTwoGateways(
  url: string | ReadonlyArray<string>,
  work: (ports: ReadonlyArray<number>) => Promise<void>,
): Promise<void> {
  const folder = mkdtempSync(join(tmpdir(), "sluice-bench-"));
  const path = join(folder, "sluice.json");
  const store = `sqlite:${join(folder, "sluice.db")}`;
  writeFileSync(path, JSON.stringify({ upstreams: { fleet: { url } }, store }));
  const spec: GatewaySpec = {
    name: "Sluice",
    command: (port) => [CLI, "serve", "--config", path, "--port", `${port}`],
  };
  await withGateways([spec, spec], (gateways) => work(gateways.map(({ port }) => port)))
    .finally(() => rmSync(folder, { recursive: true, force: true }));
}

function figuresOf(calls: ReadonlyArray<Call>, replicas: number) {
  if (calls.length !== CONVERSATIONS * TURNS) throw new Error(`There were ${calls.length} calls.`);
  const groupsBy = (key: keyof Call) =>
    Object.values(Array.groupBy(calls, (call) => String(call[key])));
  const stayed = groupsBy("conversation")
    .flatMap((turns) => turns.slice(1).map(({ replica }, i) => replica === turns[i]?.replica));
  const total = (key: keyof Call) => Number.sumAll(calls.map((call) => call[key]));
  return {
    returned: stayed.filter(Boolean).length / stayed.length,
    busiest: Math.max(...groupsBy("replica").map(({ length }) => length)) * replicas / calls.length,
    cached: total("cachedTokens") / total("tokens"),
    open: total("open") / calls.length,
  };
}

const names = process.argv.slice(2);
const known = [...Object.keys(LOADS), ...Object.keys(CLIENTS)];
const unknown = names.find((name) => !known.includes(name));
if (unknown) throw new Error(`There is no '${unknown}'. Choose from: ${known.join(" ")}`);

function chosenOf<A>(table: Readonly<Record<string, A>>): ReadonlyArray<[string, A]> {
  const named = Object.entries(table).filter(([name]) => names.includes(name));
  return named.length > 0 ? named : Object.entries(table);
}

const percent = (share: number) => `${(share * 100).toFixed(1)}%`;

async function measure(
  { concurrency, slownesses }: Load,
  makeClient: () => Client,
  urlOf: (fleet: Fleet) => string | ReadonlyArray<string>,
) {
  const fleet = await startFleet(slownesses.map((one) => one * concurrency / REAL_TIME_AT));
  await withTwoGateways(urlOf(fleet), (ports) => converse(makeClient, ports, concurrency))
    .finally(fleet.close);
  const { returned, busiest, cached, open } = figuresOf(fleet.calls, slownesses.length);
  const figures = [
    `${percent(returned)} returned`,
    `busiest ${busiest.toFixed(2)}× its share`,
    `${percent(cached)} cached`,
    `${open.toFixed(1)} calls open on a replica`,
  ];
  return { figures, isMet: returned >= 0.95 && busiest <= 1.5 };
}

for (const [name, load] of chosenOf(LOADS)) {
  for (const [client, makeClient] of chosenOf(CLIENTS)) {
    const { figures, isMet } = await measure(load, makeClient, ({ urls }) => urls);
    report(`${name}, ${client}`, figures, load.hasTarget ? ["95% and 1.5×", isMet] : undefined);
  }
  // A balancer sees the same calls whichever API the client speaks, so one client stands for all.
  const { figures } = await measure(load, CLIENTS.chat, ({ roundRobinUrl }) => roundRobinUrl);
  report(`${name}, round robin`, figures);
}
