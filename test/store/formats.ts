// Each released format has a dump in formats/, with a note of what a client had been given when it
// was made. Every later release must open all of them, so a released dump never changes.
import { readdirSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { Effect, Redacted } from "effect";
import { expect, test } from "vitest";
import { digest } from "../../src/domain/ids.ts";
import { memoryMcpLayer } from "../../src/testing/mod.ts";
import { chatOf } from "../support/chat.ts";
import { apiKeys, BOB, itemsOf, startWithModel } from "../support/gateway.ts";
import { noise } from "../support/images.ts";
import { DONE, imageBlock } from "../support/mcp.ts";
import { imagesIn, resultsIn } from "../support/model.ts";
import { credentialsOf, HOUR, NO_ROWS, openDatabase, travel } from "./support.ts";

/** The tenant whose rows the dumps hold. */
export const ALICE = { authorization: "Bearer key-of-alice" };

export const FOLDER = fileURLToPath(new URL("./formats/", import.meta.url));

export const DUMPS = readdirSync(FOLDER).flatMap((name) => /^(v\d+)\.sql$/.exec(name)?.[1] ?? []);

const PICTURE = await noise(20, 20).png().toBuffer();

/** The gateway that makes a dump, and the one that opens it. `paid` records each payment. */
export async function startDumpGateway(store, script) {
  const paid = [];
  const services = memoryMcpLayer({
    s: {
      look: {
        run: () =>
          Effect.succeed({ content: [{ type: "text", text: "A heron" }, imageBlock(PICTURE)] }),
      },
      read: { run: () => Effect.succeed("All work and no play. ".repeat(80)) },
      pay: { run: ({ sum }) => Effect.sync(() => (paid.push(sum), `paid ${sum}`)) },
    },
  });
  const started = await startWithModel(script, {
    apiKeys: { ...apiKeys, alice: "key-of-alice" },
    store,
    publicUrl: "http://sluice.example",
    limits: { resultText: 1024 },
    options: { services },
  });
  const send = (path, init) =>
    fetch(`${started.gateway.url}/v1/${path}`, { headers: ALICE, ...init });
  return { ...started, paid, send };
}

/** What the model is shown, apart from how a request happens to be built. */
export const modelViewOf = (body) => ({
  results: resultsIn(body),
  images: imagesIn(body).map(digest),
  marks: JSON.stringify(body).match(/(signature|summary)-\d/g),
});

/** A dump has one statement on each line, in SQLite's dialect. Only bytes differ in PostgreSQL. */
const forPostgres = (line) =>
  /^(CREATE TABLE|INSERT INTO) sluice_(blobs|chunks)/.test(line)
    ? line.replace(" BLOB ", " BYTEA ").replace("X'", "'\\x")
    : line;

export async function loadDump(url, name) {
  const database = await openDatabase(url);
  for (const line of readFileSync(`${FOLDER}${name}.sql`, "utf8").trimEnd().split("\n")) {
    await database.query(url.startsWith("postgres") ? forPostgres(line) : line);
  }
  return database;
}

export function testEveryFormat(newUrl) {
  test.each(DUMPS)("a store of format %s opens with all its data", async (name) => {
    const given = JSON.parse(readFileSync(`${FOLDER}${name}.json`, "utf8"));
    const url = await newUrl();
    const { rows, openStore } = await loadDump(url, name);
    travel(given.madeAt - Date.now());
    const { gateway, model, paid, send } = await startDumpGateway(url, () => DONE);

    expect((await (await send("usage")).json()).data).toEqual(given.usage ?? []);
    for (const [path, body] of Object.entries(given.reads)) {
      expect(await (await send(path)).json(), path).toMatchObject(body);
      expect((await send(path, { headers: BOB })).status).toBe(404);
    }
    for (const [path, hash] of Object.entries(given.media)) {
      expect(digest(Buffer.from(await (await send(path)).arrayBuffer())), path).toBe(hash);
    }
    for (const [id, events] of Object.entries(given.streams)) {
      expect((await gateway.read(await send(`responses/${id}?stream=true`))).events).toMatchObject(
        events,
      );
    }
    for (const { headers, events } of given.repeats ?? []) {
      expect((await gateway.stream({}, headers)).events).toEqual(events);
    }
    const { service, forTenant } = await openStore();
    for (const [id, token] of Object.entries(given.credentials ?? {})) {
      expect(Redacted.value((await (await credentialsOf(service)).find([id])).text)).toBe(token);
    }
    const store = forTenant("alice");
    for (const [id, rounds] of Object.entries(given.rounds)) {
      expect((await store.responses.get(id)).rounds).toMatchObject(rounds);
    }
    for (const { request, view } of given.laterTurns) {
      await gateway.create({ ...request, store: false }, ALICE);
      expect(modelViewOf(model.requests.at(-1))).toEqual(view);
    }
    for (const { request, view } of given.chats ?? []) {
      const { id } = await chatOf(gateway).create(request, ALICE);
      expect(modelViewOf(model.requests.at(-1))).toEqual(view);
      await send(`responses/${id.replace("chatcmpl-", "resp_")}`, { method: "DELETE" });
    }
    for (const { request, output } of given.answers) {
      expect(itemsOf(await gateway.create(request, ALICE), "mcp_call")).toMatchObject([{ output }]);
    }
    expect(paid).toEqual(given.unpaid);

    for (const path of Object.keys(given.reads).filter((path) => /^\w+\/[\w-]+$/.test(path))) {
      expect((await send(path, { method: "DELETE" })).status).toBe(200);
    }
    // What was kept for retries of the unstored requests is deleted when a store opens after its time.
    travel(HOUR);
    await openStore();
    await expect.poll(rows).toEqual({ ...NO_ROWS, approvals: 1 });
  });
}
