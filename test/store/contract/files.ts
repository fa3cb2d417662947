import { Duration } from "effect";
import { expect, test } from "vitest";
import { noiseBytes } from "../../support/images.ts";
import {
  begin,
  HOUR,
  imageItem,
  NO_ROWS,
  range,
  storeFile,
  storeTurn,
  travel,
} from "../support.ts";

const idsOf = (uploads) => uploads.map(({ id }) => id);

export function fileContract(open) {
  test.each([0, 3000])("a file of %i bytes is media under its id, for one tenant", async (size) => {
    const { store, forTenant, rows } = await open();
    const bytes = noiseBytes(size, 1);
    const upload = await storeFile(store, bytes, { filename: "résumé '报告'.pdf" });
    const { id } = upload;
    expect(await store.files.find([id, "file-unknown", "\0"])).toEqual(new Map([[id, upload]]));
    const media = (await store.findMedia([id])).get(id);
    expect([media.mimeType, Buffer.from(media.bytes)]).toEqual(["application/pdf", bytes]);
    expect(await store.findMediaSizes([id])).toEqual(new Map([[id, size]]));

    const bob = forTenant("bob");
    expect([(await bob.files.find([id])).size, (await bob.findMedia([id])).size]).toEqual([0, 0]);
    expect(await bob.files.list({ limit: 9, order: "asc" })).toEqual([]);
    expect([await bob.files.remove(id), await store.files.remove("\0")]).toEqual([false, false]);

    expect([await store.files.remove(id), await store.files.remove(id)]).toEqual([true, false]);
    expect(await rows()).toEqual(NO_ROWS);
  });

  test.each([8 * 2 ** 20, 9_000_001])("a file of %i bytes is read back whole", async (size) => {
    const { store } = await open();
    // A prime period shows a slice that is out of place, and lets PostgreSQL compress the file.
    const bytes = Buffer.alloc(size, noiseBytes(251, 1));
    const { id } = await storeFile(store, bytes);
    expect(bytes.equals((await store.findMedia([id])).get(id).bytes)).toBe(true);
  });

  test("one content is stored once, until its last owner is deleted", async () => {
    const { store, rows } = await open();
    const bytes = noiseBytes(3000, 7);
    const [first, second] = [await storeFile(store, bytes), await storeFile(store, bytes)];
    await storeTurn(store, "a", { input: [imageItem("the same bytes", 7)] });
    expect(await rows()).toMatchObject({ files: 2, blobs: 1 });

    await store.files.remove(first.id);
    await store.responses.remove("a");
    expect(Buffer.from((await store.findMedia([second.id])).get(second.id).bytes)).toEqual(bytes);
    await storeTurn(store, "b", { input: [imageItem("the same bytes", 7)] });
    await store.files.remove(second.id);
    expect(await rows()).toMatchObject({ files: 0, blobs: 1 });
    await store.responses.remove("b");
    expect(await rows()).toEqual(NO_ROWS);
  });

  test("a large upload shares its blob with the same bytes from a tool", async () => {
    const { store, rows } = await open();
    const bytes = noiseBytes(600_000, 3);
    await storeFile(store, bytes);
    await begin(store, "a");
    await store.responses.attachMedia("a", "media_1", { mimeType: "audio/wav", bytes });
    expect(await rows()).toMatchObject({ media: 2, blobs: 1 });
  });

  test("an upload keeps its bytes while another file with those bytes is deleted", async () => {
    const { store } = await open();
    const bytes = noiseBytes(3000, 2);
    let { id } = await storeFile(store, bytes);
    for (const round of range(40)) {
      [{ id }] = await Promise.all([storeFile(store, bytes), store.files.remove(id)]);
      expect((await store.findMediaSizes([id])).get(id), `round ${round}`).toBe(3000);
    }
  });

  test("a list goes on in either order, after a file that is there or not", async () => {
    const { store } = await open();
    const uploads = [];
    for (const i of range(6)) {
      const fields = { createdAt: 1000 + Math.floor(i / 3), purpose: i % 2 ? "vision" : "batch" };
      uploads.push(await storeFile(store, Buffer.from("x"), fields));
    }
    const list = (query) => store.files.list({ limit: 9, order: "asc", ...query });
    expect(await list()).toEqual(uploads);
    expect(await list({ order: "desc", limit: 4 })).toEqual(uploads.slice(2).toReversed());
    expect(await list({ purpose: "vision", limit: 2 })).toEqual([uploads[1], uploads[3]]);
    expect(await list({ purpose: "\0" })).toEqual([]);
    await store.files.remove(uploads[1].id);
    expect(await list({ after: uploads[1] })).toEqual(uploads.slice(2));
    expect(await list({ after: uploads[3], order: "desc" })).toEqual([uploads[2], uploads[0]]);
  });

  test("a file expires at its own time, or with retention", async () => {
    const { store, rows, openStore } = await open();
    const expiring = (seed, hours) =>
      storeFile(store, noiseBytes(9, seed), { expiresAt: Date.now() + hours * HOUR });
    const [brief, other, long] = [
      await expiring(1, 1),
      await expiring(2, 1),
      await expiring(3, 99),
    ];
    const kept = await storeFile(store, noiseBytes(9, 4));

    travel(2 * HOUR);
    expect([...(await store.files.find([brief.id, long.id])).values()]).toEqual([long]);
    expect(idsOf(await store.files.list({ limit: 9, order: "asc" }))).toEqual([long.id, kept.id]);
    expect(await store.files.remove(other.id)).toBe(false);
    await openStore();
    await expect.poll(rows).toEqual({ ...NO_ROWS, files: 2, media: 2, blobs: 2 });

    travel(9 * HOUR);
    const recent = await storeFile(store, noiseBytes(9, 5));
    await openStore({ retention: Duration.hours(10) });
    await expect.poll(rows).toEqual({ ...NO_ROWS, files: 1, media: 1, blobs: 1 });
    expect((await store.files.find([recent.id])).size).toBe(1);
  });
}
