// Works through large bytes and texts a slice at a time, so that other streams can run in between.
import { createHash } from "node:crypto";

/** Synchronous work that yields after about every `SLICE` bytes, so that its caller can pause. */
export type Sliced<A> = Generator<void, A, void>;

/** How many bytes to work through between turns of the event loop. */
export const SLICE = 256 * 1024;

/** Does sliced work without a pause. */
export const runSliced = <A>(work: Sliced<A>): A => {
  for (;;) {
    const next = work.next();
    if (next.done) return next.value;
  }
};

/** Like `digest`. */
export function* digestInSlices(bytes: Uint8Array): Sliced<string> {
  const hash = createHash("sha256");
  for (let at = 0; at < bytes.length; at += SLICE) {
    if (at > 0) yield;
    hash.update(bytes.subarray(at, at + SLICE));
  }
  return hash.digest("hex");
}

/** Like `Buffer.concat`. */
export function* concatInSlices(chunks: ReadonlyArray<Uint8Array>): Sliced<Uint8Array> {
  const whole = Buffer.allocUnsafe(chunks.reduce((size, { length }) => size + length, 0));
  let [at, pauseAt] = [0, SLICE];
  for (const chunk of chunks) {
    if (at >= pauseAt) {
      pauseAt = at + SLICE;
      yield;
    }
    whole.set(chunk, at);
    at += chunk.length;
  }
  return whole;
}

/** Like `Buffer.from`. */
export function* toUtf8InSlices(text: string): Sliced<Uint8Array> {
  const whole = Buffer.allocUnsafe(Buffer.byteLength(text));
  let at = 0;
  for (const slice of slicesOf(text)) {
    if (at > 0) yield;
    at += whole.write(slice, at);
  }
  return whole;
}

/** Divides a text, but never inside a surrogate pair. */
export function* slicesOf(text: string): Generator<string> {
  for (let from = 0; from < text.length;) {
    const to = from + SLICE + ((text.codePointAt(from + SLICE - 1) ?? 0) > 0xffff ? 1 : 0);
    yield text.slice(from, to);
    from = to;
  }
}
