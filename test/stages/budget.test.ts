import { expect, it } from "@effect/vitest";
import { Deferred, Effect, Fiber, Layer, Option, Stream } from "effect";
import { ImageBudget, MediaSpool, UnavailableError } from "../../src/mod.ts";
import { budget } from "../../src/pipeline/mod.ts";
import { firstRound } from "../../src/testing/mod.ts";
import { mcpTool } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import {
  collect,
  gatewayCall,
  itemEvents,
  message,
  outline,
  testLayer,
  through,
} from "../support/stages.ts";

const layer = testLayer({
  servers: { s: { look: { run: () => Effect.die("budget runs nothing") } } },
});
const makeRound = firstRound({ model: "m", input: "hi", tools: [mcpTool("s")] });

const returned = (round, index, ...blocks) => ({
  _tag: "Returned",
  ...gatewayCall(round, index, "s__look"),
  result: { blocks },
});
const blob = (bytes) => ({
  _tag: "Blob",
  base64: bytes.toString("base64"),
  mimeType: "image/png",
  image: true,
});
const png = (width, height) => Effect.promise(() => solid(width, height).png().toBuffer());

it.scopedLive("downsizes an image for the model, and spools the original", () =>
  Effect.gen(function* () {
    const round = yield* makeRound;
    const original = yield* png(4000, 2000);
    const out = yield* through(budget(round), [
      ...itemEvents(0, message("a")),
      returned(round, 1, blob(original)),
    ]);
    expect(outline(out)).toEqual(["Open 0", "Delta 0", "Close 0", "Budgeted 1"]);

    const [{ ref, fit }] = out[3].result.blocks;
    expect(fit.images).toMatchObject([{ width: 2000, height: 1000 }]);
    const { bytes } = Option.getOrThrow(yield* (yield* MediaSpool).get("default", ref.id));
    expect(Buffer.concat(yield* collect(bytes)).equals(original)).toBe(true);
  }).pipe(Effect.provide(layer)));

/** An image budget that takes its time over any image until `release` is completed. */
const slowImages = (release) =>
  Layer.succeed(ImageBudget, {
    fit: (sources) =>
      Effect.forEach(sources, () =>
        Effect.as(Deferred.await(release), { _tag: "Omitted", reason: "slow" })),
  });

it.scopedLive("a small result does not wait for a large one", () =>
  Effect.gen(function* () {
    const round = yield* makeRound;
    const release = yield* Deferred.make();
    const events = [
      returned(round, 0, blob(yield* png(64, 64))),
      returned(round, 1, { _tag: "Text", text: "a" }),
    ];
    const stage = (input) =>
      Stream.tap(budget(round)(input), () => Deferred.succeed(release, undefined));
    const out = yield* Effect.provide(through(stage, events), slowImages(release));
    expect(outline(out)).toEqual(["Budgeted 1", "Budgeted 0"]);
  }).pipe(Effect.provide(layer)));

it.scopedLive("after the first result, a failure still reaches the reader and an interruption the source", () =>
  Effect.gen(function* () {
    const round = yield* makeRound;
    const first = Stream.succeed(returned(round, 0));
    expect(yield* Effect.flip(collect(budget(round)(Stream.concat(first, Stream.fail("boom"))))))
      .toBe("boom");

    const [waiting, stopped] = [yield* Deferred.make(), yield* Deferred.make()];
    const rest = Deferred.succeed(waiting, 1).pipe(
      Effect.zipRight(Effect.never),
      Effect.onInterrupt(() => Deferred.succeed(stopped, 1)),
    );
    const fiber = yield* Effect.fork(
      collect(budget(round)(Stream.concat(first, Stream.fromEffect(rest)))),
    );
    yield* Deferred.await(waiting);
    yield* Fiber.interrupt(fiber);
    expect(yield* Deferred.isDone(stopped)).toBe(true);
  }).pipe(Effect.provide(layer)));

it.scopedLive("halting the response does not wait for an image", () =>
  Effect.gen(function* () {
    const round = yield* makeRound;
    const fitting = through(budget(round), [returned(round, 0, blob(yield* png(64, 64)))]);
    const fiber = yield* Effect.fork(Effect.provide(fitting, slowImages(yield* Deferred.make())));
    yield* round.job.halt.stop(new UnavailableError({ code: "stop", message: "stop" }));
    expect(yield* Effect.flip(Fiber.join(fiber))).toMatchObject({ code: "stop" });
  }).pipe(Effect.provide(layer)));
