// Seals are compressed, so a request's size does not bound the memory that they take once opened.
import { Effect, Option, type Scope } from "effect";
import type { Sealed } from "../../../domain/conversation/sealed.ts";
import type { UnavailableError } from "../../../domain/errors.ts";
import { asString, type JsonObject, sizeOfValue } from "../../../domain/json.ts";
import { growTo, InFlight, scopedReservation } from "../../../services/admission/in_flight.ts";
import { Sealer } from "../../../services/sealer.ts";

/** The part of `limits.inFlight` that one request's seals may take. */
const MAX_SHARE = 1 / 2;
const RESERVE_EVERY = 256 * 1024;

type Open = (blob: string) => Sealed | undefined;

/**
 * Opens each seal among the items once, and counts it in `limits.inFlight`. If they are too many,
 * the oldest stay closed, as if they were lost, so that the conversation can still go on.
 */
export const openSeals = Effect.fnUntraced(function* (
  tenant: string,
  items: ReadonlyArray<JsonObject>,
): Effect.fn.Return<Open, UnavailableError, Sealer | Scope.Scope> {
  const blobs = items.map((item) => [item.type, asString(item.encrypted_content)] as const)
    .filter(([, blob]) => blob !== "");
  if (blobs.length === 0) return () => undefined;

  const sealer = yield* Sealer;
  const maxSize = (yield* InFlight).limit * MAX_SHARE;
  const reservation = yield* scopedReservation;
  const opened = new Map<string, Sealed | undefined>();
  let [size, reserved] = [0, 0];
  for (const [type, blob] of blobs.reverse()) {
    if (!opened.has(blob)) {
      const sealed = Option.getOrUndefined(sealer.open(tenant, blob));
      opened.set(blob, sealed);
      size += sizeOfValue(sealed);
    }
    if (size - reserved > RESERVE_EVERY) {
      yield* growTo(reservation, Math.min(reserved = size, maxSize));
    }
    // A compaction replaces all that came before it.
    if (size > maxSize || (type !== "reasoning" && opened.get(blob)?._tag === "Compaction")) break;
  }
  return (blob) => opened.get(blob);
});
