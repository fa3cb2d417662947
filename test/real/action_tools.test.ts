// The agent SDKs' shell and patch tools, in front of a model that knows only functions.
import { createOpenAI as provider3 } from "@ai-sdk/openai";
import * as agents from "@openai/agents";
import * as ai6 from "ai";
import * as ai7 from "ai-7";
import { createOpenAI as provider4 } from "ai-sdk-openai-4";
import { describe, expect, test } from "vitest";
import { startWithModel } from "../support/gateway.ts";
import { DONE } from "../support/mcp.ts";
import { resultsIn } from "../support/model.ts";

const PATCH = { type: "update_file", path: "tide.txt", diff: "@@\n-ebb\n+flood\n" };

const turn = (name, args) => ({ calls: [{ name, arguments: args }] });
const SCRIPT = [turn("shell", { commands: ["cat tide.txt"] }), turn("apply_patch", PATCH)];

const RESULTS = ["ran cat tide.txt\n[Exit code: 0]", "[The patch was applied.]\nnow flood"];

const patched = ({ diff }) => ({
  status: "completed",
  output: `now ${agents.applyDiff("ebb", diff)}`,
});

describe.each([false, true])("with stream %s", (stream) => {
  test("the Agents SDK runs shellTool and applyPatchTool", async () => {
    const { gateway, model } = await startWithModel([...SCRIPT, DONE]);
    const run = async ({ commands }) => ({
      output: [{ stdout: `ran ${commands}`, stderr: "", outcome: { type: "exit", exitCode: 0 } }],
    });
    const tools = [
      agents.shellTool({ shell: { run } }),
      agents.applyPatchTool({ editor: { updateFile: async (operation) => patched(operation) } }),
    ];
    const runner = new agents.Runner({
      modelProvider: new agents.OpenAIProvider({ baseURL: `${gateway.url}/v1`, apiKey: "none" }),
      tracingDisabled: true,
    });
    const agent = new agents.Agent({ name: "Assistant", model: "m", tools });
    const result = await runner.run(agent, "Turn the tide.", { stream });
    await result.completed;
    expect([result.finalOutput, resultsIn(model.requests[2])]).toEqual(["Done.", RESULTS]);
  });

  test.each([
    [6, true, ai6, provider3],
    [6, false, ai6, provider3],
    [7, true, ai7, provider4],
    [7, false, ai7, provider4],
  ])("AI SDK %i runs its tools, with store %s", async (_, store, ai, createOpenAI) => {
    const provider = (url) => createOpenAI({ baseURL: `${url}/v1`, apiKey: "none" });
    // Version 6 has the local shell too.
    const { localShell, shell, applyPatch } = provider("").tools;
    const local = localShell ? [turn("local_shell", { command: ["date"] })] : [];
    const { gateway, model } = await startWithModel([...SCRIPT, ...local, DONE]);
    const execute = ({ action }) => ({
      output: [{
        stdout: `ran ${action.commands}`,
        stderr: "",
        outcome: { type: "exit", exitCode: 0 },
      }],
    });
    const result = await (stream ? ai.streamText : ai.generateText)({
      model: provider(gateway.url)("m"),
      prompt: "Turn the tide.",
      stopWhen: ai.stepCountIs(5),
      providerOptions: { openai: { store } },
      tools: {
        shell: shell({ execute }),
        apply_patch: applyPatch({ execute: ({ operation }) => patched(operation) }),
        ...localShell &&
          {
            local_shell: localShell({
              execute: ({ action }) => ({ output: `ran ${action.command}` }),
            }),
          },
      },
    });
    expect([await result.text, resultsIn(model.requests.at(-1))])
      .toEqual(["Done.", [...RESULTS, ...local.map(() => "ran date")]]);
  });
});
