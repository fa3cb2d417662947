import { describe, expect, it } from "@effect/vitest";
import { Effect, FastCheck as fc, Stream } from "effect";
import { UpstreamError } from "../../src/mod.ts";
import { parse } from "../../src/pipeline/mod.ts";
import { firstRound } from "../../src/testing/mod.ts";
import { encodeAnswer } from "../../src/testing/scripted_upstream.ts";
import { APIS, callChunk, chunk, sse } from "../support/model.ts";
import { collect, outline, testLayer, through } from "../support/stages.ts";

const roundOn = (api, limits = {}) =>
  firstRound({ model: "m", input: "hi" }).pipe(
    Effect.provide(
      testLayer({ config: { upstreams: { u: { url: "http://u.example", api } }, limits } }),
    ),
  );

const parsed = (api, body, limits) =>
  Effect.flatMap(roundOn(api, limits), (round) => through(parse(round), [Buffer.from(body)]));

const closed = (events) => events.filter(({ _tag }) => _tag === "Close").map(({ item }) => item);

const callsIn = (events) =>
  closed(events).map(({ callId, name, arguments: args }) => [callId, name, args]);

const text = fc.array(fc.fullUnicodeString({ minLength: 1, maxLength: 6 }), { maxLength: 4 });
const answer = fc.record({
  reasoning: text,
  text,
  calls: fc.array(fc.record({ name: fc.constant("f"), arguments: fc.record({ a: text }) }), {
    maxLength: 2,
  }),
});

describe.each(APIS)("%s", async (api) => {
  // A gateway for each case of a property would take most of its time.
  const round = await Effect.runPromise(Effect.scoped(roundOn(api)));

  it.scoped.prop(
    "gives the same events however the bytes are split and framed",
    [
      answer,
      fc.array(fc.nat(), { maxLength: 60 }),
      fc.constantFrom("\n", "\r\n", "\r"),
      fc.boolean(),
    ],
    ([turn, cuts, newline, comments]) =>
      Effect.gen(function* () {
        const plain = encodeAnswer(api, turn);
        const commented = comments
          ? `\uFEFF: hello\n\n${plain.replaceAll("\n\n", "\n: ping\n\n")}`
          : plain;
        const bytes = Buffer.from(commented.replaceAll("\n", newline));
        const ends = [...cuts.map((cut) => cut % bytes.length).sort((a, b) => a - b), bytes.length];
        const pieces = ends.map((end, i) => bytes.subarray(ends[i - 1] ?? 0, end));

        const whole = yield* through(parse(round), [Buffer.from(plain)]);
        expect(whole.at(-1).outcome._tag).toBe("Completed");
        expect(whole.filter(({ channel }) => channel === "text").map((delta) => delta.text))
          .toEqual(turn.text);
        expect(yield* through(parse(round), pieces)).toEqual(whole);
      }),
    { fastCheck: { seed: 1, numRuns: 100 } },
  );

  it.scoped("joins a character that arrives one byte at a time", () =>
    Effect.gen(function* () {
      const bytes = [...Buffer.from(encodeAnswer(api, { text: "é🌊" }))].map((byte) =>
        Uint8Array.of(byte)
      );
      const events = yield* through(parse(yield* roundOn(api)), bytes);
      expect(closed(events)[0].parts).toEqual([{ _tag: "Text", text: "é🌊" }]);
    }));

  it.scoped("stops at the last event though the server keeps the connection open", () =>
    Effect.gen(function* () {
      const body = Stream.concat(
        Stream.succeed(Buffer.from(encodeAnswer(api, { text: "a" }))),
        Stream.never,
      );
      const events = yield* collect(parse(yield* roundOn(api))(body));
      expect(outline(events)).toEqual(["Open 0", "Delta 0", "Close 0", "End"]);
    }));
});

describe("failures", () => {
  it.scoped.each([
    ["garbage", "data: {oops\n\n", {}, /not JSON: '\{oops'/],
    ["a cut", 'data: {"choi', {}, /before the answer was complete/],
    ["an error event", sse({ error: { message: "boom" } }), {}, /boom/],
    ["a huge event", `data: ${"x".repeat(300)}`, { messageSize: 200 }, /limits.messageSize/],
    ["deep JSON", `data: {"a":${"[".repeat(9000)}${"]".repeat(9000)}}\n\n`, {}, /limits.jsonDepth/],
  ])(
    "keeps the deltas that came before %s",
    ([, tail, limits, message]) =>
      Effect.gen(function* () {
        const events = yield* parsed("chat", sse(chunk({ content: "kept" })) + tail, limits);
        expect(events).toMatchObject([{}, { text: "kept" }, { complete: false }, {
          outcome: { error: { message: expect.stringMatching(message) } },
        }]);
      }),
  );

  it.scoped("quotes a body that is no stream at all", () =>
    Effect.gen(function* () {
      const [end] = yield* parsed("chat", "<html>Please log in</html>");
      expect(end.outcome.error.message).toContain("<html>Please log in");
    }));

  it.scoped("forgives a connection that drops after the finish reason", () =>
    Effect.gen(function* () {
      const cut = Stream.fail(new UpstreamError({ status: 502, code: "cut", message: "cut" }));
      const body = Stream.concat(
        Stream.succeed(Buffer.from(sse(chunk({ content: "a" }, "stop")))),
        cut,
      );
      expect((yield* collect(parse(yield* roundOn("chat"))(body))).at(-1).outcome._tag).toBe(
        "Completed",
      );
    }));
});

