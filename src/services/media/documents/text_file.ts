// Turns a text file's bytes into its text.
import { isUtf8 } from "node:buffer";
import { Effect } from "effect";
import type { Document } from "../../../domain/documents/document.ts";
import { SLICE, type Sliced } from "../../../domain/media/image_format.ts";
import { runCooperatively } from "../../fibers.ts";

/** UTF-16 of Latin letters is valid UTF-8 too, but has a zero in every other byte. */
export const isUtf8Text = (bytes: Buffer): boolean => isUtf8(bytes) && !bytes.includes(0);

/** The text, with \n for its line ends, or `Other` if the bytes are not text. */
export const readText = Effect.fnUntraced(function* (bytes: Buffer): Effect.fn.Return<Document> {
  // The detector would take a coloured log for binary, and a text that starts "MZ" for a program.
  const encoding = isUtf8Text(bytes) ? "utf-8" : yield* detectEncoding(bytes);
  // Node 20's TextDecoder reads Windows-1252 as Latin-1, and so loses its quotes and its euro sign.
  const { default: iconv } = yield* Effect.promise(() => import("iconv-lite"));
  if (encoding === undefined || !iconv.encodingExists(encoding)) return { _tag: "Other" };
  const text = yield* runCooperatively(() => decode(bytes, iconv.getDecoder(encoding)));
  return { _tag: "Text", text };
});

const detectEncoding = (bytes: Buffer) =>
  Effect.map(Effect.promise(() => import("jschardet")), ({ chardet }) => {
    const options = { encodingEra: chardet.EncodingEra.MODERN_WEB, preferSuperset: true };
    // "-SIG" marks a byte order mark, which the decoder drops unasked.
    return chardet.detect(bytes, options).encoding?.replace(/-SIG$/, "");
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
