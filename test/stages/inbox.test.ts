import { Effect, Exit, Scheduler } from "effect";
import { expect, test } from "vitest";
import { CANCELLED } from "../../src/domain/errors.ts";
import { makeBodyBuffer } from "../../src/services/upstream/transport.ts";

const PIECE = Buffer.from("data");
const STEPS = 12;

test.each([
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
