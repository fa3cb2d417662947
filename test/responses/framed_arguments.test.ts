import { FastCheck as fc } from "effect";
import { describe, expect, test } from "vitest";
import { functionTool, itemsOf, scrape, startWithModel } from "../support/gateway.ts";
import { DONE, startWithTools, thenAnswer } from "../support/mcp.ts";
import { APIS, callChunk, chunk, raw, sse } from "../support/model.ts";
import { ending, inPieces, itemEvents, splitAt } from "../support/pieces.ts";

const TOOLS = { find: () => "found" };
const tools = [functionTool("f")];
const A = '{"q":"tide}{","n":2}';

/** Framings that do not depend on where the pieces end. */
const FRAMINGS = {
  "an empty object first": (args) => `{}${args}`,
  "an empty object last": (args) => `${args}{ }`,
  "null first": (args) => `null${args}`,
  "the whole twice": (args) => `${args}\n${args}`,
  "a JSON string": (args) => JSON.stringify(args),
  "a JSON string in another": (args) => JSON.stringify(JSON.stringify(args)),
  "a list of one": (args) => `[${args}]`,
  "a fence": (args) => `\`\`\`json\n${args}\n\`\`\``,
  "a bare fence": (args) => `\n\`\`\`${args}\`\`\`\n`,
  "a stray brace": (args) => `${args}}`,
  "gpt-oss's tokens": (args) => `<|constrain|>json<|message|>${args}<|call|>`,
  "DeepSeek's token": (args) => `${args}\n\`\`\`<｜tool▁call▁end｜>`,
  "a closing tag": (args) => `${args}\n</tool_call>`,
};

const ODD = [
  ...Object.entries(FRAMINGS).map(([name, frame]) => [name, [frame(A)]]),
  ["pieces that repeat all before them", ["{", '{"q":"ti', '{"q":"tide}{"', A, A]],
  ["an empty object and then such pieces", ["{}", '{"q"', A]],
  ["some pieces and then the whole", ['{"q', '":"ti', A]],
  ["a brace and then the whole", ["{", A]],
  ["all pieces and then the whole, spaced", [A.slice(0, 5), A.slice(5), '{"n": 2, "q": "tide}{"}']],
];

const DOUBTFUL = [
  ["two different objects", ['{"q":"a"}', '{"n":2}']],
  ["two objects that differ in a last digit", [
    '{"n":7301234567890123457}{"n":7301234567890123458}',
  ]],
  ["a list of two", ['[{"q":"a"},{"n":2}]']],
  ["a brace that closes too early", ['{"q":{"a":1}},"n":2}']],
  ["a quote after the object", ['{"q":"a"}"}']],
  ["words after the object", [`${A} or rather not`]],
  ["a missing brace", ['{"q":"a"']],
  ["a missing brace after an inner object with the same start", ['{"q":', '{"q":', "1}"]],
  ["half of the arguments after an empty object", ["{}", '{"q":"a']],
  ["half of a second object", [A, '{"q":"ti']],
  ["half of the arguments in a fence", ['```json\n{"q":"a"\n```']],
  ["half of the arguments in a string", [JSON.stringify('{"q":"a"')]],
  ["repeats that never end", ['{"q"', '{"q":"a']],
];

const deltasIn = (events) =>
  events.filter(({ type }) => type === "response.function_call_arguments.delta")
    .map(({ delta }) => delta);

