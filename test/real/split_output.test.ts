// Real clients, in front of a server that splits its messages and frames its arguments oddly.
import { createOpenAI as provider3 } from "@ai-sdk/openai";
import { Agent, OpenAIResponsesModel, run, setTracingDisabled } from "@openai/agents";
import * as ai6 from "ai";
import * as ai7 from "ai-7";
import { createOpenAI as provider4 } from "ai-sdk-openai-4";
import OpenAI from "openai";
import OpenAI7 from "openai-7";
import { describe, expect, test } from "vitest";
import { callsIn } from "../support/codex.ts";
import { functionTool, startWithModel } from "../support/gateway.ts";
import { APIS, callChunk, chunk, raw, resultsIn } from "../support/model.ts";
import { inPieces } from "../support/pieces.ts";
import { codexAt } from "./support/codex.ts";

setTracingDisabled(true);

const TIDE = '{"tide":"low"}';
const ANSWER = [{ reasoning: "Look" }, { text: '{"tide":' }, { reasoning: " up." }, {
  text: '"low"}',
}];

const ARGS = '{"cmd":"echo sum=$((6 * 7))"}';
const CALL = [
  { text: "Let me " },
  { name: "exec_command", args: ["{}", ARGS.slice(0, 9), ARGS] },
  { text: "check." },
];

describe.each(APIS)("over a %s upstream", (api) => {
  const start = (...turns) => startWithModel(turns.map((turn) => inPieces(api, turn)), { api });
  const at = ({ url }) => ({ baseURL: `${url}/v1`, apiKey: "none" });

  test("Codex runs the command once, and shows each message whole", async () => {
    const { gateway, model } = await start(CALL, ANSWER);
    const shown = await codexAt(gateway, "local-model").exec("Do the work.");
    expect(shown.filter(({ type }) => type === "agent_message").map(({ text }) => text))
      .toEqual(["Let me check.", TIDE]);
    expect(callsIn(model.requests[1])).toEqual([["exec_command", ARGS]]);
    expect(resultsIn(model.requests[1])).toEqual([expect.stringContaining("sum=42")]);
  });

  test.each([[6, ai6, provider3], [7, ai7, provider4]])("AI SDK %i", async (_, ai, create) => {
    const { gateway } = await start(CALL, ANSWER);
    const inputs = [];
    const errors = [];
    const result = ai.streamText({
      model: create(at(gateway))("m"),
      prompt: "hi",
      stopWhen: ai.stepCountIs(2),
      tools: {
        exec_command: {
          inputSchema: ai.jsonSchema({ type: "object" }),
          execute: (input) => inputs.push(input),
        },
      },
      onError: ({ error }) => errors.push(error),
    });
    const texts = (await result.steps).map(({ content }) =>
      content.filter(({ type }) => type === "text").map(({ text }) => text)
    );
    expect(texts).toEqual([["Let me check."], [TIDE]]);
    expect([inputs, errors]).toEqual([[JSON.parse(ARGS)], []]);
  });

  test.each([[6, OpenAI], [7, OpenAI7]])("openai %i", async (_, Client) => {
    const { gateway } = await start(CALL);
    const request = { model: "m", input: "hi", tools: [functionTool("exec_command")] };
    const { output } = await new Client(at(gateway)).responses.stream(request).finalResponse();
    expect(output).toMatchObject([{ content: [{ text: "Let me check." }] }, { arguments: ARGS }]);
  });

  test("the Agents SDK takes the whole message for the answer", async () => {
    const { gateway } = await start(ANSWER);
    const model = new OpenAIResponsesModel(new OpenAI(at(gateway)), "m");
    expect((await run(new Agent({ name: "a", model }), "hi")).finalOutput).toBe(TIDE);
  });
});

test.each([[6, ai6, provider3], [7, ai7, provider4]])(
  "AI SDK %i runs no call from a turn with an unknown finish reason",
  async (_, ai, create) => {
    const turn = raw(callChunk({ index: 0, name: "f", args: ARGS }), chunk({}, "out_of_tea"));
    const { gateway, model } = await startWithModel([turn]);
    const inputs = [];
    await ai.streamText({
      model: create({ baseURL: `${gateway.url}/v1`, apiKey: "none" })("m"),
      prompt: "hi",
      tools: { f: { inputSchema: ai.jsonSchema({}), execute: (input) => inputs.push(input) } },
      onError: () => undefined,
    }).consumeStream();
    expect(model.requests).toHaveLength(1);
    expect(inputs).toEqual([]);
  },
);
