// The client's `shell`, `local_shell` and `apply_patch` tools.
import OpenAI from "openai";
import { describe, expect, test } from "vitest";
import { user } from "../support/codex.ts";
import { answerOf, functionTool, startWithModel, typesOf } from "../support/gateway.ts";
import { DONE } from "../support/mcp.ts";
import { APIS, callChunk, chunk, raw, resultsIn, toolNamesIn } from "../support/model.ts";

const calling = (name, args) => ({ calls: [{ name, arguments: args }] });
const PATCH = { type: "update_file", path: "a.txt", diff: "@@\n-ebb\n+flood\n" };
const exit = (exit_code) => ({ type: "exit", exit_code });

const TOOLS = [
  {
    type: "shell",
    args: { commands: ["ls", "cat b"], timeout_ms: 500 },
    item: { action: { commands: ["ls", "cat b"], timeout_ms: 500, max_output_length: null } },
    output: {
      output: [
        { stdout: "a.txt", stderr: "", outcome: exit(0) },
        { stdout: "", stderr: "No such file", outcome: exit(1) },
      ],
    },
    read: "a.txt\n[Exit code: 0]\n[Standard error:]\nNo such file\n[Exit code: 1]",
  },
  {
    type: "local_shell",
    args: { command: ["ls", "-l"] },
    item: { action: { type: "exec", command: ["ls", "-l"], env: {} } },
    output: { output: "a.txt" },
    read: "a.txt",
  },
  {
    type: "apply_patch",
    args: PATCH,
    item: { operation: PATCH },
    output: { status: "failed", output: "No line says ebb." },
    read: "[The tool call failed.]\nNo line says ebb.",
  },
];

describe.each(APIS)("with a %s upstream", (api) => {
  describe.each(TOOLS)("$type", ({ type, args, item, output, read }) => {
    test.each([true, false])("is called and answered, with store %s", async (store) => {
      const { gateway, model } = await startWithModel([calling(type, args), DONE], { api });
      const { responses } = new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: "none" });
      const request = { model: "m", tools: [{ type }], input: [user("Go.")], store };
      const first = await responses.stream({ ...request, tool_choice: { type } }).finalResponse();
      expect(first.output).toMatchObject([{ type: `${type}_call`, status: "completed", ...item }]);
      const { tool_choice: choice } = model.requests[0];
      expect([toolNamesIn(model.requests[0]), (choice.function ?? choice).name])
        .toEqual([[type], type]);

      const answer = { type: `${type}_call_output`, call_id: first.output[0].call_id, ...output };
      await gateway.stream({
        ...request,
        ...store
          ? { previous_response_id: first.id, input: [answer] }
          : { input: [...request.input, ...first.output, answer] },
      });
      const [, second] = model.requests;
      const call = second.messages?.[1].tool_calls[0].function ?? second.input[1];
      expect([call.name, JSON.parse(call.arguments)]).toEqual([type, args]);
      expect(resultsIn(second)).toEqual([read]);
    });
  });
});

async function respond(script, request, config) {
  const { gateway, model } = await startWithModel(script, config);
  return { model, ...await gateway.stream(request) };
}

test.each([
  ["one command as a string", { commands: "ls", timeout_ms: null }],
  ["a list inside a string", { commands: '["ls"]' }],
  ["the item's own wrapper", { action: { commands: ["ls"] } }],
])("a shell call may have %s", async (_, args) => {
  const { response } = await respond([calling("shell", args)], { tools: [{ type: "shell" }] });
  expect(response.output[0].action.commands).toEqual(["ls"]);
});

test.each([
  ["shell", { cmd: "ls" }, '"commands" '],
  ["local_shell", { command: "ls -l" }, '"command" must be an array'],
  ["apply_patch", { type: "update_file", path: "a.txt" }, '"diff"'],
  ["apply_patch", { ...PATCH, type: "move_file" }, "'create_file'"],
])("%s with %j goes back to the model, and not to the client", async (type, args, why) => {
  const { response, model } = await respond([calling(type, args), DONE], { tools: [{ type }] });
  expect([typesOf(response.output), answerOf(response)]).toEqual([["message"], "Done."]);
  expect(resultsIn(model.requests[1])).toEqual([expect.stringContaining(why)]);
});

test("with repairs off, a command that is not in a list goes back to the model", async () => {
  const script = [calling("shell", { commands: "ls" }), DONE];
  const config = { upstream: { repair: false } };
  const { model } = await respond(script, { tools: [{ type: "shell" }] }, config);
  expect(resultsIn(model.requests[1])).toEqual([expect.stringContaining("must be an array")]);
});

test("a command that was cut off never reaches the client", async () => {
  const call = callChunk({ index: 0, id: "c", name: "shell", args: '{"commands":["rm -r /tmp' });
  const turn = raw(call, chunk({}, "length"), "[DONE]");
  const { response } = await respond([turn], { tools: [{ type: "shell" }] });
  expect([response.status, response.output]).toEqual(["incomplete", []]);
});

test("a function keeps the name shell, and allowed_tools picks the other", async () => {
  const script = (body) => calling(toolNamesIn(body)[0], { commands: ["ls"] });
  const { response, model } = await respond(script, {
    tools: [{ type: "shell" }, functionTool("shell")],
    tool_choice: { type: "allowed_tools", mode: "auto", tools: [{ type: "shell" }] },
  });
  expect(toolNamesIn(model.requests[0])).toEqual([expect.stringMatching(/^shell_\w{8}$/)]);
  expect(typesOf(response.output)).toEqual(["shell_call"]);
});

test("the model is told of a local shell's skills", async () => {
  const skills = [{ name: "tides", path: "/skills/tides", description: "Reads tide tables." }];
  const tools = [{ type: "shell", environment: { type: "local", skills } }];
  const { model } = await respond([DONE], { tools });
  expect(model.requests[0].tools[0].function.description).toMatch(/\/skills\/tides.*tide tables/);
});

test("a shell in a container is the upstream's to run", async () => {
  const tools = [{ type: "shell", environment: { type: "container_auto" } }];
  const { headers } = await respond([DONE], { tools });
  expect(headers.get("x-sluice-ignored-tools")).toBe("shell");
  const { model } = await respond([DONE], { tools }, { api: "responses" });
  expect(model.requests[0].tools).toEqual(tools);
});

test("OpenAI gets the tools and their items as they are", async () => {
  const tools = TOOLS.map(({ type }) => ({ type }));
  const items = [
    { type: "local_shell_call", call_id: "a", ...TOOLS[1].item },
    { type: "function_call_output", call_id: "a", output: "a.txt" },
    { type: "apply_patch_call", call_id: "b", operation: PATCH },
    { type: "apply_patch_call_output", call_id: "b", status: "completed" },
  ];
  const config = { api: "responses", upstream: { profile: "openai" } };
  const { model } = await respond([DONE], { tools, input: [user("Go."), ...items] }, config);
  expect([model.requests[0].tools, model.requests[0].input.slice(1)]).toEqual([tools, items]);
});