describe.each(APIS)("over a %s upstream", (api) => {
  /** Gives a function that sends a call to the client's `f` in the given pieces. */
  const startForClient = async (upstream) => {
    let turn;
    const { gateway } = await startWithModel(() => turn, { api, upstream });
    return async (args, { request = { tools }, ...options } = {}) => {
      turn = inPieces(api, [{ name: "f", args }], options);
      const { response, events } = await gateway.stream(request);
      expect(response.output).toHaveLength(1);
      return { call: response.output[0], deltas: deltasIn(events), gateway };
    };
  };

  /** Gives a function that sends a call to the gateway's tool, and returns what that ran with. */
  const startForTool = async () => {
    let turn;
    const script = (body) => thenAnswer(turn)(body);
    const { gateway, mcp } = await startWithTools(script, TOOLS, { api });
    return async (args, options) => {
      turn = inPieces(api, [{ name: "s__find", args }], options);
      await gateway.stream();
      return mcp.calls.splice(0).map((call) => call.args);
    };
  };

  test("a tool runs once with the arguments meant, however they are framed", async () => {
    const run = await startForTool();
    for (const [name, pieces] of ODD) expect(await run(pieces), name).toEqual([JSON.parse(A)]);
    for (const none of ["null", "[]", '""', '"{}"', "{}{}"]) {
      expect(await run([none]), none).toEqual([{}]);
    }
  });

  test("a client gets the arguments meant, in deltas that add up to them", async () => {
    const send = await startForClient();
    for (const [name, pieces] of ODD) {
      const { call, deltas } = await send(pieces);
      expect([call.arguments, deltas.join(""), call.status], name).toEqual([A, A, "completed"]);
    }
    const series = Object.keys(await scrape((await send([A])).gateway)).join();
    expect(series).toMatch(/repeated_arguments/);
    expect(series).toMatch(/wrapped_arguments/);
  });

  test("arguments that leave a doubt never run, and reach a client as they came", async () => {
    const [run, send] = [await startForTool(), await startForClient()];
    for (const [name, pieces] of DOUBTFUL) {
      expect(await run(pieces), name).toEqual([]);
      expect((await send(pieces)).call, name)
        .toMatchObject({ arguments: pieces.join(""), status: "incomplete" });
    }
  });

  test("arguments that the token limit cut off are not repaired", async () => {
    const [run, send] = [await startForTool(), await startForClient()];
    for (const pieces of [['{"q":', '{"q":1}'], ["{}"]]) {
      expect(await run(pieces, { isCutOff: true })).toEqual([]);
      expect((await send(pieces, { isCutOff: true })).call)
        .toMatchObject({ arguments: pieces.join(""), status: "incomplete" });
    }
  });

  test("repair: false passes arguments on as they came", async () => {
    const send = await startForClient({ repair: false });
    for (const [name, pieces] of ODD) expect((await send(pieces)).deltas, name).toEqual(pieces);
  });

  test("a custom tool's raw text is left alone, and its framed input is found", async () => {
    const send = await startForClient();
    const request = { tools: [{ type: "custom", name: "f" }] };
    for (const text of [`${A}\n${A}`, `\`\`\`json\n${A}\n\`\`\``, `[${A}]`, "null", "{}}"]) {
      expect((await send([text], { request })).call.input).toBe(text);
      const framed = `{}${JSON.stringify({ input: text })}`;
      expect((await send([framed], { request })).call.input).toBe(text);
    }
  });

  const values = fc.constantFrom(
    "7301234567890123457",
    "1.10",
    '"}{"',
    '"```json\\n{}\\n```"',
    '"{\\"q\\": \\"\\\\\\\\\\"}"',
    '"<|call|>"',
    "{}",
    '{"q":{"q":1}}',
    '[{"q":"é"}, {}]',
  );
  const wellFormed = fc.array(values, { minLength: 1, maxLength: 3 })
    .map((list) => `{${list.map((value, at) => `"${"qrs"[at]}":${value}`).join(", ")}}`);
  const cuts = fc.array(fc.nat(), { maxLength: 20 });
  const SEEDED = { seed: 3, numRuns: 80 };

  test("well-formed arguments pass piece for piece, however they are split", async () => {
    const send = await startForClient();
    const passes = async (args, at) => {
      const pieces = splitAt(args, at);
      expect((await send(pieces)).deltas).toEqual(pieces);
    };
    const examples = [['{"q":{"q":1}}', [5, 12]], [" { } ", [1, 2, 3]]];
    await fc.assert(fc.asyncProperty(wellFormed, cuts, passes), { ...SEEDED, examples });
  });

  test("any split gives the same repair", async () => {
    const send = await startForClient();
    const cumulative = (args, at) =>
      splitAt(args, at).map((_, count, all) => all.slice(0, count + 1).join(""));
    const splits = Object.values(FRAMINGS).map((frame) => (args, at) => splitAt(frame(args), at));
    const repairs = async (args, at, split) => {
      expect((await send(split(args, at))).call.arguments).toBe(args);
    };
    const split = fc.oneof(fc.constantFrom(...splits), fc.constant(cumulative));
    await fc.assert(fc.asyncProperty(wellFormed, cuts, split, repairs), SEEDED);
  });
});

