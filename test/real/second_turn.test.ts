// None of the agent clients sends an MCP result back, so only the gateway can remember it.
import { createOpenAI as createOpenAI3 } from "@ai-sdk/openai";
import { Agent, hostedMcpTool, OpenAIProvider, Runner } from "@openai/agents";
import * as ai6 from "ai";
import * as ai7 from "ai-7";
import { createOpenAI as createOpenAI4 } from "ai-sdk-openai-4";
import OpenAI6 from "openai";
import OpenAI7 from "openai-7";
import { describe, expect, test } from "vitest";
import { approvalResponse, expectPrefix } from "../history/support.ts";
import { user } from "../support/codex.ts";
import { itemsOf, mcpTool } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { resultsIn } from "../support/model.ts";

// With store false the AI SDK warns, rightly, that it drops the results.
globalThis.AI_SDK_LOG_WARNINGS = false;

// Each client has `say(text)` and `decide(approve)`, which answers the requests of the last turn.

const openai = (OpenAI) => ({ connection, serverUrl, requireApproval, stream }) => {
  const { responses } = new OpenAI(connection);
  const tools = [mcpTool("s", { server_url: serverUrl, require_approval: requireApproval })];
  let last;
  const send = async (input) => {
    const request = { model: "m", tools, input, previous_response_id: last?.id };
    last = await (stream ? responses.stream(request).finalResponse() : responses.create(request));
    return last.output_text;
  };
  return {
    say: send,
    decide: (approve) =>
      send(itemsOf(last, "mcp_approval_request").map((one) => approvalResponse(one, approve))),
  };
};

const agents = ({ connection, serverUrl, requireApproval, stream }) => {
  const runner = new Runner({
    modelProvider: new OpenAIProvider(connection),
    tracingDisabled: true,
  });
  const tools = [hostedMcpTool({ serverLabel: "s", serverUrl, requireApproval })];
  const agent = new Agent({ name: "Assistant", model: "m", tools });
  let last;
  const run = async (input) => {
    last = await runner.run(agent, input, { stream });
    if (stream) await last.completed;
    return last.interruptions.length > 0 ? "" : last.finalOutput;
  };
  return {
    say: (text) => run([...last?.history ?? [], user(text)]),
    decide: (approve) => {
      for (const request of last.interruptions) last.state[approve ? "approve" : "reject"](request);
      return run(last.state);
    },
  };
};

const aiSdk = (ai, createOpenAI, store) => ({ connection, serverUrl, requireApproval, stream }) => {
  const provider = createOpenAI(connection);
  const messages = [];
  let content;
  const send = async (message) => {
    messages.push(message);
    const result = await (stream ? ai.streamText : ai.generateText)({
      model: provider("m"),
      messages,
      tools: { mcp: provider.tools.mcp({ serverLabel: "s", serverUrl, requireApproval }) },
      providerOptions: { openai: { store } },
    });
    content = await result.content;
    messages.push(...await result.responseMessages ?? (await result.response).messages);
    return result.text;
  };
  return {
    say: (text) => send(user(text)),
    decide: (approved) =>
      send({
        role: "tool",
        content: content.filter(({ type }) => type === "tool-approval-request").map((
          { approvalId },
        ) => (
          { type: "tool-approval-response", approvalId, approved, providerExecuted: true }
        )),
      }),
  };
};

const CLIENTS = Object.entries({
  "openai 6": openai(OpenAI6),
  "openai 7": openai(OpenAI7),
  "the Agents SDK": agents,
  "AI SDK 6": aiSdk(ai6, createOpenAI3),
  "AI SDK 6 with store false": aiSdk(ai6, createOpenAI3, false),
  "AI SDK 7": aiSdk(ai7, createOpenAI4),
  "AI SDK 7 with store false": aiSdk(ai7, createOpenAI4, false),
}).flatMap(([name, connect]) => [[name, "streamed", connect], [name, "blocking", connect]]);

describe.each(CLIENTS)("%s, %s", (_, mode, connect) => {
  async function start(requireApproval) {
    const first = { reasoning: "Hmm.", text: "Paying.", ...calling(["pay", { sum: 5 }]) };
    const { gateway, model, mcp } = await startWithTools(
      (_, position) => position === 0 ? first : DONE,
      { pay: ({ sum }) => `paid ${sum}` },
      { server: { attach: false } },
    );
    const connection = { baseURL: `${gateway.url}/v1`, apiKey: "none" };
    const stream = mode === "streamed";
    return {
      model,
      mcp,
      client: connect({ connection, serverUrl: mcp.url, requireApproval, stream }),
    };
  }

  async function expectRemembered({ client, model }, result) {
    expect(await client.say("And now?")).toBe("Done.");
    expect(model.requests.map(resultsIn)).toEqual([[], [result], [result]]);
    expectPrefix(model.requests[1], model.requests[2]);
  }

  test("the second turn holds the tool's result", async () => {
    const started = await start("never");
    await started.client.say("Pay.");
    await expectRemembered(started, "paid 5");
    expect(started.mcp.calls).toHaveLength(1);
  });

  test.each([
    ["approved", true, "paid 5"],
    ["denied", false, expect.stringContaining("denied")],
  ])("a call is %s, and the next turn holds what came of it", async (_, approve, result) => {
    const started = await start("always");
    await started.client.say("Pay.");
    expect(started.mcp.calls).toEqual([]);
    expect(await started.client.decide(approve)).toBe("Done.");
    await expectRemembered(started, result);
    expect(started.mcp.calls).toHaveLength(approve ? 1 : 0);
  });
});
