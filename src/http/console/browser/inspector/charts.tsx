// The charts of a response's rounds: time, and use of the context window.
import { Fragment, type RenderableProps, type VNode } from "preact";
import type {
  PromptChanges,
  RoundReport,
  ShrinkReport,
} from "../../../../domain/conversation/round_report.ts";
import { asObject } from "../../../../domain/json.ts";
import { formatSize } from "../../../../domain/text.ts";
import type { Inspection } from "../../contract/responses.ts";
import { Badge, Collapsible, Name, TextBlock } from "../components.tsx";
import { formatCount, formatDuration, percent, plural } from "../format.ts";
import { nameOfCall } from "../output/tool_call.tsx";
import { hasFailedIn } from "./model_calls.tsx";

function Chart({ title, legend, children }: RenderableProps<{ title: string; legend: VNode }>) {
  return (
    <section class="stack tight" aria-label={title}>
      <header class="row">
        <h2>{title}</h2>
        {legend}
      </header>
      <table class="chart">
        <tbody>{children}</tbody>
      </table>
    </section>
  );
}

interface TimelineProps {
  readonly inspection: Inspection;
  readonly onPick: (itemId: string) => void;
}

/** Each model call and tool call, on one axis of time. */
export function Timeline({ inspection, onPick }: TimelineProps): VNode | null {
  const { rounds, response } = inspection;
  const [first, last] = [rounds[0], rounds.at(-1)];
  if (!first || !last) return null;
  const whole = last.endedAt - first.preparingAt;
  const bar = (kind: string, from: number, to: number) => (
    <span
      class={`bar ${kind}`}
      title={formatDuration(to - from)}
      style={{ left: percent(from - first.preparingAt, whole), width: percent(to - from, whole) }}
    />
  );

  const roundRow = (round: RoundReport, i: number) => {
    const { preparingAt, startedAt, modelDoneAt = round.endedAt, firstOutputAt = modelDoneAt } =
      round;
    return (
      <tr>
        <th scope="row">
          Round {i + 1} {hasFailedIn(inspection, i) && <Badge tone="bad">Failed</Badge>}
        </th>
        <td class="track">
          {startedAt > preparingAt && bar("preparing", preparingAt, startedAt)}
          {round.context && bar("waiting", startedAt, firstOutputAt)}
          {round.context && round.firstOutputAt && bar("writing", firstOutputAt, modelDoneAt)}
        </td>
        <td>{formatDuration(modelDoneAt - preparingAt)}</td>
        <td class="hint">{describeTokens(round)}</td>
      </tr>
    );
  };
  const callRow = ({ id, startedAt, endedAt, isReplayed }: RoundReport["calls"][number]) => {
    const item = response.output.find((one) => one.id === id);
    const failed = asObject(item).status !== "completed";
    return (
      <tr key={id} class="tool-call">
        <th scope="row">
          <button type="button" class="link" onClick={() => onPick(id)}>
            <Name text={item ? nameOfCall(item) : id} />
          </button>
        </th>
        <td class="track">{bar(failed ? "bad" : "tool", startedAt, endedAt)}</td>
        <td>{formatDuration(endedAt - startedAt)}</td>
        <td class="hint">{isReplayed ? "Not run again" : failed && "Did not succeed"}</td>
      </tr>
    );
  };
  const legend = (
    <ul class="legend push">
      <li class="preparing" title="Listing tools, and fitting the context">Preparing</li>
      <li class="waiting">Waiting</li>
      <li class="writing">Writing</li>
      <li class="tool">Tool</li>
    </ul>
  );
  return (
    <Chart title="Timeline" legend={legend}>
      {rounds.map((round, i) => [roundRow(round, i), round.calls.map(callRow)])}
    </Chart>
  );
}

const describeTokens = ({ context, usage, requests }: RoundReport): string => {
  if (context === undefined) return "No model call";
  if (requests?.at(-1)?.error !== undefined) return "No answer";
  if (usage === undefined) return "Tokens not reported";
  const within = (count: number, kind: string) =>
    count > 0 ? ` (${formatCount(count)} ${kind})` : "";
  return `${formatCount(usage.input)} in${within(usage.cached, "cached")}, ` +
    `${formatCount(usage.output)} out${within(usage.reasoning, "reasoning")}`;
};

/** The server's count where it gave one, and otherwise Sluice's estimate. */
const promptSizeOf = ({ usage, context }: RoundReport) => usage?.input || (context?.size ?? 0);

