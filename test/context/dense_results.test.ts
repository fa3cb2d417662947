import { FastCheck as fc } from "effect";
import { expect, test } from "vitest";
import { textTokens } from "../../src/domain/conversation/text_tokens.ts";
import { bytesWithin, textBudget, truncateText } from "../../src/domain/tools/long_text.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { resultsIn } from "../support/model.ts";

const TABLE = Array.from({ length: 600 }, (_, n) => 1000 + n * 7919 % 9000).join(",");
const WORDS = "the harbour was quiet until evening ".repeat(84).slice(0, TABLE.length);
const TOOLS = { table: () => TABLE, words: () => WORDS };
const SMALL = { upstream: { contextWindow: 4096 } };

test("of two results of the same size, only the dense one is cut to a quarter of the window", async () => {
  const { gateway, model } = await startWithTools([calling("table", "words"), DONE], TOOLS, SMALL);
  await gateway.create();
  const [table, words] = resultsIn(model.requests[1]);
  expect(words).toBe(WORDS);
  expect(table).toMatch(/^1000,.*\n\[Characters \d+ to \d+ of 2999 are left out\. To read/);
  expect(table.length).toBeGreaterThan(900);
  expect(table.length).toBeLessThanOrEqual(1024);
});

test("a large window takes a dense result whole", async () => {
  const upstream = { contextWindow: 32_768 };
  const { gateway, model } = await startWithTools([calling("table"), DONE], TOOLS, { upstream });
  await gateway.create();
  expect(resultsIn(model.requests[1])).toEqual([TABLE]);
});

test.each([{}, { search: "1" }])(
  "reading a dense result with %j is not cut again",
  async (args) => {
    const script = (body, round) => {
      if (round !== 1) return round === 0 ? calling("table") : DONE;
      const [, id] = /with the id (\w+)/.exec(resultsIn(body)[0]);
      return { calls: [{ name: body.tools.at(-1).function.name, arguments: { id, ...args } }] };
    };
    const { gateway, model } = await startWithTools(script, TOOLS, SMALL);
    await gateway.create();
    const page = resultsIn(model.requests[2])[1];
    expect(page).toContain(TABLE.slice(0, 100));
    expect(page).toMatch(/(Continue at|Search again from) offset \d+\.\]$/);
    expect(page).not.toContain("are left out");
  },
);

test("whatever its density, a truncated text is within both bounds", () => {
  const run = fc.tuple(fc.constantFrom("word ", "7", "1 ", "語", "🌊", "aB"), fc.nat(3000));
  const texts = fc.array(run, { maxLength: 5 })
    .map((runs) => runs.map(([unit, count]) => unit.repeat(count)).join(""));
  fc.assert(
    fc.property(texts, fc.integer({ min: 512, max: 16_384 }), (text, window) => {
      const budget = textBudget(8192, window);
      const shown = truncateText(text, bytesWithin(text, budget), undefined);
      expect(Buffer.byteLength(shown)).toBeLessThanOrEqual(budget.bytes);
      // The note's own numbers may be denser than the text that they replace.
      expect(textTokens(shown)).toBeLessThanOrEqual(budget.tokens + 16);
    }),
    { seed: 1, numRuns: 200 },
  );
});
