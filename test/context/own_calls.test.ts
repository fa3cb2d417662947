import { describe, expect, test } from "vitest";
import { user } from "../support/codex.ts";
import { DONE } from "../support/mcp.ts";
import { APIS } from "../support/model.ts";
import { chatOf, startStrict, wordsIn } from "./strict_model.ts";

const LONG = [...chatOf(28), user("And now?")];

const SHAPING = {
  guided_choice: ["yes", "no"],
  stop: ["\n"],
  logit_bias: { 42: 100 },
  grammar: 'root ::= "yes"',
  chat_template_kwargs: { persona: "pirate" },
  a_field_of_next_year: true,
  temperature: 2,
  frequency_penalty: 2,
};
const ROUTING = { user: "ann", provider: { only: ["one"] }, cache_salt: "salt" };

describe.each(APIS)("a call for a summary, over %s,", (api) => {
  test.each([
    ["to fit the window", { input: LONG }],
    ["for a compaction", { input: [...chatOf(3), { type: "compaction_trigger" }] }],
  ])("%s, has what routes the client's call and nothing that shapes it", async (_, fields) => {
    const { gateway, summaries } = await startStrict(() => DONE, { api });
    await gateway.create({
      ...fields,
      ...SHAPING,
      ...ROUTING,
      reasoning: { effort: "high" },
      text: { format: { type: "json_object" }, verbosity: "low" },
    });
    const shaping = [...Object.keys(SHAPING), "reasoning", "reasoning_effort"]
      .concat("text", "response_format", "verbosity");
    expect(summaries).not.toEqual([]);
    for (const body of summaries) {
      expect(body).toMatchObject(ROUTING);
      expect(shaping.filter((field) => field in body)).toEqual([]);
    }
  });

  test("leaves the client's own call as it was", async () => {
    const { gateway, answered } = await startStrict(() => DONE, { api });
    await gateway.create({ input: LONG, ...SHAPING, ...ROUTING });
    expect(answered).toMatchObject([{ ...SHAPING, ...ROUTING }]);
  });

  test("gives a summary without the model's reasoning", async () => {
    const summarize = () => ({ text: "<think>What to keep?</think>A heron stood by." });
    const { gateway, answered } = await startStrict(() => DONE, { api, summarize });
    await gateway.create({ input: LONG });
    expect(wordsIn(answered[0])).toContain("A heron stood by.");
    expect(wordsIn(answered[0])).not.toMatch(/think>|What to keep/);
  });
});
