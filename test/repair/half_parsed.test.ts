// What is left when a server's own parser has read a call only in part.
import { describe, expect, test } from "vitest";
import { APIS } from "../support/model.ts";
import { HERMES } from "./samples.ts";
import { repaired, summaryOf } from "./support.ts";

const namesOf = ({ repairs }) => repairs.map(({ name }) => name);

describe.each(APIS)("on the %s API,", (api) => {
  const calls = [{ name: "clock" }];

  test.each([
    ["", "<tool_call>\n"],
    ["", "\n</tool_call>"],
    ["I will look.\n\n", "<｜DSML｜function_calls"],
    ["I will look.", "<|tool_calls_section_begin|><|tool_call_begin|>"],
  ])("stray markers go only if there is a call: %j %j", (before, markers) => {
    const text = before + markers;
    expect(summaryOf(text, { api }, { calls }))
      .toEqual({ reasoning: "", text: before, calls: ["clock {}"] });
    expect(namesOf(repaired({ text, calls }, { api }))).toEqual(["stray_call_markers"]);
    expect(summaryOf(text, { api }).text).toBe(text);
    expect(summaryOf(text, { api, repair: false }, { calls }).text).toBe(text);
  });

  test.each([
    "It ends with </tool_call>",
    "```\n</tool_call>",
    "</tool_call>\nThat ends it.",
    "<s>Leith</s>",
    "<tools>\n<saw/>\n</tools>",
  ])(
    "a marker that is being shown stays beside a call: %j",
    (text) => expect(summaryOf(text, { api }, { calls }).text).toBe(text),
  );

  test("the token that ends a turn goes with a written call", () => {
    expect(summaryOf(`${HERMES}<|im_end|>`, { api })).toEqual(summaryOf(HERMES, { api }));
  });

  test.each(["tides<arg_key>port</arg_key><arg_value>Leith</arg_value>", 'tides{"port":"Leith"}'])(
    "a call is read from the tool's name: %s",
    (name) => {
      const callsOf = (call, turn) => repaired({ calls: [call], ...turn }, { api }).summary.calls;
      expect(callsOf({ name })).toEqual(['tides {"port":"Leith"}']);
      expect(namesOf(repaired({ calls: [{ name }] }, { api }))).toEqual(["call_in_name"]);

      expect(callsOf({ name, arguments: '{"days":2}' })).toEqual([`${name} {"days":2}`]);
      for (const other of [name.slice(0, -3), name.replace("tides", "launch")]) {
        expect(callsOf({ name: other })).toEqual([`${other} {}`]);
      }
    },
  );
});
