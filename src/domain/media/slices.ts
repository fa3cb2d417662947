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
  for (let from = 0, at = 0; from < text.length;) {
    if (from > 0) yield;
    // A slice must not end inside a surrogate pair.
    const to = from + SLICE + ((text.codePointAt(from + SLICE - 1) ?? 0) > 0xffff ? 1 : 0);
    at += whole.write(text.slice(from, to), at);
    from = to;
  }
  return whole;
}
