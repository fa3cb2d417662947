import { expect, test } from "vitest";
import { cachedShare, prose, startStrict, turnsIn, wordsIn } from "../context/strict_model.ts";
import { user } from "../support/codex.ts";
import { answerOf } from "../support/gateway.ts";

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
