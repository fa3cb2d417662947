import { Fragment, type VNode } from "preact";
import type { RoundReport } from "../../../../domain/conversation/round_report.ts";
import { asObject } from "../../../../domain/json.ts";
import type { Inspection } from "../../contract.ts";
import { formatCount, formatDuration, percent } from "../format.ts";
import { nameOfCall } from "../output/calls.ts";

interface Props {
  readonly inspection: Inspection;
  readonly onPick: (itemId: string) => void;
}

/** Each model call and tool call, on one axis of time. */
export function Timeline({ inspection: { rounds, response }, onPick }: Props): VNode | null {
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

  return (
    <section class="stack tight" aria-label="Timeline">
      <header class="row">
        <h2>Timeline</h2>
        <ul class="legend push">
          <li class="preparing" title="Listing tools, and fitting the context">Preparing</li>
          <li class="waiting">Waiting</li>
          <li class="writing">Writing</li>
          <li class="tool">Tool</li>
        </ul>
      </header>
      <table class="chart">
        <tbody>
          {rounds.map((round, i) => {
            const { startedAt, modelDoneAt = round.endedAt, firstOutputAt = modelDoneAt } = round;
            return (
              <Fragment key={i}>
                <tr>
                  <th scope="row">Round {i + 1}</th>
                  <td class="track">
                    {startedAt > round.preparingAt &&
                      bar("preparing", round.preparingAt, startedAt)}
                    {round.context && bar("waiting", startedAt, firstOutputAt)}
                    {round.context && round.firstOutputAt &&
                      bar("writing", firstOutputAt, modelDoneAt)}
                  </td>
                  <td>{formatDuration(modelDoneAt - round.preparingAt)}</td>
                  <td class="hint">{tokensOf(round)}</td>
                </tr>
                {round.calls.map(({ id, startedAt, endedAt }) => {
                  const item = response.output.find((one) => one.id === id);
                  const failed = asObject(item).status !== "completed";
                  return (
                    <tr key={id}>
                      <th scope="row">
                        <button type="button" class="link clip" onClick={() => onPick(id)}>
                          {item ? nameOfCall(item) : id}
                        </button>
                      </th>
                      <td class="track">{bar(failed ? "bad" : "tool", startedAt, endedAt)}</td>
                      <td>{formatDuration(endedAt - startedAt)}</td>
                      <td class="hint">{failed && "Did not succeed"}</td>
                    </tr>
                  );
                })}
              </Fragment>
            );
          })}
        </tbody>
      </table>
    </section>
  );
}

const tokensOf = ({ context, usage }: RoundReport): string => {
  if (context === undefined) return "No model call";
  if (usage === undefined) return "Tokens not reported";
  const within = (count: number, kind: string) =>
    count > 0 ? ` (${formatCount(count)} ${kind})` : "";
  return `${formatCount(usage.input)} in${within(usage.cached, "cached")}, ` +
    `${formatCount(usage.output)} out${within(usage.reasoning, "reasoning")}`;
};
