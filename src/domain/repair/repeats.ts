// Notices a model that goes round in circles: it makes the same calls and gets the same results.
import { HashSet } from "effect";
import { type Call, note } from "../conversation/context.ts";
import { digest } from "../ids.ts";
import { resultText, type SpooledResult } from "../tools/spooled_result.ts";
import { repair } from "../workarounds.ts";

/** A model that repeats one call is told when it has made it three times. */
const TELL_AFTER = 2;
/** It must answer when it has made it seven times. */
const STOP_AFTER = 6;

export const REPEATED_CALLS = repair(
  "repeated_calls",
  "It kept making the same calls for the same results. It is told so, and then has to answer.",
);

export const REPEAT_NOTE = note(
  "You have already made this call, and the result has not changed. Use the result, try " +
    "something else, or give your answer.",
);

export interface Repeats {
  /** A digest of each call of the response so far, together with its result. */
  readonly seen: HashSet.HashSet<string>;
  /** How many rounds in a row have brought no new call and no new result. */
  readonly rounds: number;
}

export const NO_REPEATS: Repeats = { seen: HashSet.empty(), rounds: 0 };

/** Hashing all of a huge text would hold up other streams, and the model sees only its ends. */
const END_LENGTH = 2 ** 20;

/** It leaves out the ids of the result's media, which are new each time. */
export const digestOfCall = (call: Call, result: SpooledResult): string => {
  const media = result.blocks.flatMap((block) =>
    block._tag === "Media"
      ? [block.ref.size, block.fit?._tag === "Fitted" && block.fit.images.map((it) => it.base64)]
      : []
  );
  const text = resultText(result);
  const read = text.length > 2 * END_LENGTH
    ? [text.length, text.slice(0, END_LENGTH), text.slice(-END_LENGTH)]
    : text;
  return digest(JSON.stringify([call.name, call.arguments, result.failure, read, media]));
};

/** Counts by what is new, which catches a cycle of calls and spares polling that moves on. */
export const countRepeats = ({ seen, rounds }: Repeats, digests: ReadonlyArray<string>): Repeats =>
  digests.every((one) => HashSet.has(seen, one))
    ? { seen, rounds: rounds + 1 }
    : { seen: digests.reduce((all, one) => HashSet.add(all, one), seen), rounds: 0 };

export const isRepeating = ({ rounds }: Repeats): boolean => rounds >= TELL_AFTER;

export const isStuck = ({ rounds }: Repeats): boolean => rounds >= STOP_AFTER;
