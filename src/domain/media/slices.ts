// Copies large bytes and texts a slice at a time, so that other streams can run in between.
import { SLICE, type Sliced } from "./image_format.ts";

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
