// A response's row is written as it starts and again as it ends. Its items are a chain: all that
// came before it, its own input, and then its output.
import { Effect, Schema } from "effect";
import { RoundReport } from "../../../domain/conversation/round_report.ts";
import type { Tail } from "./chains.ts";
import type { Partition, Query } from "./database.ts";

export interface Row {
  readonly id: string;
  readonly created_at: number;
  readonly alive_until: number | null;
  readonly tail: Tail;
  readonly inputs: number;
  /** As JSON, since PostgreSQL refuses some characters. */
  readonly title: string;
  readonly rounds: string;
  readonly body: string;
}

export const RoundsJson = Schema.parseJson(Schema.Array(RoundReport));

/** Whether it has not ended, though its process has stopped saying that it is alive. */
export const isAbandoned = ({ alive_until }: Pick<Row, "alive_until">, now: number): boolean =>
  (alive_until ?? Infinity) < now;

/** Goes on with a response's row, or gives nothing if there is none. */
export const withRow = <A>(
  db: Partition,
  id: string,
  f: (row: Row) => Query<A>,
): Query<A | undefined> =>
  Effect.flatMap(
    db.sql<Row>`SELECT * FROM sluice_responses WHERE tenant = ${db.tenant} AND id = ${id}`,
    ([row]) => row ? f(row) : Effect.succeed(undefined),
  );
