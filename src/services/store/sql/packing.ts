// Files that come inside JSON, as base64, are stored as media and leave a marker in their place.
import { Effect } from "effect";
import type { Media } from "../../../domain/conversation/history.ts";
import { digest } from "../../../domain/ids.ts";
import { asBuffer, dataUrl, markedMedia, mediaMarker } from "../../../domain/media/media.ts";
import type { Partition, Query } from "./database.ts";
import { findMedia, hashed, type HashedMedia, putMedia } from "./media.ts";

/** An image, a file, a generated image, and a block of a tool's result. */
const FIELDS = ["image_url", "file_data", "result", "base64"];
const SHORTEST_FILE = 1024;
const DATA_URL_HEAD = /^data:([\w.+-]{1,64}\/[\w.+-]{1,128});base64,/;

/** The type under which base64 that is not in a data URL is kept, and by which it is known again. */
const BARE = "application/x-sluice-base64";

const MARKED = /"(image_url|file_data|result|base64)":"([^"]{1,64})"/g;

export interface Packed {
  readonly json: string;
  readonly files: ReadonlyMap<string, HashedMedia>;
}

export const pack = (value: unknown): Packed => {
  const files = new Map<string, HashedMedia>();
  const json = JSON.stringify(value, (field, text: unknown) => {
    const file = typeof text === "string" && FIELDS.includes(field) ? fileIn(text) : undefined;
    if (file === undefined) return text;
    const id = `media_${digest(file.mimeType + file.hash).slice(0, 32)}`;
    files.set(id, file);
    return mediaMarker(id);
  });
  return { json, files };
};

/** Only what comes back exactly as it was. */
const fileIn = (text: string): HashedMedia | undefined => {
  if (text.length < SHORTEST_FILE) return undefined;
  const [head = "", mimeType = BARE] = DATA_URL_HEAD.exec(text) ?? [];
  const file = { mimeType, bytes: Buffer.from(text.slice(head.length), "base64") };
  return spell(file) === text ? hashed(file) : undefined;
};

const spell = ({ mimeType, bytes }: Media): string =>
  mimeType === BARE ? asBuffer(bytes).toString("base64") : dataUrl(mimeType, bytes);

export const putFiles = (db: Partition, owner: string, { files }: Packed): Query<void> =>
  Effect.forEach(files, ([id, file]) => putMedia(db, owner, id, file), { discard: true });

/** JSON to read back, and the fields in it that may keep their markers. */
export interface Unpacking {
  readonly json: string;
  readonly except?: string;
}

/** Fetches the files of many values in one query, and gives a function that reads each value. */
export const unpacker = (
  db: Partition,
  all: ReadonlyArray<Unpacking>,
): Query<(one: Unpacking) => unknown> =>
  Effect.map(
    findMedia(db, all.flatMap(markersIn)),
    (files) => ({ json, except }) =>
      files.size === 0 ? JSON.parse(json) as unknown : JSON.parse(json, (field, value: unknown) => {
        const isMarkable = typeof value === "string" && field !== except && FIELDS.includes(field);
        const file = isMarkable ? files.get(markedMedia(value) ?? "") : undefined;
        return file ? spell(file) : value;
      }) as unknown,
  );

const markersIn = ({ json, except }: Unpacking): ReadonlyArray<string> =>
  [...json.matchAll(MARKED)].flatMap(([, field, value = ""]) =>
    field === except ? [] : markedMedia(value) ?? []
  );
