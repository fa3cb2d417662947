// A server may refuse a prompt for what a tool has returned, as a content filter does. That result
// stays in the history, and would fail every later turn, so such a turn is tried without it.
import { applyCut, type Cut, unreadResults } from "../../domain/conversation/cut.ts";
import { removableImages } from "../../domain/conversation/images.ts";
import type { UpstreamError } from "../../domain/errors.ts";
import { isAboutAccount } from "../../domain/protocols/refusals/final.ts";
import { isModelOutputError } from "../../domain/protocols/refusals/model_output.ts";
import { wordingOf } from "../../domain/protocols/refusals/wording.ts";
import { NO_USAGE } from "../../domain/responses/usage.ts";
import { adaptation, type Workaround } from "../../domain/workarounds.ts";
import { withContext } from "../round.ts";
import type { Attempt } from "./mod.ts";

export const WITHHELD: Workaround = adaptation(
  "withhold_refused_results",
  "The server refused the tool results of an earlier response, so Sluice sent a note in their place.",
);

/** Not a server's own faults, which may pass by chance just as the results are left out. */
const REFUSING_STATUSES = [400, 403, 422];

/** The attempt without the results that the model has yet to read, if they may be the cause. */
export const withoutRefusedResults = (
  attempt: Attempt,
  error: UpstreamError,
): Attempt | undefined => {
  const { round, round: { job, state: { context } } } = attempt;
  const wording = wordingOf(error, job.route.model);
  const withheld = unreadResults(context).length;
  const mayBeCause = withheld > 0 && REFUSING_STATUSES.includes(error.status) &&
    !isAboutAccount(wording) && !isModelOutputError(error, wording);
  if (!mayBeCause || hasWithheld(attempt)) return undefined;
  const cut: Cut = { _tag: "Cut", withheld, images: removableImages(context).length };
  return {
    ...attempt,
    round: withContext(round, applyCut(context, cut, job.truncatedTexts.saveFullText)),
    cuts: [...attempt.cuts, { _tag: "Shrunk", contents: cut, media: [], usage: NO_USAGE }],
  };
};

export const hasWithheld = ({ cuts }: Attempt): boolean =>
  cuts.some(({ contents }) => contents._tag === "Cut" && contents.withheld !== undefined);
