import { expect, test } from "vitest";
import { user } from "../support/codex.ts";
import { answerOf } from "../support/gateway.ts";
import { cachedShare, chatOf, prose, startStrict, turnsIn, wordsIn } from "./strict_model.ts";

/** Each gives the next request's fields from the last one's, its response and the user's message. */
const CLIENTS = {
  stored: (_, response, message) => ({ previous_response_id: response?.id, input: [message] }),
  stateless: ({ input = [] }, response, message) => ({
    store: false,
    input: [...input, ...response?.output ?? [], message],
  }),
  "role and content": ({ input = [] }, response, message) => ({
    store: false,
    input: [
      ...input,
      ...response ? [{ role: "assistant", content: answerOf(response) }] : [],
      message,
    ],
  }),
};

const ROWS = [
  ["stored", "chat", "published", 400],
  ["stored", "responses", "refused", 100],
  ["stateless", "chat", "refused", 200],
  ["stateless", "responses", "configured", 400],
  ["role and content", "chat", "configured", 400],
];

test.each(ROWS)(
  "a %s chat of 200 turns on %s, the window %s, keeps its prefix at %i tokens a turn",
  async (client, api, known, size) => {
    const { gateway, model, flaws, overflows, answered, summaries } = await startStrict(
      (_, turn) => ({ text: `Answer ${turn}. ${prose(size / 2, turn)}` }),
      { api, known },
    );
    let [request, response] = [{}, undefined];
    for (let turn = 0; turn < 200; turn++) {
      const message = user(`Question ${turn}. ${prose(size / 2, turn + 1)}`);
      request = CLIENTS[client](request, response, message);
      response = await gateway.create({ ...request, instructions: "Be kind." });
      expect(answerOf(response)).toContain(`Answer ${turn}.`);
      expect(turnsIn(answered[turn])[0].text).toBe("Be kind.");
      expect(turnsIn(answered[turn]).at(-1).text).toContain(message.content);
    }
    expect(flaws).toEqual([]);
    expect(overflows.length).toBeLessThanOrEqual(1);
    expect(wordsIn(answered.at(-1))).toContain("SUMMARY");
    expect(cachedShare(model.requests)).toBeGreaterThanOrEqual(0.9);
    // One for each half window of talk, at the most.
    expect(summaries.length).toBeLessThanOrEqual(200 * size / 4096);
  },
  180_000,
);

test("a remembered summary is only for the same tenant, with all the same history", async () => {
  const { gateway, summaries } = await startStrict(() => ({ text: "Yes." }), {
    apiKeys: { ann: "a", bob: "b" },
  });
  const summarises = async (key, fields) => {
    const before = summaries.length;
    await gateway.create({ store: false, ...fields }, { authorization: `Bearer ${key}` });
    return summaries.length > before;
  };
  const first = [...chatOf(30), user("My password is heron.")];
  const rest = [{ role: "assistant", content: "Yes." }, user("More.")];
  const input = [...first, ...rest];

  expect(await summarises("a", { input: first })).toBe(true);
  expect(await summarises("a", { input })).toBe(false);
  expect(await summarises("b", { input })).toBe(true);
  expect(await summarises("a", { input, instructions: "Be brief." })).toBe(true);
  expect(await summarises("a", { input: [...chatOf(30), user("Hello."), ...rest] })).toBe(true);
});
