import { describe, expect, test } from "vitest";
import { callTo, user } from "../support/codex.ts";
import { answerOf, functionTool } from "../support/gateway.ts";
import { calling, DONE } from "../support/mcp.ts";
import { refusal, resultsIn } from "../support/model.ts";
import { chatOf, promptTokens, prose, startStrict, wordsIn } from "./strict_model.ts";

const THREE_WINDOWS = [...chatOf(60), user("And now?")];
const DROPPED = "Some earlier turns were dropped";

const clientCall = (call_id, output) => [
  { type: "function_call", call_id, name: "f", arguments: "{}" },
  { type: "function_call_output", call_id, output },
];

test.each(["configured", "refused"])(
  "a history of three %s windows is summarised in pieces, each after the summary so far",
  async (known) => {
    const { gateway, answered, summaries } = await startStrict(() => DONE, {
      known,
      summarize: (_, piece) => ({ text: `SUMMARY ${piece}.` }),
    });
    const response = await gateway.create({ input: THREE_WINDOWS });

    expect(summaries.length).toBeGreaterThanOrEqual(3);
    for (const [before, body] of summaries.slice(1).entries()) {
      expect(wordsIn(body)).toContain(`SUMMARY ${before}.`);
    }
    const pieces = summaries.map((body) => /transcript:\]\n\n([^]*)\n\n\[/.exec(wordsIn(body))[1]);
    const read = pieces.join("") + wordsIn(answered[0]);
    expect(THREE_WINDOWS.filter(({ content }) => !read.includes(content))).toEqual([]);
    expect(wordsIn(answered[0])).toContain(`SUMMARY ${summaries.length - 1}.`);
    expect(wordsIn(answered[0])).not.toContain(DROPPED);
    expect(response.usage.input_tokens)
      .toBe([...summaries, ...answered].map(promptTokens).reduce((a, b) => a + b));
  },
);

test("only the newest part of a huge history is summarised, in a bounded number of calls", async () => {
  const { gateway, answered, summaries } = await startStrict(() => DONE, { window: 2048 });
  await gateway.create({ input: [...chatOf(300), user("And now?")] });
  expect(summaries.length).toBeLessThanOrEqual(32);
  expect([...summaries, ...answered].map(wordsIn).join()).toContain("Question 299.");
  expect(wordsIn(answered[0])).toMatch(new RegExp(`SUMMARY[^]*${DROPPED}`));
});

test.each([
  ["fails", refusal(500, "The server fell over.")],
  ["calls a tool", { text: "SUMMARY to come.", ...calling("get") }],
  ["writes nothing", { text: " " }],
  ["only thinks", { reasoning: "SUMMARY, hm.", cutOff: true }],
  ["overflows", refusal(400, "Context size has been exceeded.")],
])("when the summariser %s, the oldest turns are dropped with a note", async (_, turn) => {
  const { gateway, answered, summaries, mcp } = await startStrict(() => DONE, {
    summarize: () => turn,
    tools: { get: () => "" },
  });
  const { response } = await gateway.stream({ instructions: "Be kind.", input: THREE_WINDOWS });
  expect([answerOf(response), mcp.calls]).toEqual(["Done.", []]);
  expect(wordsIn(answered[0])).toMatch(new RegExp(`^Be kind.\n\\[${DROPPED}[^]*And now\\?$`));
  expect(wordsIn(answered[0])).not.toMatch(/SUMMARY|Question 0\./);
  expect(summaries.length).toBeLessThanOrEqual(9);
});

test("a summary that is rate-limited is left to the client's retry, and loses no turns", async () => {
  let busy = true;
  const { gateway, answered } = await startStrict(() => DONE, {
    summarize: () => busy ? refusal(429, "Slow down.") : { text: "SUMMARY" },
  });
  expect(await gateway.refused({ input: THREE_WINDOWS })).toMatchObject({ status: 429 });
  busy = false;
  await gateway.create({ input: THREE_WINDOWS });
  expect(answered.map(wordsIn)).toEqual([expect.stringContaining("SUMMARY")]);
});

