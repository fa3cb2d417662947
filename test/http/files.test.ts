// The Files API, as the openai SDK uses it.
import { createReadStream, writeFileSync } from "node:fs";
import { join } from "node:path";
import { HttpRouter } from "@effect/platform";
import { NodeHttpServer } from "@effect/platform-node";
import { it } from "@effect/vitest";
import { Effect, Layer } from "effect";
import OpenAI from "openai";
import OpenAI7, { toStreamingFile } from "openai-7";
import { describe, expect, onTestFinished, test } from "vitest";
import { router, toWebHandler } from "../../src/http/mod.ts";
import { listen } from "../../src/http/server.ts";
import { Store } from "../../src/mod.ts";
import { HOUR, openDatabase, range, sqliteUrl, travel } from "../store/support.ts";
import { contentOf, filesOf, upload } from "../support/files.ts";
import { ANN, apiKeys, inFlightOf, scrape, startGateway } from "../support/gateway.ts";
import { noise, noiseBytes } from "../support/images.ts";
import { scratchFolder } from "../support/process.ts";
import { testLayer } from "../support/stages.ts";

const BYTES = noiseBytes(300_000, 1);

const namesIn = async (list, each = () => Promise.resolve()) => {
  const names = [];
  for await (const file of list) {
    names.push(file.filename);
    await each(file);
  }
  return names.join("");
};

describe.each([[6, OpenAI], [7, OpenAI7]])("version %i of the SDK", (_, Sdk) => {
  const start = async (config = {}) => filesOf(await startGateway(config), { Sdk });

  test("uploads, retrieves, downloads and deletes a file", async () => {
    const files = await start();
    const path = join(scratchFolder(), "résumé 报告 🦆.bin");
    writeFileSync(path, BYTES);
    const file = await files.create({ purpose: "assistants", file: createReadStream(path) });
    const { id } = file;
    expect(file).toEqual({
      object: "file",
      id: expect.stringMatching(/^file-[0-9a-f]{32}$/),
      purpose: "assistants",
      filename: "résumé 报告 🦆.bin",
      bytes: BYTES.length,
      created_at: expect.closeTo(Date.now() / 1000, -3),
      expires_at: null,
      status: "processed",
      status_details: null,
    });
    expect([await files.retrieve(id), await files.waitForProcessing(id)]).toEqual([file, file]);
    expect((await contentOf(files, file)).equals(BYTES)).toBe(true);
    expect(await files.delete(id)).toEqual({ object: "file", id, deleted: true });
    for (const method of ["retrieve", "content", "delete"]) {
      await expect(files[method](id)).rejects.toMatchObject({
        status: 404,
        error: { message: `No such File object: ${id}`, param: "id", code: null },
      });
    }
  });

  test("lists in pages, even while each file is deleted", async () => {
    const files = await start();
    const ids = [];
    for (const i of range(7)) {
      ids.push((await upload(files, "x", `${i}`, { purpose: i % 2 ? "vision" : "evals" })).id);
    }
    expect(await (await files.list({ limit: 2 }).asResponse()).json())
      .toMatchObject({ object: "list", first_id: ids[6], last_id: ids[5], has_more: true });
    expect((await files.list({ limit: 7 })).has_more).toBe(false);
    expect(await namesIn(files.list())).toBe("6543210");
    expect(await namesIn(files.list({ limit: 2, order: "asc", after: ids[1] }))).toBe("23456");
    const remove = ({ id }) => files.delete(id);
    expect(await namesIn(files.list({ limit: 1, purpose: "vision" }), remove)).toBe("531");
    expect(await namesIn(files.list({ limit: 3, order: "asc" }), remove)).toBe("0246");
    expect((await files.list()).data).toEqual([]);
  });

  test("sets a file's lifetime", async () => {
    const gateway = await startGateway({});
    const files = filesOf(gateway, { Sdk });
    const expires_after = { anchor: "created_at", seconds: 3600 };
    const brief = await upload(files, "x", "brief", { expires_after });
    const batch = await upload(files, "x", "batch", { purpose: "batch" });
    expect([brief, batch].map((file) => file.expires_at - file.created_at))
      .toEqual([3600, 30 * 86_400]);
    travel(HOUR + 1000);
    expect(await namesIn(files.list())).toBe("batch");
    await expect(files.content(brief.id)).rejects.toMatchObject({ status: 404 });
    expect((await fetch(`${gateway.url}/v1/media/${brief.id}`)).status).toBe(404);
  });

  test("is told by name of a file that is too large", async () => {
    const files = await start({ limits: { fileSize: "1 MiB", requestSize: 1000 } });
    expect((await upload(files, Buffer.alloc(2 ** 20))).bytes).toBe(2 ** 20);
    for (const size of [2 ** 20 + 1, 2 ** 24]) {
      await expect(upload(files, Buffer.alloc(size))).rejects.toMatchObject({
        status: 413,
        code: "file_too_large",
        message: "413 The file is larger than 1 MiB (limits.fileSize).",
      });
    }
    expect((await files.list()).data).toHaveLength(1);
  });
});