/** Each round's prompt against the model's window, and what was cut to fit it. */
export function ContextChart({ rounds }: { rounds: ReadonlyArray<RoundReport> }): VNode | null {
  if (!rounds.some(({ context, shrinks }) => context ?? shrinks)) return null;
  const largest = Math.max(...rounds.map(promptSizeOf));
  const scale = rounds.some(({ context }) => context?.window !== undefined)
    ? "Tokens, against the window"
    : "Tokens. The window is not known: set contextWindow";
  return (
    <Chart title="Context" legend={<span class="hint push">{scale}</span>}>
      {rounds.map((round, i) => {
        const [size, window] = [promptSizeOf(round), round.context?.window];
        return (
          <Fragment key={i}>
            {round.shrinks?.map((shrink, j) => <Shrink key={j} {...shrink} />)}
            {round.prompt?.changes && <Changes {...round.prompt.changes} />}
            {round.context && (
              <tr>
                <th scope="row">Round {i + 1}</th>
                <td class={window === undefined ? "track" : "track window"}>
                  <span
                    class={window === undefined ? "bar waiting" : "bar writing"}
                    style={{ width: percent(size, window ?? largest) }}
                  />
                </td>
                <td>{round.usage?.input ? "" : "≈ "}{formatCount(size)}</td>
                <td class="hint">
                  {window && `${Math.round(size / window * 100)}% of ${formatCount(window)}`}
                </td>
              </tr>
            )}
          </Fragment>
        );
      })}
    </Chart>
  );
}

function Shrink({ how, effect, usage }: ShrinkReport): VNode {
  const summary = how._tag === "Cut" ? how.summary?.text : how.summary;
  const cost = usage.input + usage.output;
  const title = `The summary${cost > 0 ? `, which cost ${plural(cost, "token")}` : ""}`;
  return (
    <tr class="shrink">
      <th scope="row">
        <Badge tone="warn">{isCompaction(how) ? "Compaction" : "Cut"}</Badge>
      </th>
      <td colSpan={3}>
        {describeShrink(how, effect).join(" ")}
        {summary && <Collapsible title={title}>{() => <TextBlock text={summary} />}</Collapsible>}
      </td>
    </tr>
  );
}

/** What the next round's prompt lacks of the input, whenever and for whatever reason it was lost. */
function Changes({ summary, notes, unlisted }: PromptChanges): VNode | null {
  if (summary === "" && notes.length === 0) return null;
  return (
    <tr class="shrink">
      <th scope="row">
        <Badge tone="warn">Input changed</Badge>
      </th>
      <td colSpan={3}>
        {summary !== "" && (
          <Collapsible title="A summary from an earlier turn stands for the first turns">
            {() => <TextBlock text={summary} />}
          </Collapsible>
        )}
        <ul>
          {unlisted > 0 && <li class="hint">{plural(unlisted, "older change")}, and:</li>}
          {notes.map(({ text, tool, file, count }, i) => (
            <li key={i}>
              {(file ?? tool) !== undefined && (
                <>
                  <Name text={file ?? tool ?? ""} />:{" "}
                </>
              )}
              {text}
              {count > 1 && ` (${count} times)`}
            </li>
          ))}
        </ul>
      </td>
    </tr>
  );
}

const isCompaction = (how: ShrinkReport["how"]) =>
  how._tag === "Compaction" || how.summary !== undefined;

/** Without its `effect`, only a cut's limits are known, and not whether anything reached them. */
const describeShrink = (
  how: ShrinkReport["how"],
  effect: ShrinkReport["effect"],
): ReadonlyArray<string> => {
  if (how._tag === "Compaction") return ["The conversation was replaced by a compaction item."];
  const { summary, resultSize = 0, withheld } = how;
  const were = (count = 0, noun: string, change: string) =>
    count > 0 ? [`${plural(count, noun)} ${count === 1 ? "was" : "were"} ${change}.`] : [];
  const steps = [
    ...effect?.documents ? ["Documents were shortened."] : [],
    ...summary?.text ? ["Earlier turns were summarised."] : [],
    ...summary?.lossy ? ["Some earlier turns were dropped."] : [],
    ...were(effect?.cleared, "tool result", "cleared"),
    ...were(effect?.shortened, "tool result", `shortened to ${formatSize(resultSize)}`),
    ...were(withheld, "tool result", "left out, because the server refused the request"),
    ...were(effect?.images, "image", "removed"),
  ];
  return steps.length > 0 ? steps : ["The conversation was cut to fit."];
};
