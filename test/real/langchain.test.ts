import { ChatOpenAI } from "@langchain/openai";
import { describe, expect, test } from "vitest";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { outline } from "../support/outline.ts";

/** Asks two questions, and gives what the model reads for the second. */
async function secondPrompt(script, options, stream) {
  const { gateway, model } = await startWithTools([...script, DONE], { tide: () => "LOW" });
  const chat = new ChatOpenAI({
    model: "m",
    apiKey: "none",
    useResponsesApi: true,
    configuration: { baseURL: `${gateway.url}/v1` },
    ...options,
  });
  const ask = async (history) => {
    if (!stream) return chat.invoke(history);
    let message;
    for await (const piece of await chat.stream(history)) message = message?.concat(piece) ?? piece;
    return message;
  };
  const question = { role: "user", content: "Q1" };
  await ask([question, await ask([question]), { role: "user", content: "Q2" }]);
  return outline(model.requests.at(-1));
}

const ANSWER = { reasoning: "It says low.", text: "Low." };

const MODES = [["its defaults", {}], ["zero data retention", { zdrEnabled: true }]];

describe.each([...MODES, ["standard content blocks", { outputVersion: "v1" }]])(
  "LangChain with %s",
  (_, options) => {
    test.each([false, true])("keeps a result before its answer (stream: %s)", async (stream) => {
      const script = [{ reasoning: "Ask.", ...calling("tide") }, calling("tide"), ANSWER];
      expect(await secondPrompt(script, options, stream))
        .toEqual(["Q1", "s__tide()", "LOW", "s__tide()", "LOW", "Low.", "Q2"]);
    });
  },
);

// With standard content blocks, LangChain itself puts all of the text after the calls.
test.each(MODES)("LangChain with %s keeps a preamble before its call", async (_, options) => {
  expect(await secondPrompt([{ text: "Looking.", ...calling("tide") }, ANSWER], options, false))
    .toEqual(["Q1", "Looking. s__tide()", "LOW", "Low.", "Q2"]);
});
