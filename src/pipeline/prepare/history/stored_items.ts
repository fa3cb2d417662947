// Reads the content of stored items a batch at a time, and counts it in `limits.inFlight`. Of a
// large history it keeps only outlines, which `buildContext` fills in where the model needs them.
import { Array, Effect, Number, Scope } from "effect";
import { inBatches } from "../../../domain/batches.ts";
import type { HistoryItem, StoredContent } from "../../../domain/conversation/history.ts";
import { SEAL_PREFIX } from "../../../domain/conversation/sealed.ts";
import { RequestError, type StoreError, type UnavailableError } from "../../../domain/errors.ts";
import { asString, sizeOfValue } from "../../../domain/json.ts";
import { formatSize } from "../../../domain/text.ts";
import { InFlight, reserve, scopedReservation } from "../../../services/admission/in_flight.ts";
import type { ItemPart, TenantStore } from "../../../services/store/contract.ts";
import { isCompaction } from "./restore.ts";

export type LoadError = RequestError | StoreError | UnavailableError;

type Items = ReadonlyArray<HistoryItem>;
type ItemsByKey = ReadonlyMap<string, HistoryItem>;
type Loaded<A> = Effect.fn.Return<A, LoadError, Scope.Scope>;

/** The bytes that are read at once. A history that is no larger is simply kept whole. */
export const BATCH_SIZE = 4 * 2 ** 20;

/** An item that is no larger is not worth an outline. */
const SMALL_ITEM = 1024;

const sizeOf = (content: StoredContent | undefined): number =>
  content ? content.itemSize + content.memoSize : 0;

/** Runs `load`, which needs room for `size` bytes beside the `held` ones of earlier batches. */
export const withRoom = <A, E, R>(
  size: number,
  held: number,
  load: Effect.Effect<A, E, R>,
): Effect.Effect<A, E | LoadError, R> =>
  Effect.scopedWith((scope) => Effect.zipRight(Scope.extend(makeRoom(size, held), scope), load));

const makeRoom = Effect.fnUntraced(function* (size: number, held: number): Loaded<void> {
  const { limit } = yield* InFlight;
  if (held + size > limit) return yield* tooLarge(limit);
  yield* reserve(size);
});

const tooLarge = (limit: number) =>
  new RequestError({
    status: 413,
    code: "history_too_large",
    message: "The part of this history that the model has to read is larger than the " +
      `${formatSize(limit)} that Sluice holds at once (limits.inFlight). ` +
      "Continue from an earlier response, or delete items from the conversation.",
  });

/** One part of each of these stored items, by key. An item that has been deleted is missing. */
export const loadPart = (
  store: TenantStore,
  contents: ReadonlyArray<StoredContent>,
  part: ItemPart,
): Effect.Effect<ItemsByKey, StoreError> =>
  contents.length > 0 && store.loadItems
    ? store.loadItems(contents.map(({ key }) => key), part)
    : Effect.succeed(new Map());

/** Loads the items that are partial, and counts them until the scope closes. */
const fill = Effect.fnUntraced(function* (
  store: TenantStore,
  items: Items,
  isOutlineEnough: (item: HistoryItem) => boolean,
): Loaded<Items> {
  if (!items.some(({ partial }) => partial)) return items;
  const kept = yield* scopedReservation;
  const filled: Array<HistoryItem> = [];
  let held = 0;
  const load = (items: Items, part: ItemPart) =>
    loadPart(store, items.flatMap(({ partial }) => partial ?? []), part);
  const keep = (batch: Items, whole: ItemsByKey, outlines: ItemsByKey) => {
    for (const given of batch) {
      const { item: { id }, partial } = given;
      const isOutline = isOutlineEnough(given);
      const found = partial ? (isOutline ? outlines : whole).get(partial.key) : given;
      if (found === undefined) continue;
      filled.push({ ...found, item: { ...found.item, id }, ...isOutline && { partial } });
      if (partial) held += sizeOfValue(found);
    }
    kept.forceReserve(held);
  };
  for (const batch of inBatches(items, BATCH_SIZE, ({ partial }) => sizeOf(partial))) {
    const [needWhole, needOutline] = Array.partition(batch, isOutlineEnough);
    const loaded = Effect.zipWith(
      load(needWhole, "whole"),
      load(needOutline, "outline"),
      (whole, outlines) => keep(batch, whole, outlines),
    );
    yield* withRoom(totalSize(batch), held, loaded);
  }
  return filled;
});

const totalSize = (items: Items) => Number.sumAll(items.map(({ partial }) => sizeOf(partial)));

/** These items with all of their content. One that has been deleted is left out. */
export const loadWhole = (
  store: TenantStore,
  items: Items,
): Effect.Effect<Items, LoadError, Scope.Scope> => fill(store, items, () => false);

/** The same, but if the items are large in all, the large ones among them are only outlines. */
export const loadOutlines = Effect.fnUntraced(function* (
  store: TenantStore,
  items: Items,
): Loaded<Items> {
  if (totalSize(items) <= BATCH_SIZE) return yield* loadWhole(store, items);
  const outlines = yield* fill(store, items, ({ partial }) => sizeOf(partial) > SMALL_ITEM);
  // It stands for all that came before it, and must be opened to see what that is.
  const compaction = outlines.findLast(({ item }) =>
    isCompaction(item) && asString(item.encrypted_content).startsWith(SEAL_PREFIX)
  );
  if (compaction === undefined) return outlines;
  const whole = yield* loadWhole(store, [compaction]);
  return outlines.flatMap((outline) => outline === compaction ? whole : [outline]);
});
