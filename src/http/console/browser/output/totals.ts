import type { Inspection } from "../../contract.ts";
import { formatCount, formatDuration, plural } from "../format.ts";

/** A response's time, rounds and tokens, as far as they are known. */
export const totalsOf = ({ response: { usage }, rounds }: Inspection): ReadonlyArray<string> => {
  const [first, last] = [rounds[0], rounds.at(-1)];
  const cuts = rounds.flatMap(({ shrinks = [] }) => shrinks).length;
  return [
    ...first && last
      ? [formatDuration(last.endedAt - first.preparingAt), plural(rounds.length, "round")]
      : [],
    ...usage?.total_tokens
      ? [`${formatCount(usage.input_tokens)} tokens in, ${formatCount(usage.output_tokens)} out`]
      : [],
    ...cuts > 0 ? [plural(cuts, "compaction")] : [],
  ];
};
