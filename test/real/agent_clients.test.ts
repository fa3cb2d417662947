import { createOpenAI as provider3 } from "@ai-sdk/openai";
import { Agent, OpenAIResponsesModel, run, setTracingDisabled } from "@openai/agents";
import { createOpenAI as provider4 } from "ai-sdk-openai-4";
import * as ai6 from "ai";
import * as ai7 from "ai-7";
import OpenAI from "openai";
import { describe, expect, test } from "vitest";
import { chatOf, startStrict, wordsIn } from "../context/strict_model.ts";
import { user } from "../support/codex.ts";
import { startWithModel } from "../support/gateway.ts";
import { DONE } from "../support/mcp.ts";
import { APIS } from "../support/model.ts";

setTracingDisabled(true);

const LONG = [...chatOf(28), user("And now?")];

/** The second turn only adds to the first, which was summarised. */
function expectOneCut({ answered: [first, second], model }, callsInFirstTurn) {
  expect(wordsIn(first)).toContain("SUMMARY");
  expect(second.messages.slice(0, -2)).toEqual(first.messages);
  expect(model.requests).toHaveLength(callsInFirstTurn + 1);
}

test.each([
  ["unasked", {}, "reasoning"],
  ["unasked and unstored", { store: false }, "reasoning"],
  ["asked", { contextManagement: [{ type: "compaction", compactThreshold: 2000 }] }, "compaction"],
])("the Agents SDK goes on from a summary, %s", async (_, modelSettings, type) => {
  const server = await startStrict(() => DONE);
  const client = new OpenAI({ baseURL: `${server.gateway.url}/v1`, apiKey: "none" });
  const model = new OpenAIResponsesModel(client, "m");
  const agent = new Agent({ name: "a", instructions: "Be kind.", model, modelSettings });
  const input = LONG.map(({ role, content }) =>
    role === "user"
      ? { role, content }
      : { role, status: "completed", content: [{ type: "output_text", text: content }] }
  );
  const first = await run(agent, input);
  expect(first.rawResponses[0].output.map((item) => item.type)).toEqual([type, "message"]);
  const calls = server.model.requests.length;
  expect((await run(agent, [...first.history, user("More.")])).finalOutput).toBe("Done.");
  expectOneCut(server, calls);
});

describe.each([["6", ai6, provider3], ["7", ai7, provider4]])(
  "AI SDK %s",
  (version, ai, create) => {
    const converse = async (openai) => {
      const server = await startStrict(() => DONE);
      const model = create({ baseURL: `${server.gateway.url}/v1`, apiKey: "none" })("m");
      const settings = { model, providerOptions: { openai } };
      const first = await ai.generateText({ ...settings, messages: LONG });
      const calls = server.model.requests.length;
      const messages = [...LONG, ...first.response.messages, user("More.")];
      expect([first.text, await ai.streamText({ ...settings, messages }).text])
        .toEqual(["Done.", "Done."]);
      expectOneCut(server, calls);
      return first.content.map(({ type }) => type);
    };

    test.each([true, false])("gets no compaction item unasked, store %s", async (store) => {
      expect(await converse({ store })).toEqual(["reasoning", "text"]);
    });

    // Version 6 has no such option.
    if (version === "6") return;
    test.each([true, false])("goes on from an item that it asked for, store %s", async (store) => {
      const contextManagement = [{ type: "compaction", compactThreshold: 2000 }];
      expect(await converse({ store, contextManagement })).toEqual(["custom", "text"]);
    });
  },
);

const THINKING = { reasoning: ["Let me ", "think."], text: "Yes." };
const THOUGHT = "Let me think.";

const countIn = (body, text) => JSON.stringify(body).split(text).length - 1;

describe.each(APIS)("over a %s upstream", (api) => {
  test.each([[6, ai6, provider3], [7, ai7, provider4]])(
    "AI SDK %i shows raw reasoning, and sends it back",
    async (_, ai, createOpenAI) => {
      const { gateway, model } = await startWithModel(() => THINKING, { api });
      const settings = {
        model: createOpenAI({ baseURL: `${gateway.url}/v1`, apiKey: "none" })("m"),
        providerOptions: { openai: { store: false } },
      };
      const first = ai.streamText({ ...settings, prompt: "hi" });
      expect(await first.reasoningText).toBe(THOUGHT);
      const messages = [user("hi"), ...(await first.response).messages, user("more")];
      expect((await ai.generateText({ ...settings, messages })).reasoningText).toBe(THOUGHT);
      expect(countIn(model.requests[1], THOUGHT)).toBe(1);
    },
  );
});
