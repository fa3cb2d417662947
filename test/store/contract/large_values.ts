import { setImmediate } from "node:timers/promises";
import { Duration, Effect } from "effect";
import { expect, test } from "vitest";
import { digest } from "../../../src/domain/ids.ts";
import { parseJson, stringifyJson } from "../../../src/domain/json.ts";
import { CHUNK_SIZE } from "../../../src/services/store/sql/chunks.ts";
import { removeExpired } from "../../../src/services/store/sql/expiry.ts";
import {
  approvalRequest,
  begin,
  HOUR,
  NO_ROWS,
  storeFile,
  storeTurn,
  travel,
  userItem,
} from "../support.ts";
import { noiseBytes } from "../../support/images.ts";

/** A prime period shows a chunk that is out of place. */
const BYTES = Buffer.alloc(2 * CHUNK_SIZE + 1, noiseBytes(251, 1));
const IMAGE_URL = `data:image/png;base64,${BYTES.toString("base64")}`;

export const RECORD = { id: "q", attempt: "a", lookup: "l", bodyDigest: "b", keepFor: 60_000 };
export const LARGE = { text: 'é😀\0"\ud800 '.repeat(CHUNK_SIZE / 4) };

export const writeEntry = ({ requests }, value, fields) =>
  requests.write(RECORD, {
    progress: "RanTool",
    entries: new Map([["call", value]]),
    events: [],
    release: true,
    ...fields,
  });

/** A failed comparison of the values themselves would print megabytes. */
export const digestOf = (value) => digest(stringifyJson(value));

export function largeValueContract(open) {
  test("a large file is stored once, for one tenant, and goes with its last owner", async () => {
    const { store, forTenant, rows } = await open();
    const input = [userItem([{ type: "input_image", image_url: IMAGE_URL }])];
    const result = { blocks: [{ _tag: "Blob", base64: BYTES.toString("base64") }] };
    await storeTurn(store, "r1", { input });
    await begin(store, "r2");
    await store.responses.attachMedia("r2", "media_1", { mimeType: "image/png", bytes: BYTES });
    await store.approvals.issue([approvalRequest("mcpr_1")], "r2");
    await store.approvals.claim("mcpr_1");
    await store.approvals.recordResult("mcpr_1", result);
    expect(await rows()).toMatchObject({ blobs: 1, chunks: 3 });

    const query = { limit: 1, order: "asc" };
    const { items } = await store.responses.inputItems("r1", query);
    expect(digest(items[0].content[0].image_url)).toBe(digest(IMAGE_URL));
    const { size } = await store.responses.inputItems("r1", { ...query, maxSize: 1 });
    expect(size).toBeGreaterThan(BYTES.length);
    expect(digestOf((await store.approvals.claim("mcpr_1")).result)).toBe(digestOf(result));

    const bob = forTenant("bob");
    expect((await bob.findMedia(["media_1"])).size).toBe(0);
    await bob.files.remove((await storeFile(bob, BYTES)).id);
    await store.responses.remove("r1");
    expect(BYTES.equals((await store.findMedia(["media_1"])).get("media_1").bytes)).toBe(true);
    expect(await store.findMediaSizes(["media_1"])).toEqual(new Map([["media_1", BYTES.length]]));
    await store.responses.remove("r2");
    expect(await rows()).toEqual(NO_ROWS);
  });

  test("two writers of one large file share its chunks, and retention removes them", async () => {
    const { db, store, rows } = await open();
    await Promise.all([storeFile(store, BYTES), storeFile(store, BYTES)]);
    expect(await rows()).toMatchObject({ files: 2, blobs: 1, chunks: 3 });
    travel(2 * HOUR);
    await Effect.runPromise(removeExpired(db, Duration.hours(1)));
    expect(await rows()).toEqual(NO_ROWS);
  });

  test("a large blob that format 1 kept in one row is read and deleted", async () => {
    const { db: { sql }, store, rows } = await open();
    const { id } = await storeFile(store, Buffer.from("small"));
    await Effect.runPromise(sql`UPDATE sluice_blobs SET bytes = ${BYTES}`);
    expect(BYTES.equals((await store.findMedia([id])).get(id).bytes)).toBe(true);
    await store.files.remove(id);
    expect(await rows()).toEqual(NO_ROWS);
  });

  test("a large entry is read back exactly, and can be replaced by any other", async () => {
    const { store, forTenant } = await open();
    await store.requests.create(RECORD);
    const exact = { id: parseJson("7301234567890123457"), text: "x".repeat(CHUNK_SIZE) };
    for (const value of [{}, LARGE, exact, null]) {
      await writeEntry(store, value);
      expect(digestOf(await store.requests.readEntry("q", "call"))).toBe(digestOf(value));
      expect(await forTenant("bob").requests.readEntry("q", "call")).toBeUndefined();
    }
  });

  test.each([
    ["is discarded", ({ store }) => store.requests.discard(RECORD, { isEmpty: false })],
    ["loses its response", ({ store }) => store.responses.remove("r")],
    ["expires", ({ db }) => (travel(HOUR), Effect.runPromise(removeExpired(db)))],
  ])("nothing is left of a large entry whose record %s", async (_, remove) => {
    const opened = await open();
    const { store, rows } = opened;
    await storeTurn(store, "r");
    await store.requests.create(RECORD);
    await writeEntry(store, LARGE, { storedResponse: "r" });
    expect((await rows()).chunks).toBeGreaterThan(1);
    await remove(opened);
    expect(await rows()).toMatchObject({ requests: 0, request_entries: 0, chunks: 0 });
  });

  test("a write that fails halfway leaves the earlier entry, and can be made again", async () => {
    const { store, rows } = await open();
    await store.requests.create(RECORD);
    await writeEntry(store, {});
    await expect(writeEntry(store, [LARGE, 1n])).rejects.toThrow(/BigInt/);
    expect([await store.requests.readEntry("q", "call"), (await rows()).chunks]).toEqual([{}, 0]);
    await writeEntry(store, LARGE);
    expect(digestOf(await store.requests.readEntry("q", "call"))).toBe(digestOf(LARGE));
  });

  test("other work runs while a large value is written, and while it is read", async () => {
    const { store } = await open();
    const turnsDuring = async (promise) => {
      const pending = Symbol();
      let turns = 0;
      while (await Promise.race([promise, setImmediate(pending)]) === pending) turns++;
      return turns;
    };
    await store.requests.create(RECORD);
    const text = "x".repeat(6 * CHUNK_SIZE);
    expect(await turnsDuring(writeEntry(store, text))).toBeGreaterThanOrEqual(4);
    expect(await turnsDuring(store.requests.readEntry("q", "call"))).toBeGreaterThanOrEqual(4);
  });
}
