// Ten times the input must cost about ten times the CPU, and no more.
import { type GatewaySpec, type SendOptions, withGateways } from "./gateway.ts";
import { formatNumber, measureCpu, median, ratio, report, sequentially } from "./measure.ts";
import type { Script } from "./model.ts";
import { type Testbed, WITH_TOOLS } from "./testbed.ts";

const TARGET = 12;

type RequestOfSize = (size: number) => readonly [Script, SendOptions];

const measureGrowth = (
  name: string,
  spec: GatewaySpec,
  size: number,
  times: number,
  requestOfSize: RequestOfSize,
) =>
  withGateways([spec], async ([gateway]) => {
    if (!gateway) return;
    const samples = await measureCpu(
      [requestOfSize(size), requestOfSize(size * 10)].map((request) => [
        gateway,
        () => sequentially(times, () => gateway.send(...request)),
      ]),
      2,
    );
    const growth = ratio(samples[1], samples[0]);
    const costs = samples.map((sample) => `${formatNumber(median(sample) / times / 1000)} ms`);
    report(name, [costs.join(" then "), `${formatNumber(growth)} ×`], [
      `${TARGET} ×`,
      growth <= TARGET,
    ]);
  });

const requestWith = (fields: object) => [{ deltas: 5 }, { fields }] as const;
const sentence = (i: number) => `This is sentence number ${i}, and it says very little. `;
const times = <A>(length: number, make: (i: number) => A) =>
  Array.from({ length }, (_, i) => make(i));

export async function growth({ sluice, sluiceOnStdio }: Testbed): Promise<void> {
  await measureGrowth("A 3 MB and a 30 MB result over stdio", sluiceOnStdio, 3e6, 2, (size) => [
    { deltas: 5, call: { size } },
    { fields: WITH_TOOLS },
  ]);
  await measureGrowth("500 and 5,000 messages of history", sluice, 500, 10, (size) =>
    requestWith({
      input: times(
        size,
        (i) => ({ role: i % 2 ? "user" : "assistant", content: sentence(i).repeat(5) }),
      ),
    }));
  const parameters = { type: "object", properties: { path: { type: "string" } } };
  await measureGrowth("200 and 2,000 tools", sluice, 200, 10, (size) =>
    requestWith({
      tools: times(
        size,
        (i) => ({ type: "function", name: `f${i}`, description: sentence(i), parameters }),
      ),
    }));
  await measureGrowth(
    "1 MB and 10 MB of text in one input item",
    sluice,
    1e6,
    4,
    (size) => requestWith({ input: "".padEnd(size, sentence(0)) }),
  );
  await measureGrowth(
    "5,000 and 50,000 deltas in one output item",
    sluice,
    5000,
    4,
    (deltas) => [{ deltas }, {}],
  );
}
