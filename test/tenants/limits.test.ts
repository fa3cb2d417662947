import { expect, it, test } from "@effect/vitest";
import { Effect, TestClock } from "effect";
import { Gateway } from "../../src/mod.ts";
import { ANN, apiKeys, BOB, startWithModel } from "../support/gateway.ts";
import { heldTurn } from "../support/model.ts";
import { testLayer } from "../support/stages.ts";

test("a tenant at its limit of open responses gets 429, and others do not", async () => {
  const { turn, release } = heldTurn("Half", "");
  const { gateway } = await startWithModel(() => turn, {
    apiKeys,
    tenantLimits: { "*": { openResponses: 1 }, bob: { openResponses: 2 } },
  });
  const open = [];
  for (const [headers, limit] of [[ANN, 1], [BOB, 2]]) {
    for (let i = 0; i < limit; i++) open.push(await gateway.post({ stream: true }, { headers }));
    const refusal = await gateway.refused({}, headers);
    expect(refusal).toMatchObject({
      status: 429,
      type: "rate_limit_error",
      code: "rate_limit_exceeded",
      message: expect.stringContaining(`${limit} open at once (tenantLimits: openResponses)`),
    });
    expect(refusal.headers.get("retry-after")).toBe("1");
  }

  release();
  for (const http of open) expect((await gateway.read(http)).response.status).toBe("completed");
  await expect.poll(async () => (await gateway.post({}, { headers: ANN })).status).toBe(200);
});

const tenantLimits = {
  "*": { responsesPerMinute: 3 },
  bob: { responsesPerMinute: 7 },
  cat: { openResponses: 1 },
};

/** Opens a response and keeps it open. Returns "ok", or the seconds to wait. */
const openResponse = (tenant) =>
  Effect.flatMap(Gateway, (gateway) => gateway.open({ model: "m", input: "hi" }, { tenant })).pipe(
    Effect.match({ onSuccess: () => "ok", onFailure: ({ retryAfter }) => retryAfter }),
  );

it.effect.each([
  ["leaves as many places free as it takes", { apiKeys }, [4, 2]],
  ["takes every place if it has the only key", { apiKeys: { ann: apiKeys.ann } }, [8, 0]],
  ["takes every place if there are no keys", {}, [8, 0]],
  ["gets what its own limit says", { apiKeys, tenantLimits: { ann: { openResponses: 7 } } }, [
    7,
    1,
  ]],
])(
  "a tenant that opens all the responses it can %s",
  ([, config, expected]) =>
    Effect.gen(function* () {
      for (const [i, tenant] of ["ann", "bob"].entries()) {
        const outcomes = yield* Effect.replicateEffect(openResponse(tenant), 10);
        expect(outcomes.filter((outcome) => outcome === "ok")).toHaveLength(expected[i]);
      }
    }).pipe(
      Effect.scoped,
      Effect.provide(testLayer({ config: { ...config, limits: { openResponses: 8 } } })),
    ),
);

const attempts = (tenant, times) =>
  Effect.replicateEffect(Effect.scoped(openResponse(tenant)), times);

it.effect("a minute's responses may come at once, and Retry-After is when the next may", () =>
  Effect.gen(function* () {
    expect(yield* attempts("ann", 5)).toEqual(["ok", "ok", "ok", "20", "20"]);
    expect(yield* attempts("bob", 8)).toEqual([...Array(7).fill("ok"), "9"]);
    expect(yield* attempts("constructor", 4)).toEqual(["ok", "ok", "ok", "20"]);

    yield* TestClock.adjust(19_999);
    expect(yield* attempts("ann", 1)).toEqual(["1"]);
    yield* TestClock.adjust(1);
    expect(yield* attempts("ann", 2)).toEqual(["ok", "20"]);
    yield* TestClock.adjust("1 hour");
    expect(yield* attempts("ann", 4)).toEqual(["ok", "ok", "ok", "20"]);
  }).pipe(Effect.provide(testLayer({ config: { tenantLimits } }))));

it.effect("an override keeps the defaults that it omits, and a refusal uses no token", () =>
  Effect.gen(function* () {
    const whileOneIsOpen = Effect.scoped(Effect.zipRight(openResponse("cat"), attempts("cat", 4)));
    expect(yield* whileOneIsOpen).toEqual(["1", "1", "1", "1"]);
    expect(yield* attempts("cat", 3)).toEqual(["ok", "ok", "20"]);
  }).pipe(Effect.provide(testLayer({ config: { tenantLimits } }))));
