import { describe, expect, test } from "vitest";
import { promptOf } from "../history/support.ts";
import { CODEX, user } from "../support/codex.ts";
import { startWithModel } from "../support/gateway.ts";
import { DONE } from "../support/mcp.ts";
import { APIS, raw, resultsIn } from "../support/model.ts";

const THINKING = { reasoning: ["Let me ", "think."], text: "Yes." };
const THOUGHT = "Let me think.";

const assistantMessage = (text) => ({
  type: "message",
  id: "msg_1",
  role: "assistant",
  content: [{ type: "output_text", text }],
});

const countIn = (body, text) => JSON.stringify(body).split(text).length - 1;

describe.each(APIS)("over a %s upstream", (api) => {
  test("a retry's trailing messages are kept once each, and are not a prefill", async () => {
    const { gateway, model } = await startWithModel([DONE], { api });
    const input = [
      user("hi"),
      assistantMessage("Looking."),
      assistantMessage("Looking."),
      assistantMessage("Still on it."),
    ];
    await gateway.stream({ input }, CODEX);
    const [request] = model.requests;
    expect([countIn(request, "Looking."), countIn(request, "Still on it.")]).toEqual([1, 1]);
    expect(promptOf(request).at(-1).role).toBe("user");
  });

  test("a retry that left only reasoning or an empty message repeats the original prompt", async () => {
    const { gateway, model } = await startWithModel([DONE, DONE], { api });
    const thought = { type: "reasoning", content: [{ type: "reasoning_text", text: "Hm" }] };
    await gateway.stream({ input: [user("hi")] }, CODEX);
    await gateway.stream({ input: [user("hi"), thought, assistantMessage("")] }, CODEX);
    expect(model.requests[1]).toEqual(model.requests[0]);
  });

  test("every output of one call reaches the model, and a late one changes nothing before it", async () => {
    const { gateway, model } = await startWithModel([DONE, DONE], { api });
    const output = (text) => ({ type: "custom_tool_call_output", call_id: "c", output: text });
    const call = { type: "custom_tool_call", call_id: "c", name: "exec", input: "go()" };
    const input = [user("hi"), call, output("one"), output("two")];
    await gateway.stream({ input });
    await gateway.stream({ input: [...input, assistantMessage("Waiting."), output("three")] });
    expect(model.requests.map(resultsIn)).toEqual([["one\ntwo"], ["one\ntwo"]]);
    expect(JSON.stringify(promptOf(model.requests[1]).at(-1))).toMatch(/More from exec.*three/);
  });

  test("Codex gets raw reasoning as a summary, and the model gets it back once", async () => {
    const { gateway, model } = await startWithModel(() => THINKING, { api });
    const { response, events } = await gateway.stream({}, CODEX);
    const [thought, answer] = response.output;
    expect(events.filter(({ type }) => type.endsWith("summary_text.delta")).map((e) => e.delta))
      .toEqual(THINKING.reasoning);
    expect(thought).toMatchObject({ summary: [{ text: THOUGHT }], content: [{ text: THOUGHT }] });

    for (const form of [thought, { ...thought, content: null }, { ...thought, summary: [] }]) {
      await gateway.stream({ input: [user("hi"), form, answer, user("more")] }, CODEX);
      expect(countIn(model.requests.at(-1), THOUGHT)).toBe(1);
      expect(JSON.stringify(model.requests.at(-1))).toBe(JSON.stringify(model.requests[1]));
    }
  });
});

test("another client gets a Chat upstream's reasoning as a summary only by asking for one", async () => {
  const { gateway } = await startWithModel(() => THINKING);
  expect((await gateway.create()).output[0].summary).toEqual([]);
  expect((await gateway.create({ reasoning: { summary: "auto" } })).output[0].summary)
    .toEqual([{ type: "summary_text", text: THOUGHT }]);
});

test("an upstream's own summary is shown as it is, and never goes back as raw reasoning", async () => {
  const summary = [{ type: "summary_text", text: "In short." }];
  const thought = { type: "reasoning", id: "rs_1", summary, encrypted_content: "secret" };
  const turn = raw({
    type: "response.completed",
    response: { output: [thought, assistantMessage("Yes.")] },
  });
  const { gateway, model } = await startWithModel([turn, DONE], { api: "responses" });
  const { output } = await gateway.create({}, CODEX);
  expect(output[0]).toMatchObject({ summary, content: [] });
  await gateway.create({ input: [user("hi"), ...output, user("more")] }, CODEX);
  expect(model.requests[1].input[1]).toEqual(thought);
});
