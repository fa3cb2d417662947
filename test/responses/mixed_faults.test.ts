// Each repair and retry is tested alone elsewhere. Here random turns and settings make them meet.
import { expect, test } from "vitest";
import { functionTool } from "../support/gateway.ts";
import { startWithTools } from "../support/mcp.ts";
import { APIS, raw } from "../support/model.ts";
import { inPieces } from "../support/pieces.ts";

const CONVERSATIONS = 25;

const seeded = (seed) => (list) => {
  seed = (Math.imul(seed, 1103515245) + 12345) >>> 0;
  return list[(seed >>> 8) % list.length];
};

const NAMES = ["s__add", "s__add", "s__add", "s__ask", "f", "shell", "free", "missing"];

/** Ways to write one piece of a turn. `args` differ for each call of the whole test. */
const PIECES = [
  () => ({ text: "The tide is" }),
  () => ({ text: '{"tide":"low"}' }),
  () => ({ text: "\n" }),
  () => ({ text: "<think>Hm.</think>" }),
  () => ({ reasoning: "Hm." }),
  (name, args) => ({ name, args }),
  (name, args) => ({ name, args: ["{}", args] }),
  (name, args) => ({ name, args: JSON.stringify(args) }),
  (name, args) => ({ name, args: args.slice(0, -1) }),
  (name, args) => ({ text: `\n<tool_call>{"name":"${name}","arguments":${args}}</tool_call>` }),
  (name, args) => ({ reasoning: `<tool_call>{"name":"${name}","arguments":${args}}</tool_call>` }),
];

const SETTINGS = [
  {},
  {},
  { tool_choice: "required" },
  { tool_choice: "none" },
  { tool_choice: { type: "function", name: "f" } },
  { text: { format: { type: "json_object" } } },
  { parallel_tool_calls: false },
  { max_tool_calls: 1 },
];

const TOOLS = [functionTool("f"), { type: "shell" }, { type: "custom", name: "free" }];

/** What a client sends back for an item, if it has to send anything. */
const repliesTo = ({ type, id, call_id }) => {
  if (type === "mcp_approval_request") {
    return [{ type: "mcp_approval_response", approval_request_id: id, approve: true }];
  }
  return call_id === undefined ? [] : [{ type: `${type}_output`, call_id, output: "ok" }];
};

/** The ids of a request's calls, and those of its results. */
const idsIn = ({ messages, input }) =>
  messages
    ? [
      messages.flatMap(({ tool_calls = [] }) => tool_calls.map(({ id }) => id)),
      messages.flatMap(({ tool_call_id }) => tool_call_id ?? []),
    ]
    : ["function_call", "function_call_output"].map((wanted) =>
      input.filter(({ type }) => type === wanted).map(({ call_id }) => call_id)
    );

test.each(APIS)("on %s, no tool runs twice or unseen, and no thread is wedged", async (api) => {
  const pick = seeded(1);
  let written = 0;
  const piece = () => pick(PIECES)(pick(NAMES), `{"n":${++written},"commands":["ls"]}`);
  const turn = () => {
    const pieces = Array.from({ length: pick([0, 1, 1, 2, 3, 4]) }, piece);
    const end = pick(["stop", "stop", "stop", "stop", "length", "error"]);
    const whole = inPieces(api, pieces, { isCutOff: end !== "stop" });
    if (end !== "error") return whole;
    const start = whole.body.slice(0, whole.body.search(/data: [^\n]*("length"|\.incomplete)/));
    return { ...whole, body: start + raw({ error: { message: "error parsing tool call" } }).body };
  };
  const ran = [];
  const run = ({ n }) => `Ran ${ran.push(n)}.`;
  const { gateway, model } = await startWithTools(turn, { add: run, ask: run }, {
    api,
    server: {
      requireApproval: { always: { tool_names: ["ask"] }, never: { tool_names: ["add"] } },
    },
  });

  const shown = [];
  for (let conversation = 0; conversation < CONVERSATIONS; conversation++) {
    const store = pick([true, false]);
    const input = [{ role: "user", content: "hi" }];
    for (let turns = 0; turns < 3; turns++) {
      const request = {
        ...pick(SETTINGS),
        tools: TOOLS,
        input,
        store,
        stream: true,
        include: ["reasoning.encrypted_content"],
      };
      const { response } = await gateway.read(await gateway.post(request));
      const calls = response.output.filter(({ type, output }) => type === "mcp_call" && output);
      shown.push(...calls.map((call) => JSON.parse(call.arguments).n));
      input.push(...response.output, ...response.output.flatMap(repliesTo));
      if (input.at(-1).role === "assistant") input.push({ role: "user", content: "Go on." });
    }
  }

  expect(ran.length).toBeGreaterThan(CONVERSATIONS / 4);
  expect(ran).toEqual([...new Set(ran)]);
  expect(shown.toSorted()).toEqual(ran.toSorted());
  for (const [calls, results] of model.requests.map(idsIn)) {
    expect(results).toEqual([...new Set(calls)]);
  }
});
