// Events are stored in batches of a bounded size, so that they are written and read a little at a
// time. An event that is larger than the bound has a batch to itself.
import type { Fragment } from "@effect/sql/Statement";
import { Array, Effect } from "effect";
import { parseJsonOrThrow, stringifyJson } from "../../../domain/json.ts";
import type { ResponseEvent } from "../../../domain/responses/events.ts";
import type { EventPage } from "../contract.ts";
import type { Database, QueryGen } from "./database.ts";

/** In characters of JSON. */
const BATCH_LENGTH = 32 * 1024;

const MAX_BATCHES_PER_READ = 256;

/** Makes each row only when it is asked for, since several events may each hold a whole answer. */
export function* toBatches(
  events: ReadonlyArray<ResponseEvent>,
): Generator<{ readonly last_number: number; readonly batch: string }> {
  let joined = "";
  let last_number = -1;
  for (const event of events) {
    const json = stringifyJson(event);
    if (joined && joined.length + json.length > BATCH_LENGTH) {
      yield { last_number, batch: `[${joined}]` };
      joined = "";
    }
    joined += joined ? `,${json}` : json;
    last_number = event.sequence_number;
  }
  if (joined) yield { last_number, batch: `[${joined}]` };
}

/** Reads at most `maxSize` bytes of the batches in `source`, a table with its WHERE clause. */
export const readBatches = Effect.fnUntraced(function* (
  { sql }: Database,
  source: Fragment,
  after: number,
  maxSize: number = Infinity,
): QueryGen<Omit<EventPage, "running">> {
  const sizes = yield* sql<{ last_number: number; size: number }>`
    SELECT last_number, octet_length(batch) AS size FROM ${source} AND last_number > ${after}
    ORDER BY last_number LIMIT ${MAX_BATCHES_PER_READ}`;
  let total = 0;
  const [fitting, [next]] = Array.span(sizes, ({ size }) => (total += size) <= maxSize);
  const last = fitting.at(-1)?.last_number;
  const rows = last === undefined ? [] : yield* sql<{ batch: string }>`
    SELECT batch FROM ${source} AND last_number > ${after} AND last_number <= ${last}
    ORDER BY last_number`;
  // A batch that was written again may start with events that were already stored.
  const events: Array<ResponseEvent> = [];
  const stored = rows.flatMap(({ batch }) => parseJsonOrThrow(batch) as Array<ResponseEvent>);
  for (const event of stored) {
    if (event.sequence_number > (events.at(-1)?.sequence_number ?? after)) events.push(event);
  }
  return { events, nextSize: next?.size };
});