test("a summariser that fails leaves the previous summary, and an overlong summary is truncated", async () => {
  const { gateway, answered } = await startStrict(() => DONE, {
    summarize: (body) =>
      wordsIn(body).includes("Second half")
        ? refusal(500, "The server fell over.")
        : { text: `SUMMARY ${prose(20_000)}` },
  });
  const { id } = await gateway.create({ input: THREE_WINDOWS });
  const input = [user("Second half."), ...THREE_WINDOWS];
  await gateway.create({ previous_response_id: id, input });
  expect(wordsIn(answered[1])).toMatch(new RegExp(`SUMMARY[^]*${DROPPED}`));
});

test("a summary is plain text, whatever format the request asks for", async () => {
  const { gateway, answered, summaries } = await startStrict(() => ({ calls: [{ name: "f" }] }), {
    upstream: { profile: "openai" },
  });
  await gateway.create({
    input: [...chatOf(24), user("And now?")],
    tools: [functionTool("f")],
    tool_choice: "required",
    text: { format: { type: "json_object" } },
  });
  expect(answered[0])
    .toMatchObject({ tool_choice: "required", response_format: { type: "json_object" } });
  expect(summaries[0].response_format).toBeUndefined();
  expect(summaries[0].tool_choice ?? "none").toBe("none");
});

test("a loop of calls alone is summarised as it goes", async () => {
  const { gateway, answered, overflows } = await startStrict(
    (_, round) => round < 20 ? calling(["write", { text: prose(400 + 30 * round) }]) : DONE,
    { tools: { write: () => "Written." } },
  );
  expect(answerOf((await gateway.stream({ input: "Write it all." })).response)).toBe("Done.");
  expect(wordsIn(answered.at(-1))).toMatch(/^Write it all\.[^]*SUMMARY/);
  expect(overflows).toEqual([]);
});

describe("with summaries off", () => {
  const OFF = { context: { summarize: false } };

  test.each([
    ["by the request", {}, { truncation: "disabled" }],
    ["by the config", OFF, {}],
  ])("%s, nothing of the client's is lost", async (_, config, fields) => {
    const { gateway, model } = await startStrict(() => DONE, config);
    for (const input of [THREE_WINDOWS, [user("hi"), ...clientCall("c", prose(20_000))]]) {
      expect(await gateway.refused({ input, ...fields })).toMatchObject({
        code: "context_length_exceeded",
        message: expect.stringMatching(/about \d+ tokens .* is 8192\. Set 'truncation'/),
      });
    }
    expect(model.requests).toEqual([]);
  });

  test("truncation: auto drops the oldest turns", async () => {
    const { gateway, model } = await startStrict(() => DONE, OFF);
    await gateway.create({ input: THREE_WINDOWS, truncation: "auto" });
    expect(model.requests.map(wordsIn))
      .toEqual([expect.stringMatching(new RegExp(`^\\[${DROPPED}[^]*Answer 59\\.`))]);
  });

  test("the gateway's own results are still cleared", async () => {
    const { gateway } = await startStrict(
      (_, round) => round < 12 ? calling(["get", { round }]) : DONE,
      {
        tools: { get: () => prose(1500) },
      },
    );
    expect(answerOf(await gateway.create({ truncation: "disabled" }))).toBe("Done.");
  });
});