test("well-formed arguments reach the client before the call is over", async () => {
  const { gateway } = await startWithModel([(response) =>
    response.writeHead(200).write(sse(
      callChunk({ index: 0, name: "f", args: "{" }),
      callChunk({ index: 0, args: '"q":"ti' }),
    ))]);
  const { body } = await gateway.post({ tools, stream: true });
  let text = "";
  for await (const piece of body.pipeThrough(new TextDecoderStream())) {
    if ((text += piece).includes(':\\"ti')) break;
  }
  expect(text).not.toContain("response.function_call_arguments.done");
  expect(text).toContain('"delta":"\\"q\\":\\"ti"');
});

describe("a Chat upstream that names the call in every piece", () => {
  const named = (args, identity = { index: 0, id: "a" }) =>
    callChunk({ ...identity, name: "s__find", args });
  const runs = async (...chunks) => {
    const turn = raw(...chunks, chunk({}, "tool_calls"));
    const { gateway, mcp } = await startWithTools([turn, DONE], TOOLS);
    await gateway.stream();
    return mcp.calls.map(({ args }) => JSON.stringify(args));
  };

  test.each([
    ["an empty object first", [named("{}"), named(A)]],
    ["an empty object, and then pieces", [named("{}"), named(A.slice(0, 4)), named(A.slice(4))]],
    ["an empty object last", [named(A), named("{}")]],
    ["pieces that repeat", [named('{"q"'), named(A), named(A)]],
    ["a repeat with no id", [named(A), named(A, { index: 0 })]],
    ["a repeat with no index", [named(A), named(A, { id: "a" })]],
    ["a repeat in pieces", [named(A), named(A.slice(0, 4)), named(A.slice(4))]],
    ["objects in place of text", [named({}), named(JSON.parse(A))]],
    ["a list in place of text", [named([JSON.parse(A)])]],
  ])("runs it once after %s", async (_, chunks) => expect(await runs(...chunks)).toEqual([A]));

  test("runs two calls when their ids differ", async () => {
    expect((await runs(named("{}"), named(A, { index: 0, id: "b" }))).sort()).toEqual([A, "{}"]);
  });
});

test("arguments that come as an object keep their digits", async () => {
  const args = '{"id":7301234567890123457}';
  const body = sse(callChunk({ index: 0, name: "f", args: 0 }), chunk({}, "tool_calls"))
    .replace('"arguments":0', `"arguments":${args}`);
  const { gateway } = await startWithModel([{ status: 200, body }]);
  expect((await gateway.stream({ tools })).response.output[0].arguments).toBe(args);
});

test("a Responses upstream's whole arguments replace the empty object that it streamed", async () => {
  const events = itemEvents(0, { name: "f", args: "{}" });
  events.at(-1).item.arguments = A;
  const { gateway } = await startWithModel([raw(...events, ending())], { api: "responses" });
  const { response } = await gateway.stream({ tools });
  expect(itemsOf(response, "function_call")).toMatchObject([{ arguments: A, status: "completed" }]);
});
