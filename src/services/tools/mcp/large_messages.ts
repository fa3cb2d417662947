// A large message takes several passes to read. It is decoded as it arrives, and other streams run
// between the pass that joins it and the one that parses it.
import { StringDecoder } from "node:string_decoder";
import { Effect } from "effect";
import { yieldIfLarge } from "../../fibers.ts";

/** Only a large message is worth the promises that a pause costs. */
export const isLarge = ({ length }: string): boolean => length > 2 ** 20;

export const pauseFor = ({ length }: string): Promise<void> =>
  Effect.runPromise(yieldIfLarge(length));

/** Decodes UTF-8 as `TextDecoder` does, which takes several times as long over a stream. */
export const makeDecoder = (): (bytes: Uint8Array) => string => {
  const decoder = new StringDecoder();
  let isAtStart = true;
  return (bytes) => {
    const text = decoder.write(bytes);
    if (!isAtStart || text === "") return text;
    isAtStart = false;
    return text.replace(/^\uFEFF/, "");
  };
};
