// Times the repair of a model's text alone, with no I/O. See docs/performance.md.
import type { ModelItem } from "../src/domain/conversation/context.ts";
import type { ModelEvent } from "../src/domain/protocols/events.ts";
import { makeTextRepair } from "../src/domain/repair/text/mod.ts";
import { formatNumber, median, report } from "./speed/measure.ts";

const TOKEN_LENGTH = 4;
const SMALL = 100_000;
const MESSAGE: ModelItem = { _tag: "Message", role: "assistant", parts: [] };

const offered = ["tides", "write_file"].map((name) => ({ definition: { name } }));

const eventsOf = (text: string, size: number): Array<ModelEvent> => [
  { _tag: "Open", index: 0, item: MESSAGE },
  ...Array.from({ length: Math.ceil(text.length / size) }, (_, i): ModelEvent => ({
    _tag: "Delta",
    index: 0,
    channel: "text",
    part: 0,
    text: text.slice(i * size, (i + 1) * size),
  })),
  { _tag: "Close", index: 0, item: MESSAGE, complete: true },
  { _tag: "End", outcome: { _tag: "Completed" } },
];

/** The median CPU microseconds that one round takes. */
const time = (events: Array<ModelEvent>, rounds: number, repeats = 1): number =>
  median(Array.from({ length: rounds }, () => {
    const start = process.cpuUsage();
    for (let done = 0; done < repeats; done++) {
      makeTextRepair({ route: { upstream: "u" }, offered, onRepair: () => undefined })(events);
    }
    const { user, system } = process.cpuUsage(start);
    return (user + system) / repeats;
  }));

const fill = (unit: string, length: number) => unit.repeat(Math.ceil(length / unit.length));

const PROSE = "The tide at Leith is low at six, and high again a little after noon.\n";
const CODE = 'if (tides[0] < depth) { return <Chart port="Leith" />; }\n';

for (const [name, unit] of Object.entries({ Prose: PROSE, Code: CODE })) {
  const events = eventsOf(fill(unit, 2000 * TOKEN_LENGTH), TOKEN_LENGTH);
  report(name, [`${formatNumber(time(events, 21, 20) / events.length)} µs for each delta`]);
}
report("An answer of 5 deltas", [
  `${formatNumber(time(eventsOf(PROSE.slice(0, 20), TOKEN_LENGTH), 21, 500))} µs`,
]);

/** A start, and what is repeated after it. Each is text that has to be held or read closely. */
const AWKWARD: Record<string, readonly [string, string]> = {
  "A long value": ["<tool_call><function=write_file><parameter=text>", CODE],
  "A long string": ['<tool_call>{"name":"write_file","arguments":{"text":"', 'a\\"'],
  "Many calls": ["", '<tool_call>{"name":"tides","arguments":{}}</tool_call>\n'],
  "Markers with no call": ["", "<tool_call>a b\n"],
  "Calls with no end": ["", "<function=tides><parameter=a>"],
  "Empty blocks": ["", "<think></think>"],
  "Stripped headers": ["", "assistantanalysisX"],
  "White space": ["", " \n"],
  "Backticks": ["", "`"],
};

for (const [name, [start, unit]] of Object.entries(AWKWARD)) {
  const figures = [TOKEN_LENGTH, SMALL * 20].map((size) => {
    const [small = NaN, large = NaN] = [SMALL, SMALL * 10].map((length) =>
      time(eventsOf(`${start}${fill(unit, length)}<tool_call>`, size), 3)
    );
    return `${size === TOKEN_LENGTH ? "streamed" : "whole"}: 1 MB in ${
      formatNumber(large / 1000)
    } ms, ${formatNumber(large / small)} × the time of 100 KB`;
  });
  report(name, figures);
}
