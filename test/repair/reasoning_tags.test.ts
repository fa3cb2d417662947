import { describe, expect, test } from "vitest";
import { chunk, raw, sse } from "../support/model.ts";
import { REASONING } from "./samples.ts";
import { inPieces, repaired, startRound, summaryOf } from "./support.ts";

const FOUR = { reasoning: "Add them up.", text: "Four.", calls: [] };

const namesOf = ({ repairs }) => [...new Set(repairs.map(({ name }) => name))];
const tagsOf = ({ items }) => items.map(({ _tag }) => _tag);

test.each(Object.entries(REASONING))("%s becomes reasoning and an answer", (_, text) => {
  for (const options of [{}, { api: "responses" }, { startsInReasoning: true }]) {
    expect(summaryOf(text, options)).toEqual(FOUR);
  }
  expect(namesOf(repaired(text))).toEqual(["reasoning_tags"]);
  expect(summaryOf(text, { repair: false })).toEqual({ reasoning: "", text, calls: [] });
});

test("the reasoning comes first, and the server's later items move up", () => {
  const turn = { text: inPieces(REASONING.think, 5), calls: [{ name: "clock" }] };
  for (const api of ["chat", "responses"]) {
    expect(tagsOf(repaired(turn, { api }))).toEqual(["Reasoning", "Message", "Call"]);
  }
});

test("an empty block leaves no item", () => {
  expect(tagsOf(repaired("<think>\n\n</think>\n\nFour."))).toEqual(["Message"]);
  expect(tagsOf(repaired({ text: "<think></think>\n\n", calls: [{ name: "clock" }] })))
    .toEqual(["Call"]);
});

test("a block that the token limit cuts off is reasoning, and no answer", () => {
  for (const [open, startsInReasoning] of [["<think>", false], ["", true]]) {
    expect(summaryOf(`${open}Add them </thi`, { startsInReasoning }, { cutOff: true }))
      .toEqual({ reasoning: "Add them </thi", text: "", calls: [] });
  }
});

test.each([
  "Write <think>this</think> to think.",
  "`<think>` opens it, and `</think>` closes it.",
  "```\n<think>a</think>\n```",
  "The </think> tag ends it.",
  "<thinking about it>",
  "analysis",
  "analysis of the data shows a tide.",
  "analysisTool is the name of the class.",
])("stays text, and is not reported: %j", (text) => {
  expect(summaryOf(text)).toEqual({ reasoning: "", text, calls: [] });
  expect(repaired(text).repairs).toEqual([]);
});

test("a closing tag that the reasoning quotes does not end it", () => {
  expect(summaryOf("<think>End with `</think>` here.</think>Four."))
    .toEqual({ ...FOUR, reasoning: "End with `</think>` here." });
});

describe("when the template opens the tag", () => {
  const text = "Add them up.</think>\n\nFour.";
  const on = { startsInReasoning: true };

  test("the setting makes the start reasoning", () => {
    expect(summaryOf(text, on)).toEqual(FOUR);
    expect(summaryOf("Add them up.[/THINK]Four.", on)).toEqual(FOUR);
    expect(summaryOf("\n</think>\nFour.", on)).toEqual({ ...FOUR, reasoning: "" });
  });

  test("without the setting the text is kept, and the repair names the setting", () => {
    for (const pieces of [text, inPieces(text, 1)]) {
      const { summary, repairs } = repaired({ text: pieces }, { offered: [] });
      expect(summary.text).toBe(text);
      expect(repairs).toMatchObject([{
        name: "unopened_reasoning_tag",
        description: expect.stringContaining("startsInReasoning"),
      }]);
    }
  });

  test("a server that sends the reasoning in its own field is believed", () => {
    expect(summaryOf("Four.", on, { reasoning: "Add them up." })).toEqual(FOUR);
  });

  test("a model that finishes without closing the tag has given its answer", () => {
    expect(summaryOf("Four.", on).text).toBe("Four.");
    expect(summaryOf('{"sum":4}', { ...on, format: { type: "json_object" } }))
      .toEqual({ reasoning: "", text: '{"sum":4}', calls: [] });
  });
});

test("only text that could begin a marker is held back", () => {
  const { feed } = startRound();
  const released = (content) =>
    feed(sse(chunk({ content }))).flatMap(({ text }) => text ?? []).join("");
  const steps = [
    ["<thi", ""],
    ["nk>Add", "Add"],
    [" a <", " a "],
    ["b</th", "<b"],
    ["ink>It is a", "It is a"],
    [" <b> f", " <b> f"],
    ["act.\n<tool", "act.\n"],
    ["box>\n<tool_call> ", "<toolbox>\n"],
    ["opens a", "<tool_call> opens a"],
  ];
  expect(steps.map(([piece]) => [piece, released(piece)])).toEqual(steps);
});

test("the answer keeps its logprobs, and its citations point where they did", () => {
  const token = (content) => ({
    choices: [{ delta: { content }, logprobs: { content: [{ token: content, logprob: -1 }] } }],
  });
  const chat = raw(
    ...["<think>", "Add", "</think>", "Four"].map(token),
    chunk({}, "stop"),
    "[DONE]",
  );
  expect(repaired(chat).events.flatMap(({ logprobs }) => logprobs ?? []))
    .toMatchObject([{ token: "Four" }]);

  const text = REASONING.think;
  const citation = { type: "url_citation", start_index: text.indexOf("Four"), end_index: 31 };
  const output = [{ type: "message", content: [{ text, annotations: [citation] }] }];
  const body = raw({ type: "response.completed", response: { status: "completed", output } });
  expect(
    repaired(body, { api: "responses" }).events.flatMap(({ annotations }) => annotations ?? []),
  )
    .toEqual([{ ...citation, start_index: 0, end_index: 4 }]);
});

test("a blank message keeps its place, so that a call after it is not held up", () => {
  const { feed } = startRound();
  const call = { index: 0, id: "a", function: { name: "clock", arguments: "{" } };
  const events = feed(sse(chunk({ content: "\n\n" }), chunk({ tool_calls: [call] })));
  expect(events.filter(({ _tag }) => _tag === "Open").map(({ index, item }) => [index, item._tag]))
    .toEqual([[0, "Message"], [1, "Call"]]);
});
