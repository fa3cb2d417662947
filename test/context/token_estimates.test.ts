import { createHash } from "node:crypto";
import { FastCheck as fc } from "effect";
import { expect, test } from "vitest";
import { headTokens, textTokens } from "../../src/domain/conversation/text_tokens.ts";

const hash = (n, encoding) => createHash("sha256").update(String(n)).digest(encoding);
const lines = (count, line) => Array.from({ length: count }, (_, n) => line(n)).join("\n");
const number = (n) => parseInt(hash(n, "hex").slice(0, 4), 16);

const SAMPLES = {
  "prose": lines(40, () => "The harbour was quiet, and a heron stood by the nets until evening."),
  "numbers": lines(300, (n) => `${number(n)},${number(-n) / 100}`),
  "a Markdown table": lines(200, (n) => `| ${n} | ${number(n)} |`),
  "hex": lines(50, (n) => hash(n, "hex")),
  "base64": lines(70, (n) => hash(n, "base64")),
  "UUIDs": lines(
    80,
    (n) => hash(n, "hex").replace(/(.{8})(.{4})(.{4})(.{4})(.{12}).*/, "$1-$2-$3-$4-$5"),
  ),
  "JSON": lines(80, (n) => JSON.stringify({ id: number(n), at: [{ x: n }, {}], tags: ["a"] })),
  "Chinese": lines(60, () => "港口很安静，一只苍鹭站在渔网旁边，直到傍晚。"),
};

// The counts are those of Qwen3's tokenizer.
test.each([
  ["prose", 640],
  ["numbers", 3762],
  ["a Markdown table", 2462],
  ["hex", 2863],
  ["base64", 2313],
  ["UUIDs", 2621],
  ["JSON", 1740],
  ["Chinese", 900],
])("the estimate for %s is near a real tokenizer's count", (kind, tokens) => {
  const ratio = textTokens(SAMPLES[kind]) / tokens;
  expect(ratio).toBeGreaterThan(0.85);
  expect(ratio).toBeLessThan(1.5);
});

test("the start of a text is the longest that fits, and splits no character", () => {
  const text = fc.string({ unit: fc.constantFrom(..."aZ7 ,é語🌊") });
  fc.assert(
    fc.property(text, fc.nat(12), (text, tokens) => {
      const head = headTokens(text, tokens);
      expect(text.startsWith(head) && head.isWellFormed()).toBe(true);
      expect(textTokens(head)).toBeLessThanOrEqual(tokens);
      const [next] = text.slice(head.length);
      if (next) expect(textTokens(head + next)).toBeGreaterThan(tokens);
    }),
    { seed: 1, numRuns: 500 },
  );
});
