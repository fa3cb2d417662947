import { expect, it } from "@effect/vitest";
import { Effect, FastCheck as fc } from "effect";
import { PROTOCOLS } from "../../src/domain/protocols/mod.ts";
import { catchEarlyError } from "../../src/services/upstream/early_error.ts";
import { toStream } from "../../src/services/upstream/transport.ts";
import { chunk, sse } from "../support/model.ts";
import { collect } from "../support/stages.ts";

const PREAMBLE = `: ping\n${sse(chunk({ role: "assistant", content: "", tool_calls: [] }))}`;
const ERROR = JSON.stringify({ error: { message: "Nö" } }, null, 1);
const LINE = ERROR.replaceAll("\n", "");

const REFUSALS = [
  PREAMBLE + sse(LINE),
  `event: error\n${sse(LINE)}`,
  `error: ${LINE}\n\n`,
  `\n${ERROR}`,
];
const ANSWERS = [
  PREAMBLE + sse(chunk({ content: "é" }), LINE),
  '{"choices":[{"message":{"content":"é"}}]}',
];

function inPieces(text, size) {
  const unread = [...Buffer.from(text)];
  return Effect.sync(() => unread.length > 0 ? [Uint8Array.from(unread.splice(0, size))] : []);
}

it.effect.prop(
  "an error before any output is caught, and an answer passes whole, however the bytes are split",
  [
    fc.constantFrom(...Object.values(PROTOCOLS)),
    fc.constantFrom(...REFUSALS, ...ANSWERS),
    fc.integer({ min: 1, max: 200 }),
  ],
  ([{ errors }, body, size]) =>
    Effect.gen(function* () {
      let answered = false;
      const out = yield* collect(toStream(catchEarlyError(inPieces(body, size), errors, {
        onError: (payload) =>
          Effect.succeed(inPieces(`caught ${JSON.stringify(payload).includes("Nö")}`, size)),
        onOutput: Effect.sync(() => answered = true),
      })));
      expect([Buffer.concat(out).toString(), answered]).toEqual(
        ANSWERS.includes(body) ? [body, true] : ["caught true", false],
      );
    }),
  { fastCheck: { seed: 5, numRuns: 120 } },
);