test("a stream of unknown length is stored, or refused once it is too long", async () => {
  const gateway = await startGateway({ limits: { fileSize: "1 MiB" } });
  const files = filesOf(gateway, { Sdk: OpenAI7 });
  const send = (count) => {
    const pieces = ReadableStream.from(range(count).map(() => BYTES));
    return files.create({ file: toStreamingFile(pieces, 'a "b".bin'), purpose: "user_data" });
  };
  const file = await send(3);
  expect(file.filename).toBe('a "b".bin');
  expect((await contentOf(files, file)).equals(Buffer.concat([BYTES, BYTES, BYTES]))).toBe(true);
  await expect(send(60)).rejects.toMatchObject({ status: 413, code: "file_too_large" });
  await expect.poll(() => inFlightOf(gateway)).toBe(0);
});

const PNG = await noise(4, 4).png().toBuffer();

test.each([
  ["%PDF-1.7", "scan.txt", "text/html", "application/pdf", "attachment", "scan.txt.pdf"],
  [PNG, "Photo.PNG", "", "image/png", "inline", "Photo.PNG"],
  ["", "报.txt", "", "text/plain; charset=utf-8", "inline", "%E6%8A%A5.txt"],
  ["{}", "a.json", "application/json", "application/json", "attachment", "a.json"],
  ["<script>", "it's.html", "image/png", "text/html", "attachment", "it%27s.html"],
  ["a,b", "txt", "text/csv;x=y", "text/csv", "attachment", "txt.csv"],
  ["MZ", "a\u202e.exe", "a/b'c", "application/octet-stream", "attachment", "a_.exe.bin"],
  ["x", "a", "application/x-sluice-base64", "application/octet-stream", "attachment", "a.bin"],
])("download %# has a safe type and name", async (content, name, type, served, how, savedAs) => {
  const files = filesOf(await startGateway({}));
  const { id } = await upload(files, content, name, { type });
  const response = await files.content(id);
  expect(Buffer.from(await response.arrayBuffer())).toEqual(Buffer.from(content));
  const ending = savedAs.split(".").at(-1).toLowerCase();
  expect(Object.fromEntries(response.headers)).toMatchObject({
    "content-type": served,
    "content-disposition": `${how}; filename="${id}.${ending}"; filename*=UTF-8''${savedAs}`,
    "content-security-policy": "default-src 'none'; sandbox",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
  });
});

test("files need a key, belong to its tenant, and are logged and counted", async () => {
  const origin = "https://app.example";
  const gateway = await startGateway({ apiKeys, allowOrigins: [origin] });
  const [ann, bob, nobody] = [apiKeys.ann, apiKeys.bob, "wrong"]
    .map((apiKey) => filesOf(gateway, { apiKey, defaultHeaders: { origin } }));
  const { id } = await upload(ann, BYTES, "secret plans");
  for (const method of ["retrieve", "content", "delete"]) {
    await expect(bob[method](id)).rejects.toMatchObject({ status: 404 });
    await expect(nobody[method](id)).rejects.toMatchObject({ status: 401 });
  }
  await expect(upload(nobody, BYTES)).rejects.toMatchObject({ status: 401 });
  await expect(nobody.list()).rejects.toMatchObject({ status: 401 });
  expect((await bob.list()).data).toEqual([]);
  const { headers } = await ann.list().asResponse();
  expect(headers.get("access-control-allow-origin")).toBe(origin);
  expect(gateway.logs.join("\n")).toMatch(/POST \/v1\/files.*tenant=ann.*status=200/);
  expect(gateway.logs.join("\n")).not.toContain("secret plans");
  expect(Object.keys(await scrape(gateway, ANN)).join()).toContain('route="/v1/files/:id/content"');
});

test("two gateways on one SQLite file share their files", async () => {
  const store = sqliteUrl();
  const [a, b] = [filesOf(await startGateway({ store })), filesOf(await startGateway({ store }))];
  const [first, second] = [await upload(a, BYTES, "a"), await upload(b, BYTES, "b")];
  expect(await (await openDatabase(store)).rows()).toMatchObject({ files: 2, blobs: 1 });
  await b.delete(first.id);
  expect((await a.list()).data).toEqual([second]);
  expect((await contentOf(a, second)).equals(BYTES)).toBe(true);
});

test("a store that keeps no files says so", async () => {
  const { service } = await (await openDatabase("memory")).openStore();
  const forTenant = (tenant) => ({ ...service.forTenant(tenant), files: undefined });
  const services = Layer.succeed(Store, { ...service, forTenant });
  await expect(upload(filesOf(await startGateway({}, { services })), "x")).rejects
    .toMatchObject({ status: 404, code: "files_not_supported" });
});

async function expectRoundTrip(files) {
  expect((await contentOf(files, await upload(files, BYTES))).equals(BYTES)).toBe(true);
}

test("the web handler serves files", async () => {
  const { handler, dispose } = toWebHandler({ limits: { fileSize: BYTES.length } });
  onTestFinished(dispose);
  // The SDK first fetches a data URL, to see whether it can send a form.
  const send = Object.assign((url, init) => handler(new Request(url, init)), { Response });
  const files = filesOf({ url: "http://localhost" }, { fetch: send });
  await expectRoundTrip(files);
  await expect(upload(files, Buffer.alloc(2 ** 20))).rejects.toMatchObject({ status: 413 });
});

it.scopedLive("a mounted router serves files", () =>
  Effect.gen(function* () {
    const app = HttpRouter.mount(HttpRouter.empty, "/ai", router);
    const url = yield* listen(yield* NodeHttpServer.makeHandler(app), "127.0.0.1", 0);
    yield* Effect.promise(() => expectRoundTrip(filesOf({ url: `${url}/ai` })));
  }).pipe(Effect.provide(testLayer())));
