import { join } from "node:path";
import { Effect, Either, Exit, Layer, Schema, Scope } from "effect";
import { onTestFinished, vi } from "vitest";
import { StoreUrl } from "../../src/domain/config/fields.ts";
import { NO_HISTORY } from "../../src/domain/conversation/history.ts";
import { newFileId } from "../../src/domain/documents/uploads.ts";
import { Config } from "../../src/services/config.ts";
import { makeCredentials } from "../../src/services/store/credential_store.ts";
import { connect, makeStore } from "../../src/services/store/sql/sql_store.ts";
import { Store } from "../../src/services/store/store.ts";
import { noiseBytes } from "../support/images.ts";
import { scratchFolder } from "../support/process.ts";

export const sqliteUrl = () => `sqlite:${join(scratchFolder(), "sluice.db")}`;

const TABLES = [
  "responses",
  "conversations",
  "approvals",
  "links",
  "items",
  "media",
  "blobs",
  "chunks",
  "events",
  "requests",
  "request_entries",
  "request_events",
  "files",
  "answers",
];

export const NO_ROWS = Object.fromEntries(TABLES.map((table) => [table, 0]));

/** Runs an effect whose resources last until the test ends. */
export function untilTestEnds(effect) {
  const scope = Effect.runSync(Scope.make());
  onTestFinished(() => Effect.runPromise(Scope.close(scope, Exit.void)));
  return runOrThrow(Scope.extend(effect, scope));
}

/** Rejects with the typed error itself. */
const runOrThrow = async (effect) =>
  Either.getOrThrowWith(await Effect.runPromise(Effect.either(effect)), (error) => error);

/** Makes a service's methods return promises. `around` wraps each effect first. */
export const promisify = (service, around = (effect) => effect) =>
  Object.fromEntries(
    Object.entries(service).map(([name, member]) => [
      name,
      typeof member === "function"
        ? (...args) => runOrThrow(around(member(...args)))
        : promisify(member, around),
    ]),
  );

/** The credentials in a store, as one process sees them. */
export const credentialsOf = async (store, config = {}) =>
  promisify(await untilTestEnds(Effect.provide(makeCredentials(store), Config.layer(config))));

/** The database at `url`, for a test to query and to open stores on. */
export async function openDatabase(url) {
  const db = await untilTestEnds(connect(Schema.decodeSync(StoreUrl)(url)));
  const query = (text, params) => runOrThrow(db.sql.unsafe(text, params));
  const count = async (table) =>
    Number((await query(`SELECT COUNT(*) AS n FROM sluice_${table}`))[0].n);
  return {
    db,
    query,
    rows: async () =>
      Object.fromEntries(await Promise.all(TABLES.map(async (name) => [name, await count(name)]))),
    /** A store whose methods return promises. Pass `options` to a gateway to make it use this store. */
    async openStore(settings = {}) {
      const service = await untilTestEnds(makeStore(db, settings));
      return {
        service,
        forTenant: (tenant) => promisify(service.forTenant(tenant)),
        options: { services: Layer.succeed(Store, service) },
      };
    },
  };
}

/** Moves the date on, and leaves timers alone. */
export function travel(millis) {
  const offset = Date.now() + millis - performance.now();
  const now = vi.spyOn(Date, "now").mockImplementation(() =>
    Math.floor(offset + performance.now())
  );
  onTestFinished(() => now.mockRestore());
}

export const HOUR = 3_600_000;

export const userItem = (content) => ({ item: { role: "user", content } });

export const assistantItem = (id) => ({
  item: { id: `msg_${id}`, type: "message", role: "assistant", content: `reply ${id}` },
});

const pictureUrl = (seed) => `data:image/png;base64,${noiseBytes(3000, seed).toString("base64")}`;

export const imageItem = (text, seed) =>
  userItem([{ type: "input_text", text }, { type: "input_image", image_url: pictureUrl(seed) }]);

export const begin = async (
  store,
  id,
  { after, input = [userItem(`ask ${id}`)], inherited } = {},
) =>
  store.responses.begin({
    response: { id, status: "in_progress" },
    inherited: inherited ?? (after ? await store.responses.history(after) : NO_HISTORY),
    input,
  });

export const finish = (store, id, { output = [assistantItem(id)], rounds = [], appendTo } = {}) =>
  store.responses.finish({ response: { id, status: "completed" }, output, rounds, appendTo });

/** Stores a whole response, which by default has "ask ID" for input and "reply ID" for output. */
export async function storeTurn(store, id, parts) {
  await begin(store, id, parts);
  await finish(store, id, parts);
}

/** Stores an uploaded file, and returns what describes it. */
export async function storeFile({ files }, bytes, { createdAt = Date.now(), ...fields } = {}) {
  const named = { id: newFileId(createdAt), filename: "a.pdf", purpose: "user_data" };
  const upload = { ...named, size: bytes.length, createdAt, ...fields };
  await files.create(upload, { mimeType: "application/pdf", bytes });
  return upload;
}

export const contentsOf = ({ items }) => items.map((one) => (one.item ?? one).content);

export const approvalRequest = (id) => ({
  id,
  label: "s",
  name: "pay",
  place: "somewhere",
  issuer: "local",
  call: { _tag: "Call", callId: "call_1", name: "s__pay", arguments: '{"sum":5}' },
});

export const range = (length) => Array.from({ length }, (_, i) => i);