describe("Chat tool calls", () => {
  const A = '{"a":1}';
  const B = '{"b":2}';
  it.scoped.each([
    ["one index and two ids", [{ index: 0, id: "a", name: "f", args: A }, {
      index: 0,
      id: "b",
      name: "f",
      args: B,
    }], [["a", "f", A], ["b", "f", B]]],
    ["no index", [{ id: "a", name: "f", args: A }, { id: "b", name: "g", args: B }], [
      ["a", "f", A],
      ["b", "g", B],
    ]],
    ["neither index nor id", [{ name: "f", args: A }, { name: "f", args: B }], [["", "f", A], [
      "",
      "f",
      B,
    ]]],
    ["two indexes and one id", [{ index: 0, id: "a", name: "f", args: A }, {
      index: 1,
      id: "a",
      name: "f",
      args: A,
    }], [["a", "f", A], ["a", "f", A]]],
    ["interleaved arguments", [{ index: 0, name: "f" }, { index: 1, name: "g", args: '{"b"' }, {
      index: 0,
      args: A,
    }, { index: 1, args: ":2}" }], [["", "f", A], ["", "g", B]]],
    ["a name in pieces", [{ index: 0, id: "a", name: "look" }, { index: 0, name: "up" }, {
      index: 0,
      args: A,
    }], [["a", "lookup", A]]],
    ["the name on every piece", [{ index: 0, name: "f", args: '{"a":' }, {
      index: 0,
      name: "f",
      args: "{}",
    }, { index: 0, name: "f", args: "}" }], [["", "f", '{"a":{}}']]],
    [
      "a new id on every piece",
      [{ index: 0, id: "a", name: "f" }, { index: 0, id: "b", args: A }],
      [["a", "f", A]],
    ],
    ["the whole call repeated", [{ index: 0, id: "a", name: "f", args: A }, {
      index: 0,
      id: "a",
      name: "f",
      args: A,
    }], [["a", "f", A]]],
    ["the whole call repeated with other spacing", [{
      index: 0,
      id: "a",
      name: "f",
      args: '{"a": 1}',
    }, { index: 0, id: "a", name: "f", args: A }], [["a", "f", '{"a": 1}']]],
    ["braces inside a string", [{ name: "f", args: '{"a":"\\"{"}' }, { name: "f", args: B }], [[
      "",
      "f",
      '{"a":"\\"{"}',
    ], ["", "f", B]]],
    ["arguments as an object", [{ index: 0, name: "f", args: { a: 1 } }], [["", "f", A]]],
    ["no arguments", [{ index: 0, name: "f", args: "" }], [["", "f", "{}"]]],
  ])("tells calls apart with %s", ([, fragments, expected]) =>
    Effect.gen(function* () {
      const events = yield* parsed(
        "chat",
        sse(...fragments.map(callChunk), chunk({}, "tool_calls")),
      );
      expect(callsIn(events)).toEqual(expected);
    }));

  it.scoped("opens and closes nothing on empty strings", () =>
    Effect.gen(function* () {
      const blank = chunk({ content: "", reasoning: "", tool_calls: [] }, "");
      const body = sse(
        blank,
        blank,
        callChunk({ index: 0, name: "f", args: A }),
        blank,
        chunk({}, "tool_calls"),
      );
      expect(outline(yield* parsed("chat", body))).toEqual(["Open 0", "Delta 0", "Close 0", "End"]);
    }));
});

describe("Responses items", () => {
  const said = (text, id) => ({ type: "message", id, content: [{ type: "output_text", text }] });
  const delta = (text, where) => ({ type: "response.output_text.delta", delta: text, ...where });
  const done = (item, output_index) => ({ type: "response.output_item.done", item, output_index });
  const added = (item, output_index) => ({
    type: "response.output_item.added",
    item,
    output_index,
  });
  const end = (...output) => ({ type: "response.completed", response: { output } });

  it.scoped("takes the very same call at a second index for a repeat", () =>
    Effect.gen(function* () {
      const item = { type: "function_call", id: "fc_1", call_id: "c", name: "f", arguments: "{}" };
      expect(
        callsIn(yield* parsed("responses", sse(done(item, 0), done(item, 1), end(item, item)))),
      ).toEqual([["c", "f", "{}"]]);
    }));

  it.scoped.each([
    ["only ever done", [done(said("a"), 0), end()], ["a"]],
    ["only in the terminal event", [end(said("a"), said("b"))], ["a", "b"]],
    ["never added", [delta("a", { output_index: 0 }), end(said("a", "other"))], ["a"]],
    [
      "with deltas that stop short",
      [delta("a", { output_index: 0 }), done(said("abc"), 0), end()],
      ["abc"],
    ],
    ["with no output_index", [
      added(said("", "x")),
      delta("a", { item_id: "x" }),
      done(said("a", "x")),
      end(said("a", "x")),
    ], ["a"]],
    ["at a reused index", [
      done(said("a", "x"), 0),
      added(said("", "y"), 0),
      delta("b", { output_index: 0 }),
      end(said("a", "x"), said("b", "y")),
    ], ["a", "b"]],
    ["done twice", [done(said("a", "x"), 0), done(said("a", "x"), 0), end()], ["a"]],
  ])("repairs an item %s", ([, events, texts]) =>
    Effect.gen(function* () {
      const items = closed(yield* parsed("responses", sse(...events)));
      expect(items.map(({ parts }) => parts.map((part) => part.text).join(""))).toEqual(texts);
    }));
});
