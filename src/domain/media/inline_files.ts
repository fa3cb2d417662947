// Files that travel inside JSON, as base64 or as data URLs.
import type { Media } from "../conversation/history.ts";
import { digest } from "../ids.ts";
import { stringifyJson } from "../json.ts";
import { isBase64Of, mediaMarker, toBase64 } from "./media.ts";

/**
 * The fields that hold an image, a file, a generated image, a block of a tool's result, and the
 * screenshot of a client's function.
 */
export const FILE_FIELDS = ["image_url", "file_data", "result", "base64", "output"];

const DATA_URL_PREFIX = /^data:([\w.+-]{1,64}\/[\w.+-]{1,128});base64,/;
const MIN_FILE_LENGTH = 1024;

/** The MIME type given to base64 that was not in a data URL, so that it is restored without one. */
const RAW_BASE64 = "application/x-sluice-base64";

/** The file in a field's text. It is one only if encoding its bytes gives exactly that text. */
export const decodeFile = (field: string, text: string): Media | undefined => {
  if (text.length < MIN_FILE_LENGTH || !FILE_FIELDS.includes(field)) return undefined;
  // Any other output is text, which the model reads.
  if (field === "output" && !text.startsWith("data:image/")) return undefined;
  const [prefix = "", mimeType = RAW_BASE64] = DATA_URL_PREFIX.exec(text) ?? [];
  const base64 = text.slice(prefix.length);
  const file = { mimeType, bytes: Buffer.from(base64, "base64") };
  return prefixOf(file) === prefix && isBase64Of(file.bytes, base64) ? file : undefined;
};

export const encodeFile = (file: Media): string => prefixOf(file) + toBase64(file.bytes);

/** What comes before a file's base64. */
export const prefixOf = ({ mimeType }: Media): string =>
  mimeType === RAW_BASE64 ? "" : `data:${mimeType};base64,`;

export interface HashedMedia extends Media {
  readonly hash: string;
}

export const withHash = (media: Media): HashedMedia => ({ ...media, hash: digest(media.bytes) });

/** JSON with markers in place of its files, and those files by id. */
export interface ExtractedJson {
  readonly json: string;
  readonly files: ReadonlyMap<string, HashedMedia>;
}

export const extractFiles = (value: unknown): ExtractedJson => {
  const files = new Map<string, HashedMedia>();
  const replace = (field: string, text: unknown) => {
    const decoded = typeof text === "string" && decodeFile(field, text);
    if (!decoded) return text;
    const file = withHash(decoded);
    const id = `media_${digest(file.mimeType + file.hash).slice(0, 32)}`;
    files.set(id, file);
    return mediaMarker(id);
  };
  return { json: stringifyJson(value, { replace }), files };
};
