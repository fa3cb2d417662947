// Builds the model's context from a history that may have outlines in it. Their content is loaded
// a batch at a time while the history's cuts are applied in order, so no more is in memory at once
// than the model was sent at that point of the conversation.
import { Array, Context, Effect, Either, Number, type Scope } from "effect";
import { inBatches } from "../../../domain/batches.ts";
import type { Entry } from "../../../domain/conversation/context.ts";
import type { HistoryItem, StoredContent } from "../../../domain/conversation/history.ts";
import { eitherFn, type EitherGen } from "../../../domain/either.ts";
import type { RequestError } from "../../../domain/errors.ts";
import { sizeOfValue } from "../../../domain/json.ts";
import {
  type FindFullText,
  idOfText,
  type SaveFullText,
  TruncatedTexts,
} from "../../../domain/tools/long_text.ts";
import { scopedReservation } from "../../../services/admission/in_flight.ts";
import type { FindFile } from "../../../services/media/response_documents.ts";
import type { MediaSource } from "../../../services/media/response_media.ts";
import { MediaSpool } from "../../../services/media/spool/media_spool.ts";
import type { TenantStore } from "../../../services/store/contract.ts";
import { Store } from "../../../services/store/store.ts";
import { findFile, mayHaveFiles } from "./find_files.ts";
import { type FileOptions, type FileReader, makeFileReader } from "./read_files.ts";
import type { ReadOptions } from "./read_item.ts";
import type { HistoryPiece, Pieces } from "./restore.ts";
import { BATCH_SIZE, type LoadError, loadPart, withRoom } from "./stored_items.ts";
import { makeContextWriter, type WrittenContext } from "./to_context.ts";

interface Source extends Omit<ReadOptions, "saveFullText">, FileOptions {
  readonly store: TenantStore;
  readonly instructions: string | null | undefined;
  readonly pieces: Pieces;
  /** Whether the model has `read_tool_output`. */
  readonly canReadBack: boolean;
}

interface BuiltContext extends WrittenContext {
  readonly findFullText: FindFullText;
  readonly findFile: FindFile;
}

export const buildContext = Effect.fnUntraced(function* (
  source: Source,
): Effect.fn.Return<BuiltContext, LoadError, MediaSpool | Store | Scope.Scope> {
  const { pieces, canReadBack } = source;
  if (!pieces.some((piece) => partialOf(piece) ?? mayHaveFiles(piece))) {
    const { saveFullText, findFullText } = new TruncatedTexts(canReadBack);
    const writer = makeContextWriter(source.instructions, pieces, { ...source, saveFullText });
    yield* Either.all(pieces.map((piece, index) => writer.add(piece, index)));
    return { ...writer.finish(), findFullText, findFile: () => Effect.succeed(undefined) };
  }

  const kept = yield* scopedReservation;
  const needed = yield* neededPieces(source);
  const { written, sources } = yield* Effect.scoped(Effect.gen(function* () {
    const { readFiles, sources } = yield* makeFileReader(source);
    const saveFullText: SaveFullText = (text) => canReadBack ? idOfText(text) : undefined;
    const written = yield* replay(source, needed, saveFullText, readFiles);
    kept.forceReserve(sizeOfValue(written.context));
    return { written, sources };
  }));
  const services = Context.pick(MediaSpool, Store)(yield* Effect.context<MediaSpool | Store>());
  return {
    ...written,
    findFullText: (id) => Effect.provide(findInHistory(source, id), services),
    findFile: (id) =>
      sources.has(id)
        ? Effect.succeed(sources.get(id))
        : Effect.provide(findSummarisedFile(source, id), services),
  };
});

/** The full texts are too large to keep, and are rarely asked for, so the history is read again. */
const findInHistory = Effect.fnUntraced(function* (source: Source, id: string) {
  let found: string | undefined;
  const saveFullText: SaveFullText = (text) => {
    const textId = idOfText(text);
    if (textId === id) found = text;
    return textId;
  };
  const { readFiles } = yield* makeFileReader(source);
  yield* replay(source, new Set(source.pieces), saveFullText, readFiles);
  return found;
}, Effect.scoped);

