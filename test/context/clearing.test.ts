import { expect, test } from "vitest";
import { user } from "../support/codex.ts";
import { solid } from "../support/images.ts";
import { calling, DONE, imageBlock } from "../support/mcp.ts";
import { resultsIn } from "../support/model.ts";
import { cachedShare, chatOf, prose, startStrict, wordsIn } from "./strict_model.ts";

test("results are cleared in a few large batches, so most requests hit the prompt cache", async () => {
  const { gateway, model, summaries } = await startStrict(
    (_, n) => n < 20 ? calling(["get", { n }]) : DONE,
    { tools: { get: ({ n }) => prose(600, n) } },
  );
  await gateway.stream();
  expect(wordsIn(model.requests.at(-1))).toContain("Cleared to make room.");
  expect(cachedShare(model.requests)).toBeGreaterThanOrEqual(0.85);
  expect(summaries).toEqual([]);
});

test("old images are removed before any text is", async () => {
  const shot = imageBlock(await solid(1280, 720).png().toBuffer());
  const { gateway, answered } = await startStrict((_, n) => n < 4 ? calling("look") : DONE, {
    window: 5000,
    tools: { look: () => ({ content: [{ type: "text", text: prose(150) }, shot] }) },
  });
  await gateway.stream();
  const results = resultsIn(answered.at(-1));
  expect(results.map((text) => text.includes(prose(150)))).toEqual([true, true, true, true]);
  expect(results[0]).toContain("An image was removed");
  expect(results[3]).toContain("Image attached");
});

test("a stored cut keeps its place before a refused call of the same round", async () => {
  const { gateway, answered } = await startStrict(
    (_, n) => n === 0 ? calling("missing") : DONE,
    { tools: { get: () => "" } },
  );
  const { id } = await gateway.create({ input: [...chatOf(28), user("And now?")] });
  await gateway.create({ previous_response_id: id, input: "Thanks." });
  expect(answered[2].messages.slice(0, -2)).toEqual(answered[1].messages);
});
