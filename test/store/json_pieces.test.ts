import { expect, test } from "vitest";
import { parseJson, stringifyJson } from "../../src/domain/json.ts";
import { jsonLengthUpTo, jsonPieces } from "../../src/domain/json_pieces.ts";
import { range } from "./support.ts";

const LONG = "x".repeat(1_500_000);

test.each([
  ["a small value", { a: [1, null, "é"] }],
  ["surrogate pairs at every edge", `a${"😀".repeat(750_000)}`],
  ["many rows", range(50_000).map((id) => ({ id, text: "a line\n" }))],
  ["what JSON leaves out", { a: undefined, b: [undefined, () => 1, LONG], c: Symbol() }],
  ["exact numbers and dates", [parseJson("7301234567890123457"), new Date(0), { LONG }]],
  ["odd keys", JSON.parse(`{"__proto__":"${LONG}","\\"":1,"toJSON":2}`)],
])("short pieces join to the JSON of %s", (_, value) => {
  const pieces = [...jsonPieces(value)];
  const sent = pieces.map((piece) => Buffer.from(piece).toString()).join("");
  expect(stringifyJson(parseJson(sent)) === stringifyJson(value)).toBe(true);
  expect(pieces.filter(({ length }) => length > 300_000).length).toBe(0);
});

test("a value is not measured past the limit", () => {
  const unread = {
    get field() {
      throw new Error("It was read.");
    },
  };
  expect(jsonLengthUpTo([{ LONG }, unread], 1000)).toBeGreaterThan(1000);
});