/** A file that a summary has replaced is not read, until the model asks for it. */
const findSummarisedFile = Effect.fnUntraced(function* (source: Source, id: string) {
  let found: MediaSource | undefined;
  const look = Effect.fnUntraced(function* (entries: ReadonlyArray<Entry>) {
    found ??= yield* findFile(source.tenant, entries, id);
    return entries;
  });
  yield* replay(source, new Set(source.pieces.filter(mayHaveFiles)), () => undefined, look);
  return found;
}, Effect.scoped);

const partialOf = (piece: HistoryPiece): StoredContent | undefined =>
  piece._tag === "Item" || piece._tag === "Exchange" ? piece.partial : undefined;

/** The pieces that no summary has replaced. That does not depend on how long their texts are. */
const neededPieces = eitherFn(function* (
  source: Source,
): EitherGen<ReadonlySet<HistoryPiece>, RequestError> {
  const { instructions, pieces } = source;
  const options = { ...source, saveFullText: () => undefined };
  const writer = makeContextWriter(instructions, pieces, options);
  const origins = new Map<Entry, HistoryPiece>();
  for (const [index, piece] of pieces.entries()) {
    if (piece._tag === "Cut" && piece.summary === undefined) continue;
    // The rest of a cut would copy the entries that it changes.
    const step: HistoryPiece = piece._tag === "Cut"
      ? { _tag: "Cut", summary: piece.summary, images: Infinity }
      : piece;
    for (const entry of yield* writer.add(step, index)) origins.set(entry, piece);
  }
  return new Set(writer.finish().context.flatMap((entry) => origins.get(entry) ?? []));
});

const replay = Effect.fnUntraced(function* (
  source: Source,
  needed: ReadonlySet<HistoryPiece>,
  saveFullText: SaveFullText,
  readFiles: FileReader["readFiles"],
): Effect.fn.Return<WrittenContext, LoadError, MediaSpool | Store | Scope.Scope> {
  const { store, instructions, pieces } = source;
  const writer = makeContextWriter(instructions, pieces, { ...source, saveFullText });
  const contentOf = (piece: HistoryPiece) => needed.has(piece) ? partialOf(piece) : undefined;
  const sizeOf = (piece: HistoryPiece) => {
    const { itemSize = 0, memoSize = 0 } = contentOf(piece) ?? {};
    return piece._tag === "Item" ? itemSize + memoSize : memoSize;
  };

  const peak = yield* scopedReservation;
  let held = 0;
  let index = 0;
  const addBatch = Effect.fnUntraced(function* (batch: Pieces) {
    const contents = (pieces: Pieces) => pieces.flatMap((piece) => contentOf(piece) ?? []);
    const [exchanges, items] = Array.partition(batch, ({ _tag }) => _tag === "Item");
    // The item of a call holds the client's view of the result, which the model does not read.
    const found = new Map([
      ...yield* loadPart(store, contents(exchanges), "memo"),
      ...yield* loadPart(store, contents(items), "whole"),
    ]);
    for (const piece of batch) {
      const whole = withContent(piece, found.get(contentOf(piece)?.key ?? ""));
      const entries = needed.has(piece) && mayHaveFiles(whole)
        ? yield* readFiles(yield* writer.read(whole, index), piece)
        : undefined;
      yield* writer.add(whole, index++, entries);
    }
    held = sizeOfValue(writer.entries());
    peak.forceReserve(held);
  });
  for (const batch of inBatches(pieces, BATCH_SIZE, sizeOf)) {
    yield* withRoom(Number.sumAll(batch.map(sizeOf)), held, addBatch(batch));
  }
  return writer.finish();
});

const withContent = (piece: HistoryPiece, stored: HistoryItem | undefined): HistoryPiece => {
  if (stored && piece._tag === "Item") {
    return { ...piece, item: { ...stored.item, id: piece.item.id } };
  }
  if (piece._tag !== "Exchange") return piece;
  const { exchange } = piece;
  const whole = stored?.memo?.exchanges.find(({ id }) => id === exchange.id);
  if (whole === undefined) return piece;
  const call = { ...exchange.call, arguments: whole.call.arguments };
  return { ...piece, exchange: { ...exchange, call, result: whole.result } };
};
