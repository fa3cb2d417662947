import { FileSystem } from "@effect/platform";
import { Effect, Either, Stream, TestClock, TestContext } from "effect";
import { expect, test } from "vitest";
import { loadOnChange } from "../../src/cli/watch/files.ts";

test("a writer that stalls in the middle of a line is waited for", async () => {
  let text = "key: old\n";
  const fs = FileSystem.makeNoop({ readFile: () => Effect.sync(() => Buffer.from(text)) });
  const load = Effect.flatMap(FileSystem.FileSystem, ({ readFile }) => readFile("sluice.yaml"));
  const loaded = [];
  await Effect.gen(function* () {
    yield* Effect.fork(Stream.runForEach(
      loadOnChange(load),
      (outcome) => Effect.sync(() => loaded.push(String(Either.getOrThrow(outcome)))),
    ));
    for (
      const [written, pause] of [
        [text, "1 second"],
        ["key: n", "1800 millis"],
        ["key: new\n", "400 millis"],
        ["key: last", "2200 millis"],
      ]
    ) {
      text = written;
      yield* TestClock.adjust(pause);
    }
  }).pipe(
    Effect.provideService(FileSystem.FileSystem, fs),
    Effect.provide(TestContext.TestContext),
    Effect.runPromise,
  );
  expect(loaded).toEqual(["key: old\n", "key: new\n", "key: last"]);
});
