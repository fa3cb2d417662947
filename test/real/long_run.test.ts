import { describe, expect, test } from "vitest";
import { KNOWN, prose, startStrict, turnsIn, wordsIn } from "../context/strict_model.ts";
import { user } from "../support/codex.ts";
import { answerOf, itemsOf } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { calling, DONE, imageBlock } from "../support/mcp.ts";
import { APIS, imagesIn, resultsIn } from "../support/model.ts";

const ROUNDS = 60;
const page = (n) => `Page ${n}. ${prose(16_000, n)}`.slice(0, 55_000);

const BROWSER = {
  snapshot: ({ n }) => page(n),
  screenshot: async ({ n }) => {
    const image = n % 2 === 0 ? solid(1280, 720).webp() : solid(320, 200).png();
    return { content: [imageBlock(await image.toBuffer(), n % 2 ? "image/png" : "image/webp")] };
  },
};

/** Pages, screenshots, both at once, and now and then more screenshots than the server takes. */
function browse(_, n) {
  if (n === ROUNDS) return DONE;
  if (n % 20 === 9) return calling(...[1, 3, 5, 7, 9].map((n) => ["screenshot", { n }]));
  const tools = [["snapshot"], ["screenshot"], ["snapshot", "screenshot"]][n % 3];
  return calling(...tools.map((tool) => [tool, { n }]));
}

describe.each(APIS)("on a strict %s server", (api) => {
  test.each(KNOWN)("60 rounds of pages and screenshots end well, the window %s", async (known) => {
    const { gateway, flaws, overflows, answered } = await startStrict(browse, {
      api,
      known,
      tools: BROWSER,
    });
    const request = { instructions: "Be thorough.", input: "Find the heron." };
    const { response } = await gateway.stream(request);

    expect([response.status, answerOf(response), flaws]).toEqual(["completed", "Done.", []]);
    expect(itemsOf(response, "mcp_call").map(({ status }) => status))
      .toEqual(Array(91).fill("completed"));
    expect(itemsOf(response, "compaction")).toEqual([]);
    expect(overflows.length).toBeLessThanOrEqual(2);
    for (const [n, body] of answered.slice(1).entries()) {
      expect(turnsIn(body)[0].text).toBe("Be thorough.");
      expect(wordsIn(body)).toContain("Find the heron.");
      // The model always gets to see what it has just asked for.
      if (n % 3 !== 1 && n % 20 !== 9) expect(resultsIn(body).join()).toContain(`Page ${n}. `);
      if (n % 3 !== 0) expect(imagesIn(body).length).toBeGreaterThan(0);
    }
  });
});

test.each([true, false])("a later turn starts from the cuts of a run, store %s", async (store) => {
  const { gateway, answered, model } = await startStrict(
    (body, n) => n < 30 ? browse(body, n) : DONE,
    { tools: BROWSER, upstream: { images: { maxCount: 4, webp: false } } },
  );
  const input = [user("Find the heron.")];
  const { response } = await gateway.stream({ input, store });
  const asked = model.requests.length;
  await gateway.stream(
    store
      ? { previous_response_id: response.id, input: "Thanks." }
      : { store, input: [...input, ...response.output, user("Thanks.")] },
  );
  expect(model.requests).toHaveLength(asked + 1);
  expect(answered.at(-1).messages.slice(0, -2)).toEqual(answered.at(-2).messages);
});
