// The scans of JSON text that skip over its strings.
import { FastCheck } from "effect";
import { expect, test } from "vitest";
import { parseJsonOrThrow, stringifyJson } from "../../src/domain/json.ts";
import { sizeInMemory, valueCounter } from "../../src/domain/json_text.ts";

const { array, assert, constantFrom, property } = FastCheck;

test("values are counted outside strings, in any pieces, and a line break ends a string", () => {
  const piece = array(constantFrom('"', "\\", "\\", "\n", ",", "[", "{", "a"), { maxLength: 8 })
    .map((chars) => chars.join(""));
  const outsideStrings = (text) => text.replace(/"(?:[^"\\\n]|\\[^\n]?)*"?/g, "");
  assert(
    property(array(piece), (pieces) => {
      const count = valueCounter();
      expect(pieces.reduce((sum, one) => sum + count(one), 0))
        .toBe(outsideStrings(pieces.join("")).replace(/[^,[{]/g, "").length);
    }),
    { seed: 22, numRuns: 3000 },
  );
});

test("long numbers keep their digits beside strings that look like them", () => {
  const value = constantFrom(
    "9007199254740993",
    "-9007199254740993",
    "0.12345678901234567890",
    "1e999",
    "-7",
    "true",
    '"9007199254740993"',
    '"\\",9007199254740993"',
    '"\\\\"',
  );
  assert(
    property(array(value), constantFrom(0, 5000), (values, padding) => {
      const text = `[${[`"${"x".repeat(padding)}"`, ...values].join()}]`;
      expect(stringifyJson(parseJsonOrThrow(text))).toBe(text);
    }),
    { seed: 22 },
  );
});

test.each([["abé", 3], ["\\u00e9", 6], ["ab語", 6], ["\\u8a9e", 12]])(
  "%s takes %i bytes once parsed",
  (text, size) => expect(sizeInMemory(text)).toBe(size),
);
