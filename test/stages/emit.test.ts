import { expect, it } from "@effect/vitest";
import { Effect, Stream } from "effect";
import { Store, UpstreamError } from "../../src/mod.ts";
import { emit } from "../../src/pipeline/mod.ts";
import { checkStream, firstRound } from "../../src/testing/mod.ts";
import { mcpTool, typesOf } from "../support/gateway.ts";
import {
  call,
  collect,
  COMPLETED,
  gatewayCall,
  itemEvents,
  message,
  testLayer,
} from "../support/stages.ts";

const layer = testLayer({
  servers: { s: { look: { run: () => Effect.die("emit runs nothing") } } },
});
const makeRound = firstRound({ model: "m", input: "hi", tools: [mcpTool("s")] });
const ERROR = new UpstreamError({ status: 503, code: "busy", message: "Busy" });

const twoRounds = (round) => {
  const look = gatewayCall(round, 0, "s__look");
  return [
    { _tag: "Underway" },
    { _tag: "ListingStarted", label: "s" },
    { _tag: "Listed", label: "s", tools: [look.tool.server.listed] },
    { _tag: "CallOpened", ...look },
    { _tag: "CallReady", ...look },
    ...itemEvents(1, message("Looking")),
    {
      _tag: "ModelDone",
      outcome: COMPLETED,
      usage: { input: 5, cached: 1, output: 2, reasoning: 1 },
    },
    { _tag: "CallStarted", index: 0 },
    {
      _tag: "Settled",
      ...look,
      result: { blocks: [{ _tag: "Text", text: "seen" }] },
      modelView: [],
    },
    { _tag: "Next", state: round.state },
    ...itemEvents(0, call("own", '{"a":1}', "call_1")),
    {
      _tag: "ModelDone",
      outcome: COMPLETED,
      usage: { input: 9, cached: 5, output: 1, reasoning: 0 },
    },
    { _tag: "Finish", outcome: COMPLETED },
  ];
};

it.scoped("gives all rounds one lifecycle, dense indexes and summed usage", () =>
  Effect.gen(function* () {
    const round = yield* makeRound;
    const response = checkStream(
      yield* collect(emit(round.job)(Stream.fromIterable(twoRounds(round)))),
    );
    expect(typesOf(response.output)).toEqual([
      "mcp_list_tools",
      "mcp_call",
      "message",
      "function_call",
    ]);
    expect(response.output[1]).toMatchObject({ status: "completed", output: "seen", error: null });
    expect(response.usage).toMatchObject({
      input_tokens: 14,
      input_tokens_details: { cached_tokens: 6 },
      total_tokens: 17,
    });
  }).pipe(Effect.provide(layer)));

it.scoped.each([
  ["failure", Stream.fail(ERROR), "busy"],
  ["defect", Stream.die(new Error("a secret detail")), "server_error"],
  ["missing decision", Stream.empty, "server_error"],
])(
  "turns a %s at any point into a valid failed stream",
  ([, ending, code]) =>
    Effect.gen(function* () {
      const round = yield* makeRound;
      const all = twoRounds(round);
      for (let length = 1; length < all.length; length++) {
        const events = yield* collect(
          emit(round.job)(Stream.concat(Stream.fromIterable(all.slice(0, length)), ending)),
        );
        expect(checkStream(events)).toMatchObject({
          status: "failed",
          error: { code, type: "server_error" },
        });
        expect(events.at(-2)).toMatchObject({ code, error: { code } });
        expect(JSON.stringify(events)).not.toContain("secret");
      }
    }).pipe(Effect.provide(layer)),
);

it.scoped("fails, with nothing sent, while the opening events are still held", () =>
  Effect.gen(function* () {
    const round = yield* makeRound;
    const listings = Stream.fromIterable(twoRounds(round).slice(1, 3));
    const out = yield* collect(
      Stream.either(emit(round.job)(Stream.concat(listings, Stream.fail(ERROR)))),
    );
    expect(out).toMatchObject([{ _tag: "Left", left: { code: "busy" } }]);
  }).pipe(Effect.provide(layer)));

it.scoped("stores an approved call's outcome, even if a stage has rebuilt its result", () =>
  Effect.gen(function* () {
    const round = yield* makeRound;
    const { approvals } = (yield* Store).forTenant("default");
    const { call } = gatewayCall(round, 0, "s__look");
    const approvalId = "mcpr_1";
    yield* approvals.issue([
      { id: approvalId, label: "s", name: "look", place: "", issuer: "local", call },
    ]);
    // Only the events from before `afterExecute` name the approval.
    const events = twoRounds(round).map((event) =>
      ["CallOpened", "CallReady"].includes(event._tag) ? { ...event, approvalId } : event
    );
    const { output } = checkStream(yield* collect(emit(round.job)(Stream.fromIterable(events))));
    expect((yield* approvals.find([approvalId])).get(approvalId).outcome)
      .toMatchObject({ id: output[1].id, result: [] });
  }).pipe(Effect.provide(layer)));