describe.each([true, false])("with store %s, read_tool_output gives back", (store) => {
  const textOf = (half) => `${prose(half)} The word is plover. ${prose(half, 1)}`;
  const lookUp = (body) => {
    const [, id] = /the id (\w+)/.exec(resultsIn(body)[0]);
    return callTo("read_tool_output", { id, search: "plover" });
  };

  test.each([
    ["cleared", 500],
    ["shortened", 500],
    ["cleared", 9000],
    ["shortened", 9000],
  ])("a %s result of twice %i tokens, in its own turn and in a later one", async (how, half) => {
    const gets = Array.from({ length: 9 }, (_, page) => ["get", { page }]);
    const calls = how === "cleared" ? gets.map((get) => calling(get)) : [calling(...gets)];
    const turns = [...calls.map((turn) => () => turn), lookUp, () => DONE, lookUp, () => DONE];
    const { gateway, answered } = await startStrict((body, n) => turns[n](body), {
      tools: { get: () => textOf(half) },
      context: { summarize: false },
    });
    const input = [user("Fetch.")];
    const first = await gateway.create({ input, store });
    await gateway.create(
      store
        ? { previous_response_id: first.id }
        : { store, input: [...input, ...first.output, user("Again.")] },
    );
    const [seenByModel] = resultsIn(answered[calls.length]);
    const gap = /\n\[Characters (\d+) to (\d+) .*\n/;
    if (how === "cleared") expect(seenByModel).toMatch(/^\[Cleared to make room/);
    else {
      const [head, from, to, tail] = seenByModel.split(gap);
      expect([head, tail]).toEqual([textOf(half).slice(0, from), textOf(half).slice(to)]);
    }
    expect(seenByModel).not.toContain("plover");
    for (const body of [answered.at(-3), answered.at(-1)]) {
      expect(resultsIn(body).at(-1)).toMatch(/^\[At offset \d+\].*The word is plover/);
    }
  });
});

test("a client's result that is too long is shortened, and names no tool that the model lacks", async () => {
  const { gateway, answered } = await startStrict(() => DONE);
  const input = [user("hi"), ...clientCall("c", `Start. ${prose(20_000)} End.`)];
  await gateway.create({ input, tools: [functionTool("f")] });
  expect(resultsIn(answered[0])[0]).toMatch(/^Start\.[^]* are left out\.\]\n[^]* End\.$/);
});

test.each([
  ["the user's message", [user("And be brief.")]],
  ["a reminder", [{ role: "developer", content: "And be brief." }]],
])("a long result is shortened and not summarised, even if %s follows it", async (_, after) => {
  const { gateway, answered, summaries } = await startStrict(() => DONE);
  const input = [user("hi"), ...clientCall("c", `Start. ${prose(200_000)} End.`), ...after];
  await gateway.create({ input, tools: [functionTool("f")] });
  expect(resultsIn(answered[0])[0]).toMatch(/^Start\.[^]* are left out\.\]\n[^]* End\.$/);
  expect(wordsIn(answered[0])).toContain("And be brief.");
  expect(summaries).toEqual([]);
});

test("Codex's project rules and environment outlast a summary", async () => {
  const { gateway, answered } = await startStrict(() => DONE);
  const instructions = ["# AGENTS.md instructions for /a\n\nUse tabs.", "<environment_context>/a"];
  await gateway.create({ input: [...instructions.map(user), ...THREE_WINDOWS] });
  expect(wordsIn(answered[0]).split("\n\n[This summary")[0]).toBe(instructions.join("\n\n"));
});

test("a cached summary is reused only for the same tenant and the same history", async () => {
  const { gateway, summaries } = await startStrict(() => ({ text: "Yes." }), {
    apiKeys: { ann: "a", bob: "b" },
  });
  const summarises = async (key, fields) => {
    const before = summaries.length;
    await gateway.create({ store: false, ...fields }, { authorization: `Bearer ${key}` });
    return summaries.length > before;
  };
  const first = [...chatOf(30), user("My password is heron.")];
  const rest = [{ role: "assistant", content: "Yes." }, user("More.")];
  const input = [...first, ...rest];

  expect(await summarises("a", { input: first })).toBe(true);
  expect(await summarises("a", { input })).toBe(false);
  expect(await summarises("b", { input })).toBe(true);
  expect(await summarises("a", { input, instructions: "Be brief." })).toBe(true);
  expect(await summarises("a", { input: [...chatOf(30), user("Hello."), ...rest] })).toBe(true);
});
