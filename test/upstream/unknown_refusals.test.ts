import { describe, expect, test } from "vitest";
import { functionTool } from "../support/gateway.ts";
import { APIS, raw, refusal, toolNamesIn } from "../support/model.ts";
import {
  AFTER_CALL,
  effortIn,
  formatIn,
  startRefusing,
  systemIn,
  TIDE,
  toolsIn,
} from "./refusing_model.ts";

const NO = refusal(400, "Nope.");

const SCHEMA = {
  type: "object",
  properties: { port: { $ref: "#/$defs/port" } },
  $defs: { port: { type: "string", minLength: 2 } },
};

/** A request with much that could be simplified. */
const RICH = {
  instructions: "Be brief.",
  input: AFTER_CALL,
  tools: [functionTool("f", SCHEMA)],
  parallel_tool_calls: true,
  reasoning: { effort: "high" },
  temperature: 0.5,
  user: "ann",
};

/** The parts of that request, as a server sees them. */
const PARTS = {
  effort: (body) => effortIn(body) !== undefined,
  reference: (body) => JSON.stringify(toolsIn(body)[0].parameters).includes("$ref"),
  parallel: (body) => "parallel_tool_calls" in body,
  temperature: (body) => "temperature" in body,
  user: (body) => "user" in body,
  system: (body) => systemIn(body) !== undefined,
};
const missingIn = (body) => Object.keys(PARTS).filter((part) => !PARTS[part](body));
const refusing = (parts, error = NO) => (body) => parts.some((part) => PARTS[part](body)) && error;

describe.each(APIS)("a %s upstream's refusal in unknown words", (api) => {
  const start = (refuse, config) => startRefusing(refuse, { config: { api, ...config } });

  test.each([
    ...Object.keys(PARTS).map((part) => [[part]]),
    [["effort", "parallel"]],
    [["reference", "temperature", "user"]],
  ])("of %j costs only that, now and from then on", async (parts) => {
    const { ask } = await start(refusing(parts));
    const { last } = await ask(RICH);
    expect(missingIn(last)).toEqual(parts);
    expect(last.stream_options ?? last.include).toBeDefined();
    expect((await ask(RICH)).sent).toEqual([last]);
  });

  test.each([
    ["a 422", refusal(422, "Nope.")],
    ["a 500", refusal(500, "Internal Server Error")],
    ["a stream's first event", raw({ error: { message: "Nope." } })],
  ])("is also mended when it is %s", async (_, error) => {
    const { ask } = await start(refusing(["effort"], error));
    const { last } = await ask(RICH);
    expect(missingIn(last)).toEqual(["effort"]);
    expect((await ask(RICH)).sent).toEqual([last]);
  });

  test("that names its causes one after the other takes one request for each", async () => {
    const { ask } = await start((body) =>
      refusing(["parallel"], refusal(400, "We have no parallel calls."))(body) ||
      refusing(["temperature"], refusal(400, "This model sets its own temperature."))(body)
    );
    expect((await ask(RICH)).sent.map(missingIn))
      .toEqual([[], ["parallel"], ["parallel", "temperature"]]);
  });

  test("that lists efforts gets the nearest of them", async () => {
    const { ask } = await start((body) =>
      effortIn(body) === "max" && refusal(400, "effort: pick low, medium or xhigh")
    );
    expect((await ask({ reasoning: { effort: "max" } })).sent.map(effortIn)).toEqual([
      "max",
      "xhigh",
    ]);
  });

  test("is mended where one cause needs more to be sent, and the other less", async () => {
    const hasReasoning = (body) => /"reasoning_(content|text)"/.test(JSON.stringify(body));
    const { ask } = await start((body) => (!hasReasoning(body) || PARTS.user(body)) && NO);
    expect(missingIn((await ask(RICH)).last)).toEqual(["user"]);
  });

  test("of everything ends with the first error, and leaves nothing behind", async () => {
    let isDown = true;
    const { ask, refused } = await start((_, position) =>
      isDown && refusal(400, position === 0 ? "The first." : "Another.")
    );
    const { sent, result } = await refused({ ...RICH, top_k: 5 });
    expect([result.status, result.message]).toEqual([400, expect.stringContaining("The first.")]);
    expect(sent.length).toBeLessThanOrEqual(20);
    for (const body of sent) {
      expect([toolNamesIn(body), body.top_k]).toEqual([["f"], 5]);
      expect(JSON.stringify(body)).toMatch(/Be brief\..*hi.*ok/);
    }
    isDown = false;
    expect((await ask({ ...RICH, top_k: 5 })).sent).toEqual([sent[0]]);
  });

  test.each([1, 2, 5])("that is %i chance faults costs nothing", async (faults) => {
    const { ask } = await start((_, position) => position < faults && refusal(500, "Oops."));
    const { sent, last } = await ask(RICH);
    expect([last, ...(await ask(RICH)).sent]).toEqual([sent[0], sent[0]]);
  });

  test("of one schema or value does not change requests with another", async () => {
    const odd = { ...TIDE, schema: { type: "objekt" } };
    const { ask } = await start((body) => {
      const format = JSON.stringify(body.response_format ?? body.text ?? {});
      return (format.includes("objekt") || body.temperature === 1.9) && NO;
    });
    expect(systemIn((await ask({ text: { format: odd } })).last)).toContain("objekt");
    await ask({ temperature: 1.9 });
    const { sent } = await ask({ text: { format: TIDE }, temperature: 1 });
    expect(sent.map((body) => [formatIn(body), body.temperature])).toEqual([["json_schema", 1]]);
  });

  test("teaches nothing about another tenant's requests, or another model's", async () => {
    const { ask } = await start(
      (body, position) => position < 1 && refusal(400, `Bad name: does not support thinking`),
      { apiKeys: { ann: "k1", bob: "k2" } },
    );
    const effort = async (key, model) =>
      effortIn((await ask({ ...RICH, model }, { authorization: `Bearer ${key}` })).last);
    expect([await effort("k1", "m"), await effort("k2", "m"), await effort("k1", "other")])
      .toEqual([undefined, "high", "high"]);
  });
});

