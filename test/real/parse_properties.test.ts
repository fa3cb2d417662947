import { describe, expect, it } from "@effect/vitest";
import { Effect, FastCheck as fc } from "effect";
import { parse } from "../../src/pipeline/mod.ts";
import { firstRound } from "../../src/testing/mod.ts";
import { APIS, sse } from "../support/model.ts";
import { testLayer, through } from "../support/stages.ts";

describe.each(APIS)("parse, on the %s API,", async (api) => {
  const round = await firstRound({ model: "m", input: "hi" }).pipe(
    Effect.provide(testLayer({ config: { upstreams: { u: { url: "http://u.example", api } } } })),
    Effect.scoped,
    Effect.runPromise,
  );

  it.scoped.prop(
    "ends well-formed whatever JSON the server sends",
    [fc.array(fc.dictionary(
      fc.constantFrom("type", "choices", "item", "response", "output_index", "delta", "usage"),
      fc.oneof(
        fc.jsonValue({ maxDepth: 2 }),
        fc.constantFrom(
          "response.output_item.added",
          "response.output_item.done",
          "response.output_text.delta",
          "response.completed",
        ),
        fc.record({
          type: fc.constantFrom("message", "function_call", "reasoning"),
          name: fc.string(),
          content: fc.jsonValue({ maxDepth: 2 }),
        }),
        fc.array(
          fc.record({
            delta: fc.dictionary(
              fc.constantFrom("content", "tool_calls", "reasoning", "reasoning_details"),
              fc.jsonValue({ maxDepth: 2 }),
            ),
          }),
        ),
      ),
    ))],
    ([junk]) =>
      Effect.gen(function* () {
        const events = yield* through(parse(round), [Buffer.from(sse(...junk))]);
        const indexes = (tag) =>
          events.filter(({ _tag }) => _tag === tag).map(({ index }) => index).sort();
        expect(indexes("Close")).toEqual([...new Set(indexes("Open"))]);
        expect(events.findIndex(({ _tag }) => _tag === "End")).toBe(events.length - 1);
      }),
    { fastCheck: { seed: 2, numRuns: 150 } },
  );
});
