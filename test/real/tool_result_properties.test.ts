import { expect, it } from "@effect/vitest";
import { Effect, FastCheck as fc } from "effect";
import sharp from "sharp";
import { Gateway } from "../../src/mod.ts";
import { checkStream, ScriptedUpstream } from "../../src/testing/mod.ts";
import { mcpTool } from "../support/gateway.ts";
import {
  animation,
  blankPng,
  bmp,
  heicHeader,
  noise,
  noiseBytes,
  solid,
} from "../support/images.ts";
import { calling, DONE } from "../support/mcp.ts";
import { APIS, imagesIn, resultsIn } from "../support/model.ts";
import { collect, testLayer } from "../support/stages.ts";

const images = { maxEdge: 300, maxSize: 60_000, maxCount: 5, maxTotalSize: 120_000 };
const RESULT_TEXT = 4096;

const files = await Promise.all([
  solid(64, 64).png(),
  solid(900, 500).jpeg(),
  solid(280, 3000).png(),
  solid(1, 290).png(),
  noise(290, 290).png(),
  noise(110, 110).png(),
  solid(40, 40).webp(),
  solid(40, 40).tiff(),
  (await animation(40, 40)).gif(),
].map((image) => image.toBuffer()));

const base64 = fc.oneof(
  {
    weight: 6,
    arbitrary: fc.constantFrom(
      ...files,
      bmp(40, 40, () => [1, 2, 3]),
      blankPng(9000, 9000),
      heicHeader(),
      noiseBytes(9000),
    ),
  },
  fc.tuple(fc.constantFrom(...files), fc.nat(400)).map(([file, end]) => file.subarray(0, end)),
).map((bytes) => bytes.toString("base64"));

const mimeType = fc.constantFrom(
  "image/png",
  "image/svg+xml",
  "text/plain",
  "audio/wav",
  "",
  "x\r\ny",
);
const text = fc.oneof(
  fc.tuple(fc.fullUnicodeString(), fc.nat(2000)).map(([piece, times]) => `${piece} `.repeat(times)),
  base64.map((data) => `data:image/png;base64,${data}`),
);
const block = fc.oneof(
  {
    weight: 4,
    arbitrary: fc.record({ type: fc.constantFrom("image", "audio"), data: base64, mimeType }),
  },
  fc.record({ type: fc.constant("resource"), resource: fc.record({ blob: base64, mimeType }) }),
  fc.record({ type: fc.constant("text"), text }),
  fc.record({ type: fc.constant("resource_link"), uri: text, name: text }),
  fc.jsonValue({ maxDepth: 2 }),
);
const result = fc.record({
  content: fc.array(block, { maxLength: 9 }),
  structuredContent: fc.record({ text }),
  isError: fc.boolean(),
}, { requiredKeys: ["content"] });

it.live.prop(
  "whatever a tool returns, the next request is within budget",
  [fc.constantFrom(...APIS), fc.array(result, { minLength: 1, maxLength: 3 })],
  ([api, results]) =>
    Effect.gen(function* () {
      const events = yield* collect(
        Gateway.stream({ model: "m", input: "hi", tools: [mcpTool("s")] }),
      );
      expect(checkStream(events).status).toBe("completed");

      for (const sent of yield* (yield* ScriptedUpstream).requests) {
        const urls = imagesIn(sent);
        expect(urls.length).toBeLessThanOrEqual(images.maxCount);
        expect(urls.map((url) => url.split(",")[1]).join("").length).toBeLessThanOrEqual(
          images.maxTotalSize,
        );
        for (const [head, data] of urls.map((url) => url.split(","))) {
          const { info } = yield* Effect.promise(() =>
            sharp(Buffer.from(data, "base64")).raw().toBuffer({ resolveWithObject: true })
          );
          expect(head).toMatch(/^data:image\/(png|jpeg);base64$/);
          expect(data.length).toBeLessThanOrEqual(images.maxSize);
          expect([info.width, info.height].every((edge) => edge >= 32 && edge <= images.maxEdge))
            .toBe(true);
        }
        for (const shown of resultsIn(sent)) {
          expect(Buffer.byteLength(shown)).toBeLessThanOrEqual(RESULT_TEXT);
          expect(shown).not.toMatch(/iVBORw0KGgo[\w+/]{64}|[\w+/]{2048}/);
        }
      }
    }).pipe(Effect.provide(testLayer({
      script: [...results.map((_, i) => calling(["get", { i }])), DONE],
      servers: { s: { get: { run: ({ i }) => Effect.succeed(results[i]) } } },
      config: {
        upstreams: { u: { url: "http://u.example", api, images } },
        limits: { resultText: RESULT_TEXT },
      },
    }))),
  { fastCheck: { seed: 4, numRuns: 40 } },
);
