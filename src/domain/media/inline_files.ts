// Files that travel inside JSON, as base64 or as data URLs.
import type { Media } from "../conversation/history.ts";
import { digest } from "../ids.ts";
import { stringifyJson } from "../json.ts";
import { digestInSlices, runSliced, type Sliced } from "../slices.ts";
import { newMark } from "../text.ts";
import { decodeExactBase64 } from "./base64.ts";
import { mediaMarker, toBase64 } from "./media.ts";

/**
 * The fields that hold an image, a file, a generated image, a block of a tool's result, and the
 * screenshot of a client's function.
 */
export const FILE_FIELDS = ["image_url", "file_data", "result", "base64", "output"];

const DATA_URL_PREFIX = /^data:([\w.+-]{1,64}\/[\w.+-]{1,128});base64,/;
const MIN_FILE_LENGTH = 1024;

/** The MIME type given to base64 that was not in a data URL, so that it is restored without one. */
const RAW_BASE64 = "application/x-sluice-base64";

/** Any other `output` is text, which the model reads. */
const mayBeFile = (field: string, text: string): boolean =>
  text.length >= MIN_FILE_LENGTH && FILE_FIELDS.includes(field) &&
  (field !== "output" || text.startsWith("data:image/"));

/** The file in a field's text. It is one only if encoding its bytes gives exactly that text. */
export const decodeFile = (field: string, text: string): Media | undefined =>
  mayBeFile(field, text) ? runSliced(decodeInSlices(text)) : undefined;

function* decodeInSlices(text: string): Sliced<Media | undefined> {
  const [prefix = "", mimeType = RAW_BASE64] = DATA_URL_PREFIX.exec(text) ?? [];
  if (prefixOf({ mimeType }) !== prefix) return undefined;
  const bytes = yield* decodeExactBase64(text.slice(prefix.length));
  return bytes && { mimeType, bytes };
}

export const encodeFile = (file: Media): string => prefixOf(file) + toBase64(file.bytes);

/** What comes before a file's base64. */
export const prefixOf = ({ mimeType }: Pick<Media, "mimeType">): string =>
  mimeType === RAW_BASE64 ? "" : `data:${mimeType};base64,`;

export interface HashedMedia extends Media {
  readonly hash: string;
}

/** JSON with markers in place of its files, and those files by id. */
export interface ExtractedJson {
  readonly json: string;
  readonly files: ReadonlyMap<string, HashedMedia>;
}

const MARK = newMark();
const SET_ASIDE = new RegExp(`"${MARK}(\\d+)"`);

export const extractFiles = (value: unknown): ExtractedJson =>
  runSliced(extractFilesInSlices(value));

export function* extractFilesInSlices(value: unknown): Sliced<ExtractedJson> {
  // A replacer cannot pause, so it only sets aside the texts that may be files.
  const texts: Array<string> = [];
  const replace = (field: string, text: unknown) =>
    typeof text === "string" && mayBeFile(field, text) ? `${MARK}${texts.push(text) - 1}` : text;
  const json = stringifyJson(value, { replace });
  const files = new Map<string, HashedMedia>();
  if (texts.length === 0) return { json, files };

  const pieces = json.split(SET_ASIDE);
  for (let at = 1; at < pieces.length; at += 2) {
    const text = texts[Number(pieces[at])] ?? "";
    const file = yield* decodeInSlices(text);
    pieces[at] = JSON.stringify(file ? mediaMarker(yield* addFile(files, file)) : text);
    yield;
  }
  return { json: pieces.join(""), files };
}

/** Gives the file's id. */
function* addFile(files: Map<string, HashedMedia>, file: Media): Sliced<string> {
  const hash = yield* digestInSlices(file.bytes);
  const id = `media_${digest(file.mimeType + hash).slice(0, 32)}`;
  files.set(id, { ...file, hash });
  return id;
}
