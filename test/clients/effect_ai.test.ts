// @effect/ai-openai decodes each response with a strict schema.
import { Chat } from "@effect/ai";
import { OpenAiClient, OpenAiLanguageModel } from "@effect/ai-openai";
import { FetchHttpClient } from "@effect/platform";
import { NodeHttpClient } from "@effect/platform-node";
import { Effect, Layer, Stream } from "effect";
import { describe, expect, test } from "vitest";
import { itemsOf } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { resultsIn } from "../support/model.ts";

const TOOLS = { tide: () => ({ isError: true, content: [{ type: "text", text: "No gauge." }] }) };

const generate = (chat, prompt) => Effect.map(chat.generateText({ prompt }), (all) => all.content);
const stream = (chat, prompt) =>
  Effect.map(Stream.runCollect(chat.streamText({ prompt })), Array.from);

const textOf = (parts, type) =>
  parts.filter((part) => [type, `${type}-delta`].includes(part.type))
    .map(({ text, delta }) => text ?? delta).join("");

describe.each([
  ["generateText over fetch", generate, FetchHttpClient.layer],
  ["streamText over node:http", stream, NodeHttpClient.layer],
])("%s", (_, ask, http) => {
  /** Asks the questions in one chat, and gives the parts of each answer. */
  const converse = (gateway, ...prompts) =>
    Effect.runPromise(Chat.empty.pipe(
      Effect.flatMap((chat) => Effect.forEach(prompts, (prompt) => ask(chat, prompt))),
      Effect.provide(
        OpenAiLanguageModel.layer({ model: "m" }).pipe(
          Layer.provide(OpenAiClient.layer({ apiUrl: `${gateway.url}/v1` })),
          Layer.provide(http),
        ),
      ),
    ));

  test("gets the answer after a failed call, and goes on", async () => {
    const script = [calling("tide"), { reasoning: "It failed.", text: "Unknown." }, DONE];
    const { gateway, model } = await startWithTools(script, TOOLS);
    const [first, second] = await converse(gateway, "Q1", "Q2");
    expect([textOf(first, "reasoning"), textOf(first, "text"), first.at(-1).type])
      .toEqual(["It failed.", "Unknown.", "finish"]);
    expect(resultsIn(model.requests[1])).toEqual(["[The tool call failed.]\nNo gauge."]);
    expect(textOf(second, "text")).toBe("Done.");
  });

  test("finishes a response that ran out of rounds", async () => {
    const { gateway } = await startWithTools(() => calling("tide"), TOOLS, {
      limits: { rounds: 1 },
    });
    const [parts] = await converse(gateway, "Q1");
    expect(parts.at(-1).type).toBe("finish");
  });
});

test("an SDK behind a proxy that adds trace headers still gets the error", async () => {
  const { gateway } = await startWithTools([calling("tide"), DONE], TOOLS);
  const response = await gateway.create({}, {
    "user-agent": "OpenAI/JS 6.49.0",
    accept: "application/json",
    b3: "80f198ee56343ba864fe8b2a57d3eff7-e457b5a2e4d86bd1-1",
    traceparent: "00-80f198ee56343ba864fe8b2a57d3eff7-e457b5a2e4d86bd1-01",
  });
  expect(itemsOf(response, "mcp_call")[0].error.type).toBe("mcp_tool_execution_error");
});
