import { describe, expect, test } from "vitest";
import { BARE, CALL, FORMATS, HERMES, QWEN } from "./samples.ts";
import { repaired, summaryOf } from "./support.ts";

const argumentsIn = ({ calls }) => calls.map((call) => JSON.parse(call.replace(/^tides /, "")));

const qwen = (parameters) =>
  `<tool_call>\n<function=tides>\n${
    Object.entries(parameters).map(([key, text]) => `<parameter=${key}>\n${text}\n</parameter>\n`)
      .join("")
  }</function>\n</tool_call>`;

describe.each(Object.entries(FORMATS))("%s", (_, markup) => {
  test("becomes a call, alone, twice and among text", () => {
    for (
      const [text, left, count] of [
        [`\n${markup}\n`, "", 1],
        [`${markup}\n${markup}`, "", 2],
        [`I will look.${markup}`, "I will look.", 1],
        [`I will look.\n\n${markup}\nOne moment.`, "I will look.\n\nOne moment.", 1],
      ]
    ) {
      const summary = summaryOf(text);
      expect(summary.text, text).toBe(left);
      expect(argumentsIn(summary), text).toEqual(Array(count).fill(CALL));
    }
  });

  test("stays text when it is shown, or calls a tool that was not offered", () => {
    for (
      const text of [
        `Like this:\n\n~~~xml\n\n${markup}\n~~~\nSee?`,
        `\`\`\`\`\n${markup}\n\`\`\`\``,
        `Write \`\` ${markup} \`\``,
        `The page says: “${markup}”`,
        markup.replace(/^/gm, "> "),
        `Example:\n\n${markup.replace(/^/gm, "    ")}`,
        `A model would write ${markup}`,
        `${markup} is how it looks.`,
        markup.replaceAll("tides", "launch"),
      ]
    ) expect(summaryOf(text)).toEqual({ reasoning: "", text, calls: [] });
  });

  test("stays text when it is cut off anywhere before its last argument ends", () => {
    for (let end = 1; end <= markup.lastIndexOf("2") + 1; end++) {
      const text = markup.slice(0, end);
      // GLM's calls may end after a whole argument, unless the token limit ended them.
      const cutOff = /arg_value>\n?$/.test(text);
      expect(repaired({ text, cutOff }).summary, text).toEqual({ reasoning: "", text, calls: [] });
    }
  });
});

test.each(Object.entries(BARE))("%s is a call only as the whole answer", (_, markup) => {
  const summary = summaryOf(`<think>Look it up.</think>\n${markup}\n`);
  expect(summary.text).toBe("");
  expect(argumentsIn(summary)).toEqual([CALL]);
  for (const text of [`Here it is:\n${markup}`, `${markup}\nThat is the form.`]) {
    expect(summaryOf(text)).toEqual({ reasoning: "", text, calls: [] });
  }
});

test.each([
  '<tool_call>{"name":"tides","arguments":{}}\n{"name":"clock"}</tool_call>',
  '[TOOL_CALLS][{"name":"tides","arguments":{}},{"name":"clock","arguments":{}}]',
  '{"name":"tides","parameters":{}}; {"name":"clock","parameters":{}}',
  '<tool_call>{"name":"tides","arguments":null}{"name":"clock","arguments":""}</tool_call>',
  "[tides(), clock()]",
  "<function_calls>tides()\nclock()</function_calls>",
  "<tool_call>tides</tool_call><tool_call>clock</tool_call>",
  '<function_calls><invoke name="tides"></invoke><invoke name="clock"></invoke></function_calls>',
])("several calls keep their order: %s", (text) => {
  expect(summaryOf(text)).toEqual({ reasoning: "", text: "", calls: ["tides {}", "clock {}"] });
});

