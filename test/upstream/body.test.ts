import { expect, it } from "@effect/vitest";
import { Effect, Exit, FastCheck as fc, Scheduler } from "effect";
import { CANCELLED } from "../../src/domain/errors.ts";
import { PROTOCOLS } from "../../src/domain/protocols/mod.ts";
import { catchEarlyError } from "../../src/services/upstream/early_error.ts";
import { makeBodyBuffer, toStream } from "../../src/services/upstream/transport.ts";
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
  sse({ type: "response.created" }, { type: "response.failed", response: JSON.parse(ERROR) }),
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

const PIECE = Buffer.from("data");
const STEPS = 12;

it.each([
  ["a piece", (buffer) => buffer.add(PIECE), Exit.succeed([PIECE])],
  ["the end", (buffer) => buffer.end(), Exit.succeed([])],
  ["an error", (buffer) => buffer.end(CANCELLED), Exit.fail(CANCELLED)],
])("%s reaches a reader, at whichever step Effect has made it yield", (_, arrive, expected) => {
  const exits = Array.from({ length: STEPS }, (_, yieldAt) => {
    const buffer = makeBodyBuffer(() => undefined);
    const tasks = [];
    let step = 0;
    const scheduler = Scheduler.make((task) => tasks.push(task), () => step++ === yieldAt && 0);
    const reader = Effect.runFork(buffer.read, { scheduler });
    arrive(buffer);
    for (const task of tasks) task();
    return reader.unsafePoll();
  });
  expect(exits).toEqual(Array(STEPS).fill(expected));
});
