import { Effect, Exit, Scheduler } from "effect";
import { expect, test } from "vitest";
import { CANCELLED } from "../../src/domain/errors.ts";
import { makeInbox } from "../../src/services/upstream/transport.ts";

const PIECE = Buffer.from("data");
const STEPS = 12;

test.each([
  ["a piece", (inbox) => inbox.add(PIECE), Exit.succeed([PIECE])],
  ["the end", (inbox) => inbox.end(), Exit.succeed([])],
  ["an error", (inbox) => inbox.end(CANCELLED), Exit.fail(CANCELLED)],
])("%s reaches a reader, at whichever step Effect has made it yield", (_, arrive, expected) => {
  const exits = Array.from({ length: STEPS }, (_, yieldAt) => {
    const inbox = makeInbox(() => undefined);
    const tasks = [];
    let step = 0;
    const scheduler = Scheduler.make((task) => tasks.push(task), () => step++ === yieldAt && 0);
    const reader = Effect.runFork(inbox.read, { scheduler });
    arrive(inbox);
    for (const task of tasks) task();
    return reader.unsafePoll();
  });
  expect(exits).toEqual(Array(STEPS).fill(expected));
});
