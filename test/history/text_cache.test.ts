// Long texts are counted and encoded once, and the model's server cannot tell.
import { describe, expect, test } from "vitest";
import { makeTextCache, sizeOfCachedText } from "../../src/domain/conversation/text_cache.ts";
import { textTokens } from "../../src/domain/conversation/text_tokens.ts";
import { digestOfJson } from "../../src/domain/canonical_json.ts";
import { ExactNumber } from "../../src/domain/exact_number.ts";
import { digest } from "../../src/domain/ids.ts";
import { toWellFormedJson } from "../../src/domain/json.ts";
import { runSliced, SLICE } from "../../src/domain/slices.ts";
import { makeTenantCache } from "../../src/domain/tenant_cache.ts";
import { requestBody } from "../../src/services/upstream/request_body.ts";
import { startWithModel } from "../support/gateway.ts";
import { DONE } from "../support/mcp.ts";
import { APIS } from "../support/model.ts";

const newCache = (size = 2 ** 24) => makeTenantCache(size, sizeOfCachedText);

const LONG = "A line of a file.\n".repeat(200);
const edited = (at, char) => LONG.slice(0, at) + char + LONG.slice(at + 1);

const TEXTS = [
  "",
  "short",
  LONG,
  'quotes " and \\ backslashes \\ud83d\n'.repeat(40),
  "語 é 😀 \u0000\u2028".repeat(100),
  `half of a pair \ud83d ${LONG}`,
  `${LONG}\udc00`,
  // Each slice of this would end inside a pair, or after half of one.
  `"${"😀".repeat(SLICE)}`,
  `${"\\".repeat(SLICE - 1)}\ud83d${"\n".repeat(SLICE)}`,
];

test("a body has the same bytes with the cache as without it, each time", () => {
  const texts = makeTextCache(newCache(), "ann");
  const seed = new ExactNumber("7301234567890123457");
  for (const body of [{ TEXTS }, { seed, nested: [{ TEXTS }, TEXTS], [LONG]: LONG }]) {
    const expected = Buffer.from(toWellFormedJson(body));
    for (let turn = 0; turn < 2; turn++) {
      expect(expected.equals(runSliced(requestBody(body, { texts })))).toBe(true);
    }
  }
  expect(TEXTS.map(texts.tokens)).toEqual(TEXTS.map(textTokens));
});

test("a digest is the same with the cache as without it, and tells long texts apart", () => {
  const texts = makeTextCache(newCache(), "ann");
  const values = [...TEXTS, edited(100, "!"), digest(LONG), [LONG], { text: LONG }];
  const digests = values.map((value) => digestOfJson(value));
  for (let turn = 0; turn < 2; turn++) {
    expect(values.map((value) => digestOfJson(value, texts))).toEqual(digests);
  }
  expect(new Set(digests).size).toBe(values.length);
});

test("a text that is too long to read whole is estimated within a percent", () => {
  const parts = [LONG, "1234 5678\n", "語"].map((text) => "".padEnd(3 * 2 ** 20, text));
  const exact = parts.reduce((sum, part) => sum + textTokens(part), 0);
  expect(textTokens(parts.join("")) / exact).toBeCloseTo(1, 2);
});

test("a text is never taken for one that differs from it in one character", () => {
  const texts = makeTextCache(newCache(), "ann");
  for (let at = 0; at < LONG.length; at += 7) {
    for (const text of [LONG, edited(at, "語")]) {
      expect(texts.tokens(text)).toBe(textTokens(text));
      expect(JSON.parse(Buffer.from(texts.json(text)).toString())).toBe(text);
    }
  }
});

test("a text is encoded once for each tenant", () => {
  const cache = newCache();
  const first = makeTextCache(cache, "ann").json(LONG);
  expect(makeTextCache(cache, "ann").json(structuredClone(LONG))).toBe(first);
  expect(makeTextCache(cache, "bob").json(LONG)).not.toBe(first);
});

test("a text counts against the limit together with its JSON", () => {
  const cache = newCache(LONG.length * 5);
  const texts = makeTextCache(cache, "ann");
  for (const char of "abcd") texts.tokens(edited(0, char));
  expect(cache.values("ann")).toHaveLength(4);
  for (const char of "abcd") texts.json(edited(0, char));
  expect(cache.values("ann").map(({ text }) => text[0])).toEqual(["c", "d"]);
});

describe.each(APIS)("over a %s upstream", (api) => {
  test("an agent's turns give the same requests and counts with and without the cache", async () => {
    const results = [...TEXTS.slice(0, -2), edited(100, "!"), LONG];
    const runWith = async (limits) => {
      const { gateway, model } = await startWithModel(() => DONE, { api, limits });
      const input = [{ role: "user", content: LONG }];
      const counts = [];
      for (const [i, output] of results.entries()) {
        const call = { call_id: `call_${i}`, name: "read", arguments: JSON.stringify({ output }) };
        input.push(
          { type: "function_call", ...call },
          { type: "function_call_output", call_id: call.call_id, output },
        );
        await gateway.create({ store: false, instructions: LONG, input });
        const counted = await fetch(`${gateway.url}/v1/responses/input_tokens`, {
          method: "POST",
          body: JSON.stringify({ model: "m", input }),
        });
        counts.push((await counted.json()).input_tokens);
      }
      return { requests: model.requests, counts };
    };
    const cached = await runWith({});
    expect(cached.counts.at(-1)).toBeGreaterThan(cached.counts[0]);
    expect(cached).toEqual(await runWith({ historyCache: 1 }));
  });
});
