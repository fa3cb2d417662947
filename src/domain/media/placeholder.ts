// In a model's context, a short placeholder stands where the base64 of an image or a file would be,
// as in `data:image/png;base64,PLACEHOLDER`. Encoders pass it on like any text, and the base64 is
// written in its place only while the request is being sent.
import { digest } from "../ids.ts";
import { newMark } from "../text.ts";
import { base64Note } from "./base64.ts";
import { base64Length } from "./media.ts";

const MARK = newMark();
const PLACEHOLDER = new RegExp(`(${MARK}[0-9a-f]{64}:\\d+#)`);

/** The same bytes always get the same placeholder, so it identifies them as their base64 would. */
export const placeholderFor = (bytes: Uint8Array): string =>
  `${MARK}${digest(bytes)}:${base64Length(bytes.length)}#`;

/** The placeholder that a data URL or a file's text ends with, if it has one. */
export const placeholderIn = (text: string): string | undefined =>
  text.endsWith("#") ? PLACEHOLDER.exec(text)?.[0] : undefined;

export const hasPlaceholder = (text: string): boolean => text.includes(MARK);

/** The pieces of a text. Those at odd indexes are placeholders. */
export const splitAtPlaceholders = (text: string): ReadonlyArray<string> => text.split(PLACEHOLDER);

/** The length of the base64 that a placeholder stands for. */
const lengthIn = (placeholder: string): number =>
  Number(placeholder.slice(placeholder.lastIndexOf(":") + 1, -1));

/** For text that the model is to read, in which base64 would be of no use. */
export const withoutPlaceholders = (text: string): string =>
  splitAtPlaceholders(text)
    .map((piece, at) => at % 2 === 1 ? base64Note(lengthIn(piece)) : piece).join("");

/** The length of a URL as it is sent. */
export const sentLength = (url: string): number => {
  const placeholder = placeholderIn(url);
  return placeholder ? url.length - placeholder.length + lengthIn(placeholder) : url.length;
};

/** The size of any text as it is sent, in bytes. */
export const sentSize = (text: string): number =>
  splitAtPlaceholders(text).reduce(
    (size, piece, at) => size + (at % 2 === 1 ? lengthIn(piece) : Buffer.byteLength(piece)),
    0,
  );
