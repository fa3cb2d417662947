import { Clock, Effect, Schema } from "effect";
import type { History, Page, PageQuery } from "../../../domain/conversation/history.ts";
import type { ResponseObject } from "../../../domain/responses/response.ts";
import type { StoredResponse } from "../contract.ts";
import { readChain, readLinks } from "./chains.ts";
import { adding, type Partition, type Query } from "./database.ts";
import { readPage } from "./pages.ts";
import { isAbandoned, RoundsJson, withRow } from "./response_row.ts";

export const getResponse = (db: Partition, id: string): Query<StoredResponse | undefined> =>
  adding(
    db,
    withRow(db, id, (row) =>
      Effect.gen(function* () {
        const { items } = yield* readChain(db, row.tail, "client", row.inputs);
        const output = items.map(({ item }) => item);
        return {
          response: { ...JSON.parse(row.body), output } as ResponseObject,
          title: JSON.parse(row.title) as string,
          rounds: Schema.decodeSync(RoundsJson)(row.rounds),
          exchanges: items.flatMap(({ memo }) => memo?.exchanges ?? []),
          abandoned: isAbandoned(row, yield* Clock.currentTimeMillis),
        };
      })),
  );

export const responseHistory = (
  db: Partition,
  id: string,
): Query<History | "Running" | undefined> =>
  adding(
    db,
    withRow<History | "Running">(
      db,
      id,
      ({ tail, alive_until }) =>
        alive_until === null ? readChain(db, tail, "model") : Effect.succeed("Running"),
    ),
  );

export const responseInputs = (
  db: Partition,
  id: string,
  query: PageQuery,
): Query<Page | "UnknownAfter" | undefined> =>
  adding(
    db,
    withRow(db, id, ({ tail, inputs }) =>
      Effect.flatMap(readLinks(db, tail), (links) =>
        readPage(db, links.slice(0, inputs), query))),
  );
