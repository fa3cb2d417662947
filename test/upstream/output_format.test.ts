import { describe, expect, test } from "vitest";
import { PROTOCOLS } from "../../src/domain/protocols/mod.ts";
import { startingProfile } from "../../src/domain/protocols/profile.ts";
import { APIS } from "../support/model.ts";
import { upstreamAt } from "./support.ts";

const SCHEMA = { type: "object", properties: { tide: { enum: ["low", "high"] } } };
const FORMAT = { type: "json_schema", name: "tide", schema: SCHEMA };

const formatIn = (body) => body.response_format ?? body.text?.format;
const systemIn = (body) =>
  body.instructions ?? body.messages?.find(({ role }) => role === "system")?.content;

describe.each(APIS)("a request to a %s upstream", (api) => {
  const profile = startingProfile("generic", { model: "m", host: "" });
  const encode = (call) =>
    PROTOCOLS[api].encode({
      request: { model: "m", text: { format: FORMAT }, parallel_tool_calls: true },
      context: [{ _tag: "Message", role: "system", parts: [{ _tag: "Text", text: "Be brief." }] }],
      functions: [{ name: "f" }],
      hostedTools: [{ type: "web_search" }],
      ...call,
    }, { upstream: "u", model: "m", profile });

  test("holds no tools when none may be called, unless they are to be kept", () => {
    expect(Object.keys(encode({ choice: "none" })).filter((key) => /tool/.test(key))).toEqual([]);
    expect(encode({ choice: "none", keepTools: true }))
      .toMatchObject({ tools: encode({}).tools, tool_choice: "none" });
  });

  test("describes the format alike in every round, and enforces it only in the last", () => {
    const [first, last] = ["auto", "none"].map((choice) =>
      encode({ choice, describeFormat: true })
    );
    expect(systemIn(first)).toMatch(/^Be brief\.\n\nYour final answer/);
    expect(systemIn(first)).toContain(JSON.stringify(SCHEMA));
    expect(systemIn(last)).toBe(systemIn(first));
    expect([formatIn(first), formatIn(last).type]).toEqual([undefined, "json_schema"]);
  });

  test("otherwise has the format as a field alone", () => {
    expect([systemIn(encode({})), formatIn(encode({})).type]).toEqual(["Be brief.", "json_schema"]);
  });
});

test.each([
  ["api.openai.com", true],
  ["eu.api.openai.com", true],
  ["acme.openai.azure.com", true],
  ["api.openai.com.example", false],
  ["127.0.0.1", false],
])("whether the server at %s takes a format together with tools: %s", (host, expected) => {
  expect(startingProfile(undefined, { model: "m", host }).formatWithTools)
    .toBe(expected);
});

test("the openai profile says so for a server at any address", async () => {
  const { route } = await upstreamAt("http://u.example", { profile: "openai", contextWindow: 999 });
  expect((await route()).formatWithTools).toBe(true);
});
