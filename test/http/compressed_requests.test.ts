import { buffer } from "node:stream/consumers";
import { brotliCompressSync, constants, gzipSync } from "node:zlib";
import { expect, onTestFinished, test } from "vitest";
import { toWebHandler } from "../../src/http/mod.ts";
import { ENCODINGS, ZSTD_END, zstdBomb, zstdHeader, zstdSpaces } from "../support/compression.ts";
import { inFlightOf, startWithModel } from "../support/gateway.ts";
import { heldTurn, startModel } from "../support/model.ts";

const REQUEST = JSON.stringify({ model: "m", input: "Ebb or flood? 潮" });

/** The output of `zstd -3` for a request whose input is `TIDES`. It has four blocks and a checksum. */
const FROM_ZSTD = Buffer.from(
  "KLUv/QRYlAEAZAJ7Im1vZGVsIjoibSIsImlucHV0IjoiSGlnaCB0aWRlLCBsb3cuIAIA0v84M2aF8gRMAAAIIAEA/P85EAJMAAAISAEA/P85EAJVAAAYbCJ9AQCy6A6EaQkqqg==",
  "base64",
);
const TIDES = "High tide, low tide. ".repeat(20_000);

const encoded = (body, encoding) => ({
  method: "POST",
  body,
  headers: { "content-encoding": encoding },
});

async function send(body, encoding, config) {
  const { gateway, model } = await startWithModel([{ text: "Ebb." }], config);
  const http = await gateway.post({}, encoded(body, encoding));
  const { error } = await http.json();
  return { gateway, status: http.status, ...error, read: model.requests[0]?.messages[0].content };
}

test.each(ENCODINGS)("reads a request in %s", async (_, header, create) => {
  const sent = await send(await buffer(create().end(REQUEST)), header);
  expect(sent).toMatchObject({ status: 200, read: "Ebb or flood? 潮" });
});

test("reads what the zstd command writes, also after a frame to skip", async () => {
  const skippable = Buffer.from([0x50, 0x2a, 0x4d, 0x18, 2, 0, 0, 0, 7, 7]);
  expect((await send(FROM_ZSTD, "zstd")).read).toBe(TIDES);
  expect((await send(Buffer.concat([skippable, FROM_ZSTD]), "zstd")).read).toBe(TIDES);
});

test("undoes two encodings, the last one first", async () => {
  expect((await send(gzipSync(FROM_ZSTD), "zstd, gzip")).read).toBe(TIDES);
});

test("a web handler reads a compressed request", async () => {
  const model = await startModel([{ text: "Ebb." }]);
  const { handler, dispose } = toWebHandler({ upstreams: { local: { url: model.url } } });
  onTestFinished(dispose);
  await handler(new Request("https://app.example/v1/responses", encoded(FROM_ZSTD, "zstd")));
  expect(model.requests[0].messages[0].content).toBe(TIDES);
});

const SPACES = Buffer.alloc(2 ** 24, " ");
const QUICKLY = { params: { [constants.BROTLI_PARAM_QUALITY]: 1 } };

test.each([
  ["gzip", () => gzipSync(SPACES)],
  ["br", () => brotliCompressSync(SPACES, QUICKLY)],
  ["zstd", zstdBomb],
])("refuses %s that expands past limits.requestSize", async (encoding, bomb) => {
  const sent = await send(bomb(), encoding, { limits: { requestSize: "4MiB" } });
  expect(sent).toMatchObject({ status: 413, message: expect.stringContaining("requestSize") });
  await expect.poll(() => inFlightOf(sent.gateway)).toBe(0);
});

test("counts the expanded body against limits.inFlight", async () => {
  const limits = { requestSize: "4MiB", messageSize: "4MiB", inFlight: "4MiB" };
  const { gateway } = await startWithModel([heldTurn("Ebb", ".").turn], { limits });
  const first = await gateway.post({ stream: true, input: "tide ".repeat(200_000) });
  const http = await gateway.post({}, encoded(gzipSync(SPACES), "gzip"));
  expect([http.status, await http.text()]).toEqual([503, expect.stringContaining("inFlight")]);
  await first.body.cancel();
});

/** It still decodes, to a request with other text. */
const corrupted = FROM_ZSTD.map((byte, at) => at === FROM_ZSTD.indexOf("tide") ? byte ^ 1 : byte);
const tinyBlocks = Buffer.concat([zstdHeader(), Buffer.alloc(40_000, zstdSpaces(1)), ZSTD_END]);

test.each([
  ["plain text", "gzip", REQUEST, "incorrect header check"],
  ["plain text", "zstd", REQUEST, "incorrect header check"],
  ["plain text", "br", REQUEST, "'br'"],
  ["a cut body", "gzip", gzipSync(REQUEST).subarray(0, -4), "unexpected end"],
  ["a cut body", "zstd", FROM_ZSTD.subarray(0, -9), "unexpected end"],
  ["a changed byte", "zstd", corrupted, "incorrect data check"],
  ["a window of 1 GiB", "zstd", Buffer.concat([zstdHeader(30), ZSTD_END]), "8 MiB"],
  ["blocks of one byte", "zstd", tinyBlocks, "too many small blocks"],
])("refuses %s as %s, and says why", async (_, encoding, body, why) => {
  expect(await send(body, encoding)).toMatchObject({
    status: 400,
    code: "invalid_encoding",
    message: expect.stringContaining(why),
  });
});

test.each(["lz4", "gzip, gzip, gzip, gzip"])("refuses the encoding %s", async (encoding) => {
  expect(await send(REQUEST, encoding)).toMatchObject({
    status: 415,
    message: expect.stringContaining("gzip, deflate, br or zstd"),
  });
});
