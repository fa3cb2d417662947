// How disk space and queries grow along one chain of responses. It measures a scratch SQLite file,
// or the empty database whose URL is given as an argument.
import { FileSystem } from "@effect/platform";
import { NodeContext, NodeRuntime } from "@effect/platform-node";
import * as Statement from "@effect/sql/Statement";
import { Console, Effect, Layer, Ref, Schema } from "effect";
import { DEFAULT_TENANT } from "../src/domain/caller.ts";
import { StoreUrl } from "../src/domain/config/fields.ts";
import { digest } from "../src/domain/ids.ts";
import { Gateway, Store } from "../src/mod.ts";
import { connect } from "../src/services/store/sql/sql_store.ts";
import { memoryMcpLayer, type ScriptedTurn, ScriptedUpstream } from "../src/testing/mod.ts";

const [SHORT, LONG] = [100, 1000];
const MAX_GROWTH = 12;
const TOOL_EVERY = 10;

/** Text that differs for each seed, so that the store can share none of it. */
const uniqueText = (seed: string, length: number) =>
  Array.from({ length: length / 50 }, (_, i) => digest(`${seed}.${i}`).slice(0, 49)).join(" ");

/** The first of every ten turns takes two model calls. */
const script = (body: Record<string, unknown>, position: number): ScriptedTurn => {
  // The scripted model would otherwise keep a thousand whole histories.
  body.messages = undefined;
  return position % (TOOL_EVERY + 1) === 0
    ? { calls: [{ name: "docs__read", arguments: { page: `${position}` } }] }
    : { text: uniqueText(`answer ${position}`, 600) };
};

const services = Layer.provideMerge(
  ScriptedUpstream.layer(script),
  memoryMcpLayer({
    docs: { read: { run: (args) => Effect.succeed(uniqueText(JSON.stringify(args), 2000)) } },
  }),
);

/** Counts statements as they go to the driver. BEGIN and COMMIT do not pass this way. */
const countQueries = Effect.fnUntraced(function* <A, E, R>(effect: Effect.Effect<A, E, R>) {
  const count = yield* Ref.make(0);
  const value = yield* Statement.withTransformer(
    effect,
    (statement) => Effect.as(Ref.update(count, (n) => n + 1), statement),
  );
  return { value, queries: yield* count };
});

const bytesOnDisk = Effect.fnUntraced(function* (url: string) {
  const location = yield* Schema.decode(StoreUrl)(url);
  const { sql } = yield* connect(location);
  if (location._tag === "Sqlite") {
    yield* sql`PRAGMA wal_checkpoint(TRUNCATE)`;
    return Number((yield* (yield* FileSystem.FileSystem).stat(location.path)).size);
  }
  const [row] = yield* sql<{ bytes: string }>`
    SELECT SUM(pg_total_relation_size(relid)) AS bytes FROM pg_stat_user_tables`;
  return Number(row?.bytes);
}, Effect.scoped);

const measure = Effect.fnUntraced(function* (url: string) {
  const { responses } = (yield* Store).forTenant(DEFAULT_TENANT);
  const empty = yield* bytesOnDisk(url);
  const results = [];
  let previous: string | undefined;
  for (let turns = 1; turns <= LONG; turns++) {
    const turn = yield* countQueries(Gateway.create({
      model: "scripted",
      input: uniqueText(`question ${turns}`, 200),
      tools: [{ type: "mcp", server_label: "docs", require_approval: "never" }],
      previous_response_id: previous,
    }));
    previous = turn.value.id;
    if (turns !== SHORT && turns !== LONG) continue;
    const load = yield* countQueries(responses.history(previous));
    results.push({
      turns,
      items: typeof load.value === "object" ? load.value.items.length : 0,
      "bytes added": (yield* bytesOnDisk(url)) - empty,
      "queries to load": load.queries,
      "queries in a turn": turn.queries,
    });
  }
  return results;
});

Effect.gen(function* () {
  const folder = yield* (yield* FileSystem.FileSystem).makeTempDirectoryScoped();
  const store = process.argv[2] ?? `sqlite:${folder}/sluice.db`;
  const results = yield* Effect.provide(measure(store), Gateway.layer({ store }, { services }));
  yield* Console.table(results);
  const [short, long] = results;
  if (!short || !long) return yield* Effect.dieMessage("A chain was not measured.");
  const growth = long["bytes added"] / short["bytes added"];
  yield* Console.log(`Growth: ${growth.toFixed(2)} times. The most allowed is ${MAX_GROWTH}.`);
  if (!(growth <= MAX_GROWTH)) return yield* Effect.fail("The store grows too quickly.");
  if (long["queries to load"] !== short["queries to load"]) {
    return yield* Effect.fail("A longer chain takes more queries to load.");
  }
}).pipe(Effect.scoped, Effect.provide(NodeContext.layer), NodeRuntime.runMain);