test.each([
  [401, "Nope."],
  [403, "Nope."],
  [404, "Nope."],
  [429, "The effort is too much."],
  [400, "API key not valid. Please pass a valid API key."],
  [400, "Incorrect API key provided: xa***ey."],
  [400, "Model Not Exist"],
  [400, "x/y is not a valid model ID"],
  [500, "model 'thinker' not found"],
  [400, "Your credit balance is too low to access the Anthropic API."],
  [500, "Rate limit reached."],
  [400, "Access denied, please make sure your account is in good standing."],
  [400, "The provided model identifier is invalid."],
  [400, "The model `llama-3.1-70b-versatile` has been decommissioned and is no longer supported."],
  [400, "Throttling error: Too many tokens, please wait before trying again."],
  [400, "Your credentials were rejected."],
  [400, "The token has expired."],
  [400, "You have run out of funds."],
  [400, "You have used too many tokens today."],
  [400, "Monthly token allowance exceeded"],
  [400, "You are sending requests too fast."],
  [400, "Invalid token"],
  [400, "Your subscription has expired."],
  [400, "Request limit reached, retry in 20 seconds"],
  [400, "Unsupported model: tide"],
  [400, "The tool call is not supported."],
  [400, "余额不足"],
  [400, "模型不存在"],
  [400, "Ungültiger API-Schlüssel"],
  [400, "Demasiadas solicitudes"],
  [400, "Превышен лимит запросов"],
  [400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'],
  [400, "temperature: range: 0..1"],
  [400, "Invalid schema for response_format 'tide': In context=(), 'oneOf' is not permitted."],
])("a %i that says %j is not worked around", async (status, message) => {
  const { refused } = await startRefusing(() => refusal(status, message));
  const { sent, result } = await refused(RICH);
  expect([sent.length, result.status]).toEqual([1, status]);
});

test.each([
  "Invalid schema for function 'get_quota'.",
  "Invalid token at position 3 of the grammar.",
  "Field 'credentials' has a $ref.",
  "Extra inputs are not permitted [type=extra_forbidden]",
])("%j is not taken for a fault of the account", async (message) => {
  const { ask } = await startRefusing(refusing(["reference"], refusal(400, message)));
  expect(missingIn((await ask(RICH)).last)).toEqual(["reference"]);
});

test.each([
  ["text beside calls", ({ messages }) => messages.at(-2).content === ""],
  ["the name of a result's tool", ({ messages }) => messages.at(-1).name === "f"],
  ["a tool's description", (body) => toolsIn(body)[0].description === "f"],
])("a Chat upstream that demands %s gets it, and loses nothing", async (_, isMet) => {
  const { ask } = await startRefusing((body) => !isMet(body) && NO);
  const { last } = await ask(RICH);
  expect([missingIn(last), (await ask(RICH)).sent]).toEqual([[], [last]]);
});

test("a value of any type becomes a string only for a server that refuses it", async () => {
  const schema = { type: "object", properties: { any: {} }, additionalProperties: false };
  const sentTo = async (isRefused) => {
    const { ask } = await startRefusing((body) => isRefused(toolsIn(body)[0].parameters) && NO);
    return toolsIn((await ask({ tools: [functionTool("f", schema)] })).last)[0].parameters;
  };
  expect((await sentTo((sent) => "additionalProperties" in sent)).properties).toEqual({ any: {} });
  expect((await sentTo((sent) => !sent.properties.any.type)).properties)
    .toEqual({ any: { type: "string" } });
});

test("a rate limit ends the search, and is passed on", async () => {
  const { refused } = await startRefusing((_, position) =>
    position < 2 ? NO : refusal(429, "Wait.")
  );
  const { sent, result } = await refused(RICH);
  expect([sent.length, result.status]).toEqual([3, 429]);
});

test("an answer that may have started a tool on the server is never thrown away", async () => {
  const refuse = refusing(["effort", "user"]);
  const { ask } = await startRefusing(refuse, { config: { api: "responses" } });
  const { sent, last } = await ask({
    ...RICH,
    tools: [...RICH.tools, { type: "code_interpreter" }],
  });
  expect(sent.filter((body) => !refuse(body))).toEqual([last]);
});
