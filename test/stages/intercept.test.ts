import { expect, it } from "@effect/vitest";
import { Effect } from "effect";
import { intercept } from "../../src/pipeline/mod.ts";
import { firstRound } from "../../src/testing/mod.ts";
import { functionTool, mcpTool } from "../support/gateway.ts";
import { call, COMPLETED, itemEvents, outline, testLayer, through } from "../support/stages.ts";

const tool = { run: () => Effect.die("intercept runs nothing") };
const servers = { s: { free: tool, guarded: tool, twin: tool }, t: { twin: tool } };
const tools = [
  functionTool("own"),
  mcpTool("s", { require_approval: { never: { tool_names: ["free", "twin"] } } }),
  mcpTool("t"),
];

const runIntercept = (calls, request = {}, outcome = COMPLETED) =>
  Effect.gen(function* () {
    const round = yield* firstRound({ model: "m", input: "hi", tools, ...request });
    const events = calls.flatMap((item, index) => itemEvents(index, item));
    return yield* through(intercept(round), [...events, { _tag: "End", outcome }]);
  }).pipe(Effect.provide(testLayer({ servers })));

it.scoped("classifies calls by who runs them, and keeps their order", () =>
  Effect.gen(function* () {
    const out = yield* runIntercept([
      call("s__guarded"),
      call("own"),
      call("nope"),
      call("s__free"),
      call("s__free"),
    ], { max_tool_calls: 2 });
    expect(outline(out)).toEqual([
      "ApprovalNeeded 0",
      "Open 1",
      "Delta 1",
      "Close 1",
      "CallRefused 2",
      "CallOpened 3",
      "CallReady 3",
      "CallRefused 4",
      "Sorted",
    ]);
    expect(out[4].reason).toMatch(/Unknown tool 'nope'.*own, s__free/);
    expect(out[7].reason).toContain("max_tool_calls");
    expect(out.at(-1).calls).toMatchObject([{ index: 3, tool: { label: "s", name: "free" } }]);
  }));

it.scoped("gives a missing, repeated or already used id a new one, once", () =>
  Effect.gen(function* () {
    const input = [{ type: "function_call", call_id: "old", name: "own", arguments: "{}" }];
    const out = yield* runIntercept(["", "", "x", "x", "old"].map((id) => call("own", "{}", id)), {
      input,
    });
    const ids = (tag) => out.filter(({ _tag }) => _tag === tag).map(({ item }) => item.callId);
    expect(ids("Open")).toEqual(ids("Close"));
    expect(new Set(["", "old", ...ids("Open")]).size).toBe(7);
    expect(ids("Open")[2]).toBe("x");
  }));

it.scoped.each([
  ["own<|channel|>commentary", "Close", "own"],
  ["functions.s__free", "CallReady", "s__free"],
  ["free", "CallReady", "s__free"],
  ["twin", "CallRefused", "twin"],
  ["nope<|channel|>commentary", "CallRefused", "nope__channel__commentary"],
])("reads the name %s", ([name, tag, resolved]) =>
  Effect.gen(function* () {
    const last = (yield* runIntercept([call(name)])).at(-2);
    expect([last._tag, (last.call ?? last.item).name]).toEqual([tag, resolved]);
  }));

it.scoped("neither runs nor requests approval for the calls of a round that was cut off", () =>
  Effect.gen(function* () {
    const out = yield* runIntercept([call("s__free"), call("s__guarded")], {}, {
      _tag: "Incomplete",
      reason: "max_output_tokens",
    });
    expect(outline(out)).toEqual(["CallOpened 0", "CallReady 0", "Sorted"]);
    expect(out.at(-1).calls).toEqual([]);
  }));

it.scoped.each([["none"], [{
  type: "allowed_tools",
  mode: "auto",
  tools: [{ type: "mcp", server_label: "t" }],
}]])(
  "refuses a call that tool_choice %j rules out",
  ([tool_choice]) =>
    Effect.map(
      runIntercept([call("s__free")], { tool_choice }),
      (out) => expect(outline(out)).toEqual(["CallRefused 0", "Sorted"]),
    ),
);
