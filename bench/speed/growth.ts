// Ten times the input must cost about ten times the CPU, and no more.
import { type Asking, type Entrant, using } from "./gateway.ts";
import { alternate, figure, inTurn, median, ratio, report } from "./measure.ts";
import type { Script } from "./servers.ts";
import { type Field, WITH_TOOLS } from "./testbed.ts";

const TARGET = 12;

type Sized = (size: number) => readonly [Script, Asking];

const tenfold = (name: string, entrant: Entrant, size: number, times: number, sized: Sized) =>
  using([entrant], async ([gateway]) => {
    if (!gateway) return;
    const samples = await alternate(
      [sized(size), sized(size * 10)].map((request) => [
        gateway,
        () => inTurn(times, () => gateway.ask(...request)),
      ]),
      2,
    );
    const growth = ratio(samples[1], samples[0]);
    const costs = samples.map((sample) => `${figure(median(sample) / times / 1000)} ms`);
    report(name, [costs.join(" then "), `${figure(growth)} ×`], [`${TARGET} ×`, growth <= TARGET]);
  });

const sending = (fields: object) => [{ deltas: 5 }, { fields }] as const;
const sentence = (i: number) => `This is sentence number ${i}, and it says very little. `;
const times = <A>(length: number, make: (i: number) => A) =>
  Array.from({ length }, (_, i) => make(i));

export async function growth({ sluice, sluiceOnStdio }: Field): Promise<void> {
  await tenfold("A 3 MB and a 30 MB result over stdio", sluiceOnStdio, 3e6, 2, (size) => [
    { deltas: 5, call: { size } },
    { fields: WITH_TOOLS },
  ]);
  await tenfold("500 and 5,000 messages of history", sluice, 500, 10, (size) =>
    sending({
      input: times(
        size,
        (i) => ({ role: i % 2 ? "user" : "assistant", content: sentence(i).repeat(5) }),
      ),
    }));
  const parameters = { type: "object", properties: { path: { type: "string" } } };
  await tenfold("200 and 2,000 tools", sluice, 200, 10, (size) =>
    sending({
      tools: times(
        size,
        (i) => ({ type: "function", name: `f${i}`, description: sentence(i), parameters }),
      ),
    }));
  await tenfold(
    "1 MB and 10 MB of text in one input item",
    sluice,
    1e6,
    4,
    (size) => sending({ input: "".padEnd(size, sentence(0)) }),
  );
  await tenfold(
    "5,000 and 50,000 deltas in one output item",
    sluice,
    5000,
    4,
    (deltas) => [{ deltas }, {}],
  );
}
