import { Fragment, type VNode } from "preact";
import type { RoundReport, ShrinkReport } from "../../../../domain/conversation/round_report.ts";
import { formatSize } from "../../../../domain/text.ts";
import { Badge } from "../components.tsx";
import { formatCount, percent, plural } from "../format.ts";
import { Fold } from "../parts/fold.tsx";
import { TextBlock } from "../parts/text_block.tsx";

/** The server's count where it gave one, and otherwise Sluice's estimate. */
const sizeOf = ({ usage, context }: RoundReport) => usage?.input || (context?.size ?? 0);

/** Each round's prompt against the model's window, and what was cut to fit it. */
export function ContextChart({ rounds }: { rounds: ReadonlyArray<RoundReport> }): VNode | null {
  if (!rounds.some(({ context, shrinks }) => context ?? shrinks)) return null;
  const largest = Math.max(...rounds.map(sizeOf));
  const windowKnown = rounds.some(({ context }) => context?.window !== undefined);
  return (
    <section class="stack tight" aria-label="Context">
      <header class="row">
        <h2>Context</h2>
        <span class="hint push">
          {windowKnown
            ? "Tokens, against the window"
            : "Tokens. The window is not known: set contextWindow"}
        </span>
      </header>
      <table class="chart">
        <tbody>
          {rounds.map((round, i) => {
            const [size, window] = [sizeOf(round), round.context?.window];
            return (
              <Fragment key={i}>
                {round.shrinks?.map((shrink, j) => <Shrink key={j} {...shrink} />)}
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
        </tbody>
      </table>
    </section>
  );
}

function Shrink({ how, usage }: ShrinkReport): VNode {
  const summary = how._tag === "Cut" ? how.summary?.text : how.summary;
  const cost = usage.input + usage.output;
  return (
    <tr class="shrink">
      <th scope="row">
        <Badge tone="warn">Compaction</Badge>
      </th>
      <td colSpan={3}>
        {stepsOf(how).join(" ")}
        {summary && (
          <Fold title={`The summary${cost > 0 ? `, which cost ${plural(cost, "token")}` : ""}`}>
            {() => <TextBlock text={summary} />}
          </Fold>
        )}
      </td>
    </tr>
  );
}

const allBut = (kept: number) => kept === 0 ? "" : ` but the newest ${kept}`;

const stepsOf = (how: ShrinkReport["how"]): ReadonlyArray<string> => {
  if (how._tag === "Compaction") return ["The conversation was replaced by a compaction item."];
  const { summary, results, resultSize, images } = how;
  const steps = [
    ...summary?.text ? ["Earlier turns were summarised."] : [],
    ...summary?.lossy ? ["Some earlier turns were dropped."] : [],
    ...results === undefined ? [] : [`Any long tool results${allBut(results)} were cleared.`],
    ...resultSize ? [`Tool results were shortened to ${formatSize(resultSize)}.`] : [],
  ];
  return steps.length > 0 ? steps : [`Earlier images${allBut(images)} were removed.`];
};