test.each([
  `He wrote "${QWEN}" there.`,
  `The page says "\n${QWEN}\n"`,
  `Type: '${QWEN.replaceAll("\n", "")}`,
  `Use \`${HERMES}\``,
  `Here: \`\`\`xml\n\n${HERMES}\n\`\`\``,
  `\`\`\`md\n\`\`\`js\n${HERMES}`,
  `<pre>\n${HERMES}\n</pre>`,
  `<!--\n${HERMES}\n-->`,
  `The page says:\n"""\nHello.\n\n${HERMES}\n"""`,
  "<tool_call>tidesharbour</arg_key><arg_value>Leith</arg_value></tool_call>",
  QWEN.replace("</parameter>", "</parameter>\nand then"),
  `- ${HERMES}`,
  `1. ${HERMES}`,
  `For example:\n${HERMES}\nwhich looks up the tides.`,
  `格式是${HERMES}这样`,
  "<tool_call> opens a call, and </tool_call> closes it.",
  '{"name": "Ann", "parameters": {}}',
  '{"name": "tides"}',
  '{"name": "tides", "description": "Looks up tides.", "parameters": {}}',
  '{"name": "tides", "parameters": {"type": "object", "properties": {}}}',
  '<tool_call>{"name": "tides", "port": "Leith"}</tool_call>',
  '<tool_call>{"name": "tides", "arguments": {"port": "C:\\Users"}}</tool_call>',
  '<tool_call>{"name": "tides", "arguments": {"port": "a", "port": "b"}}</tool_call>',
  '[tides("Leith")]',
  'tides(port="Leith")',
  "call:tides{port:Leith, near:Edinburgh}",
  `<tool_call>\n<function=write>\n<parameter=text>\n${QWEN}\n</parameter>\n</function>`,
])("stays text: %s", (text) => {
  expect(summaryOf(text)).toEqual({ reasoning: "", text, calls: [] });
});

test.each([
  "```js\nlet a;\n```\n",
  "It is `a`, in a 5\" pipe, isn't it?\n",
  "> A quote.\n\n",
  '<!-- a -->\n"""\nb\n"""\n',
  'An "unclosed quote.\n\n',
  "Let me check: ",
  "我来查一下",
])("what has been closed does not hide a call: %j", (before) => {
  const summary = summaryOf(before + QWEN);
  expect([summary.text, argumentsIn(summary)]).toEqual([before, [CALL]]);
});

test("values take the types of the tool's schema, and numbers keep their digits", () => {
  const text = qwen({
    port: "007",
    days: "7301234567890123457",
    exact: "True",
    depth: "1.10",
    note: "null",
    times: "['06:00', 12345678901234567890]",
  });
  expect(summaryOf(text).calls).toEqual([
    'tides {"port":"007","days":7301234567890123457,"exact":true,"depth":1.10,"note":null,' +
    '"times":["06:00",12345678901234567890]}',
  ]);
  for (const markup of Object.values({ ...FORMATS, ...BARE })) {
    const long = markup.replace(/2(?!.*2)/s, "7301234567890123457");
    expect(repaired(long).summary.calls[0], markup).toContain("7301234567890123457");
  }
});

test.each([
  '{"a": 1}',
  "  two\n\nlines & <b>tags</b> \n",
  "Close it with </parameter> and go on",
  "End with </function>",
  "End with </parameter>",
  "<parameter>\na\n</parameter>",
  "Use <parameter=other> here",
  `A call:\n${QWEN}\nThe end.`,
])("a string keeps all that it holds: %j", (port) => {
  expect(argumentsIn(summaryOf(qwen({ port, days: "2" })))).toEqual([{ port, days: 2 }]);
  const hermes = JSON.stringify({ name: "tides", arguments: { port } });
  expect(argumentsIn(summaryOf(`<tool_call>${hermes}</tool_call>`))).toEqual([{ port }]);
});

test("GLM's last tag may be missing only if the model finished, with every required value", () => {
  const port = "<tool_call>tides<arg_key>port</arg_key><arg_value>Leith</arg_value>";
  expect(summaryOf(port).calls).toEqual(['tides {"port":"Leith"}']);
  expect(summaryOf(port, {}, { cutOff: true }).calls).toEqual([]);
  expect(summaryOf(port.replace("port", "note")).calls).toEqual([]);
});

test("a call to an unknown tool stays text beside one that is repaired", () => {
  const unknown = HERMES.replace("tides", "launch");
  const summary = summaryOf(`${unknown}\n${HERMES}`);
  expect([summary.text, argumentsIn(summary)]).toEqual([unknown, [CALL]]);
});

test("a call keeps the id that the model gave it", () => {
  const idOf = (name) => repaired(FORMATS[name]).items[0].callId;
  expect(["Kimi K2", "Mistral, with an id", "Hermes"].map(idOf))
    .toEqual(["functions.tides:0", "a1b2c3d4e", ""]);
});

