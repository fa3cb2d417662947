// Turns a text file's bytes into its text.
import { isUtf8 } from "node:buffer";
import { Effect, type Scope } from "effect";
import type { Document } from "../../../domain/documents/document.ts";
import { SLICE, type Sliced } from "../../../domain/slices.ts";
import { runCooperatively } from "../../fibers.ts";
import { copyForThread, type FileRefused, startThread } from "./thread.ts";

/** The detector looks at no more than this. */
const SAMPLE_SIZE = 256 * 1024;

/** UTF-16 and some binary files are valid UTF-8 too, but have more than a stray zero. */
export const isUtf8Text = (bytes: Buffer): boolean =>
  isUtf8(bytes) && bytes.subarray(0, 1024).filter((byte) => byte === 0).length <= 1;

/** The encoding of a text, or undefined if the bytes are not text. */
export const detectEncoding = Effect.fnUntraced(function* (
  bytes: Uint8Array,
): Effect.fn.Return<string | undefined, FileRefused, Scope.Scope> {
  const ask = yield* startThread;
  const sample = yield* copyForThread(bytes.subarray(0, SAMPLE_SIZE));
  return (yield* ask({ _tag: "Detect", bytes: sample })).encoding;
}, Effect.scoped);

/** The text, with \n for its line ends, or `Other` if there is no encoding to read it in. */
export const readTextFile = Effect.fnUntraced(function* (
  bytes: Buffer,
  encoding: string | undefined,
): Effect.fn.Return<Document> {
  // Node 20's TextDecoder reads Windows-1252 as Latin-1, and so loses its quotes and its euro sign.
  const { default: iconv } = yield* Effect.promise(() => import("iconv-lite"));
  if (encoding === undefined || !iconv.encodingExists(encoding)) return { _tag: "Other" };
  const text = yield* runCooperatively(() => decode(bytes, iconv.getDecoder(encoding)));
  // The detector can take a short binary file for UTF-16.
  return encoding !== "utf-8" && text.includes("\0") ? { _tag: "Other" } : { _tag: "Text", text };
});

interface Decoder {
  readonly write: (bytes: Buffer) => string;
  readonly end: () => string | undefined;
}

function* decode(bytes: Buffer, decoder: Decoder): Sliced<string> {
  let text = "";
  let held = "";
  for (let at = 0; at < bytes.length; at += SLICE) {
    const slice = held + decoder.write(bytes.subarray(at, at + SLICE));
    // Its line feed may be in the next slice.
    held = slice.endsWith("\r") ? "\r" : "";
    text += withLineFeeds(held ? slice.slice(0, -1) : slice);
    yield;
  }
  return text + withLineFeeds(held + (decoder.end() ?? ""));
}

const withLineFeeds = (text: string) => text.replace(/\r\n?/g, "\n");