test("a call that the server also sent is made once, however it typed the values", () => {
  const calls = [{ name: "tides", arguments: '{"days":"2","port":"Leith\\n"}' }];
  expect(summaryOf(QWEN, {}, { calls }))
    .toEqual({ reasoning: "", text: "", calls: [`tides ${calls[0].arguments}`] });
  expect(summaryOf(QWEN.replace("2", "3"), {}, { calls }).calls).toHaveLength(2);
});

test("an answer that follows text.format is not a call", () => {
  const text = BARE["Llama's JSON"];
  const withSchema = (required) => ({ type: "json_schema", name: "a", schema: { required } });
  for (const format of [{ type: "json_object" }, withSchema(["name"])]) {
    expect(summaryOf(text, { format })).toEqual({ reasoning: "", text, calls: [] });
  }
  expect(argumentsIn(summaryOf(text, { format: withSchema(["height"]) }))).toEqual([CALL]);
  const quoting = JSON.stringify({ name: `Done. ${QWEN.replaceAll("\n", "")} Next.` });
  expect(summaryOf(quoting, { format: withSchema(["name"]) }).text).toBe(quoting);
});

describe("a call inside reasoning", () => {
  const sources = {
    "in tags": (reasoning, text = "") => ({ text: `<think>${reasoning}</think>${text}` }),
    "in the server's field": (reasoning, text) => ({ reasoning: [...reasoning], text }),
  };
  describe.each(Object.entries(sources))("%s", (_, turn) => {
    const reasoning = `Look it up.\n${QWEN}\n`;

    test("is made if nothing follows it", () => {
      const { summary } = repaired(turn(reasoning));
      expect([summary.reasoning, argumentsIn(summary)]).toEqual(["Look it up.\n", [CALL]]);
    });

    test("is a draft if an answer, more reasoning or another call follows it", () => {
      expect(repaired(turn(reasoning, "Low.")).summary)
        .toEqual({ reasoning, text: "Low.", calls: [] });
      expect(repaired(turn(`${reasoning}No.`)).summary)
        .toEqual({ reasoning: `${reasoning}No.`, text: "", calls: [] });
      expect(repaired({ ...turn(reasoning), calls: [{ name: "clock" }] }).summary)
        .toEqual({ reasoning, text: "", calls: ["clock {}"] });
      expect(repaired({ ...turn(reasoning), cutOff: true }).summary.calls).toEqual([]);
    });

    test("is made once if the answer repeats it", () => {
      const { summary } = repaired(turn(reasoning, HERMES));
      expect([summary.reasoning, argumentsIn(summary)]).toEqual(["Look it up.\n", [CALL]]);
    });
  });

  test("is made if the model forgot to close its reasoning", () => {
    for (const [open, startsInReasoning] of [["<think>", false], ["", true]]) {
      const summary = summaryOf(`${open}Look it up.${QWEN}`, { startsInReasoning });
      expect([summary.reasoning, summary.text, argumentsIn(summary)])
        .toEqual(["Look it up.", "", [CALL]]);
    }
  });

  test("is a draft if a tag that was never opened closes it, and an answer follows", () => {
    expect(summaryOf(`Maybe:\n${QWEN}\n</think>Low.`).calls).toEqual([]);
    expect(summaryOf(`Maybe:\n${QWEN}\n</think>${QWEN}`).calls).toHaveLength(1);
  });
});

test("gpt-oss reasons, says what it will do, and calls", () => {
  const summary = summaryOf(
    "<|channel|>analysis<|message|>Look it up.<|end|>" +
      "<|start|>assistant<|channel|>commentary<|message|>I will look<|end|>" +
      `<|start|>assistant${FORMATS["gpt-oss"]}`,
  );
  expect([summary.reasoning, summary.text, argumentsIn(summary)])
    .toEqual(["Look it up.", "I will look", [CALL]]);
  expect(argumentsIn(summaryOf(`analysisLook it up${FORMATS["gpt-oss, stripped"]}`)))
    .toEqual([CALL]);
});

test("the repair names the family", () => {
  expect(repaired(QWEN).repairs).toEqual([
    { kind: "repair", name: "text_tool_call", description: expect.stringContaining("Qwen") },
  ]);
  expect(repaired(`\`${QWEN}\``).repairs).toEqual([]);
});
