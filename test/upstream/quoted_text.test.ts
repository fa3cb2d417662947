// Errors that quote the request, where the quoted text has the wording of another error.
import { FastCheck as fc } from "effect";
import { describe, expect, test } from "vitest";
import { misspellQuotes } from "../../src/domain/protocols/refusals/quotes.ts";
import { runSliced } from "../../src/domain/slices.ts";
import { encodeAnswer } from "../../src/testing/scripted_upstream.ts";
import { chatOf, isSummaryRequest, prose, startStrict, turnsIn } from "../context/strict_model.ts";
import { user } from "../support/codex.ts";
import { ANN, answerOf, apiKeys, BOB, functionTool, startGateway } from "../support/gateway.ts";
import { serveOnLoopback } from "../support/loopback.ts";
import { DONE } from "../support/mcp.ts";
import { APIS, imagesIn, raw, refusal } from "../support/model.ts";
import { AFTER_CALL, countsIn, effortIn, startRefusing, withImages } from "./refusing_model.ts";

/** The servers below refuse a text that has this character. */
const BAD = "\u0007";
const badTextIn = (body) => turnsIn(body).find(({ text }) => text.includes(BAD))?.text;

/** vLLM's form of a validation error. */
const invalid = (input) =>
  `1 validation error:\n  {'type': 'string_type', 'loc': ('body', 'messages'), 'msg': 'Input should be a valid string', 'input': '${input}'}`;

const echoing = (echo = (text) => text) => (body) => {
  const text = badTextIn(body);
  return text && refusal(400, invalid(echo(text)));
};

const resultOf = (output) => [...AFTER_CALL.slice(0, 2), { ...AFTER_CALL[2], output }];

const CHAT = [...chatOf(30), user("And now?")];
const WINDOW = "This model's maximum context length is 1000 tokens.";

/** Whether a long conversation reaches the model as it is, in one call. */
const isSentWhole = async (ask, headers) => {
  const { sent } = await ask({ input: CHAT }, headers);
  return sent.length === 1 && turnsIn(sent[0]).length === CHAT.length;
};

describe.each([
  ["a user's message", (text) => [user(text)]],
  ["a tool's result", resultOf],
])("a window in %s is not learnt", (_, inputWith) => {
  test.each([
    ["whole", "maximum context length is 100 tokens", undefined],
    ["whole, with a usual size", WINDOW.replace("1000", "4096"), undefined],
    ["cut short in the number", WINDOW.replace("1000", "4096000"), (text) => text.slice(0, -12)],
    ["without its start", WINDOW, (text) => `...${text.slice(12)}`],
    [
      "as JSON, twice",
      `"a"\nprompt is too long: 9000 tokens > 512 maximum`,
      (text) => JSON.stringify(JSON.stringify(text)),
    ],
    ["as HTML", "<b>prompt is too long: 9000 tokens</b>", (text) => text.replaceAll("<", "&lt;")],
    ["on one line", WINDOW.replaceAll(" ", "\n "), (text) => text.replace(/\s+/g, " ")],
    ["in lower case", WINDOW.toUpperCase(), (text) => text.toLowerCase()],
    ["with its escapes undone", encodeURIComponent(WINDOW), decodeURIComponent],
    ["as one word", "ContextWindowExceededError", undefined],
    ["in words that no table has", "The conversation is too big for us", undefined],
    ["in Chinese", "输入的上下文长度超过限制", undefined],
  ])("when it is quoted %s", async (_, text, echo) => {
    const { ask, refused } = await startRefusing(echoing(echo), { config: { apiKeys } });
    const { result, sent } = await refused({ input: inputWith(`${BAD}${text}`) }, ANN);
    expect(result).toMatchObject({ status: 400, code: "upstream_error" });
    expect(result.message).toContain(invalid((echo ?? String)(`${BAD}${text}`)));
    expect(sent.filter((body) => badTextIn(body) !== `${BAD}${text}`)).toHaveLength(1);
    expect([await isSentWhole(ask, ANN), await isSentWhole(ask, BOB)]).toEqual([true, true]);
  });
});

test.each([
  ["instructions", { instructions: WINDOW }],
  ["a tool's description", { tools: [{ ...functionTool("f"), description: WINDOW }] }],
  ["the name of a parameter", { tools: [functionTool("f", { properties: { [WINDOW]: {} } })] }],
  ["a forwarded field", { grammar: { root: [WINDOW] } }],
])("a window in %s is not learnt from an error that quotes the whole body", async (_, fields) => {
  const { ask, refused } = await startRefusing((body) =>
    badTextIn(body) && refusal(422, invalid(JSON.stringify(body)))
  );
  expect((await refused({ input: BAD, ...fields })).result.status).toBe(422);
  expect(await isSentWhole(ask)).toBe(true);
});

test.each(APIS)(
  "a window that is quoted at the start of a stream is not learnt, on %s",
  async (api) => {
    const { ask, gateway } = await startRefusing(
      (body) => badTextIn(body) && raw({ error: { code: 400, message: invalid(badTextIn(body)) } }),
      { config: { api } },
    );
    const http = await gateway.post({ input: BAD + WINDOW });
    expect(await http.text()).toContain('"upstream_error"');
    expect(await isSentWhole(ask)).toBe(true);
  },
);

test("a window that is quoted too late for a probe shortens only its own conversation", async () => {
  const { ask } = await startRefusing((body) =>
    isSummaryRequest(body) ? DONE : badTextIn(body) &&
      raw({ type: "vendor.status" }, { type: "error", message: invalid(badTextIn(body)) }), {
    config: { api: "responses" },
  });
  const { sent, last } = await ask({
    input: [...resultOf(`${BAD}${WINDOW} ${prose(300)}`), ...CHAT],
  });
  expect([badTextIn(sent[0]) !== undefined, badTextIn(last)]).toEqual([true, undefined]);
  expect(await isSentWhole(ask)).toBe(true);
});

test("a quoted hint of size does not have a conversation cut", async () => {
  const { ask, refused } = await startRefusing(echoing());
  const { sent } = await refused({
    input: [...resultOf(`${BAD}The tank is full of fish`), ...CHAT],
  });
  expect(Math.min(...sent.map((body) => turnsIn(body).length))).toBeGreaterThan(CHAT.length);
  expect(await isSentWhole(ask)).toBe(true);
});

test("a window is not learnt from a server that refuses the very words", async () => {
  const { ask, refused } = await startRefusing((body) =>
    turnsIn(body)[0].text === WINDOW && refusal(400, invalid(WINDOW))
  );
  expect((await refused({ input: WINDOW })).result.code).toBe("upstream_error");
  expect(await isSentWhole(ask)).toBe(true);
});

test("a window is not learnt from another text that the probe's error quotes", async () => {
  const texts = [WINDOW, "prompt is too long: 9000 tokens > 512 maximum"];
  const { ask, refused } = await startRefusing((body) => {
    const found = texts.find((text) => JSON.stringify(body).includes(text));
    return found && refusal(400, invalid(found));
  });
  expect((await refused({ input: texts.map(user) })).result.code).toBe("upstream_error");
  expect(await isSentWhole(ask)).toBe(true);
});

test("a window that Ollama quotes while it renders a prompt is no truncation", async () => {
  const { url } = await serveOnLoopback((request, response, body) => {
    if (request.method === "GET") {
      return response.end(JSON.stringify({ data: [{ id: "m:latest", owned_by: "library" }] }));
    }
    const text = badTextIn(body);
    if (text) return response.writeHead(400).end(JSON.stringify({ error: `Bad: ${text}` }));
    response.end(encodeAnswer("chat", DONE));
  });
  const gateway = await startGateway({ upstreams: { ollama: { url } } });
  const error = await gateway.refused({ input: `${BAD}${WINDOW} ${prose(1000)}` });
  expect([error.code, error.message]).toEqual(["upstream_error", expect.stringContaining("Bad: ")]);
});

describe("a conversation about an overflow still recovers from a real one", () => {
  const LONG = chatOf(60);

  test.each([
    [
      "the same window",
      "This model's maximum context length is 8192 tokens. However, you requested",
    ],
    ["another window", WINDOW],
  ])("when it names %s", async (_, pasted) => {
    const { gateway, overflows, answered } = await startStrict(() => DONE, { known: "refused" });
    const question = `Why do I get this? ${pasted}`;
    expect(answerOf(await gateway.create({ input: [...LONG, user(question)] }))).toBe("Done.");
    expect(turnsIn(answered[0]).at(-1).text).toBe(question);

    // The real window has been learnt: one that is too long is fitted, and one that fits is whole.
    const refusals = overflows.length;
    await gateway.create({ input: [...chatOf(40), user("And now?")] });
    await gateway.create({ input: [...chatOf(10), user("And now?")] });
    expect([overflows.length, turnsIn(answered[2]).length]).toEqual([refusals, 21]);
  });

  test("when the error has a quoted window before its own", async () => {
    const { gateway, answered } = await startStrict(() => DONE, {
      known: "refused",
      overflow: (window, _, __, body) =>
        refusal(
          400,
          `"${turnsIn(body).at(-1).text.slice(0, 60)}": maximum context length is ${window}`,
        ),
    });
    await gateway.create({ input: [...chatOf(24), user(WINDOW)] });
    await gateway.create({ input: [...chatOf(10), user("And now?")] });
    expect(turnsIn(answered[1])).toHaveLength(21);
  });
});

test.each(["At most 0 image(s) may be provided", "We are text-only, no image please"])(
  "the quoted words %j turn off nobody's images",
  async (detail) => {
    const { ask } = await startRefusing((body) => {
      const odd = body.messages[0].content[1]?.image_url?.detail;
      return odd && refusal(400, `Bad value '${odd}'`);
    }, { config: { apiKeys } });
    const request = await withImages(1);
    request.input[0].content[1].detail = detail;
    expect(imagesIn((await ask(request, ANN)).last)).toEqual([]);
    for (const headers of [ANN, BOB]) {
      expect(countsIn(await ask(await withImages(1, 1), headers))).toEqual([1]);
    }
  },
);

test.each(["It supports at most 20 completion tokens", "Please count to 9000 for me"])(
  "the quoted words %j set no output limit",
  async (input) => {
    const limitIn = (body) => body.max_tokens ?? body.max_completion_tokens;
    const { ask } = await startRefusing((body) =>
      limitIn(body) > 9000 && refusal(400, invalid(JSON.stringify(body)))
    );
    await ask({ input, max_output_tokens: 10_000 });
    expect(limitIn((await ask({ max_output_tokens: 10_000 })).last)).toBe(8192);
  },
);

test("a call's arguments are still JSON in a probe", () => {
  const call = { arguments: '{"note":"a\\nmaximum context length is","size":4096,"then":"more"}' };
  const { request } = runSliced(misspellQuotes(invalid(call.arguments), call));
  expect(Object.values(JSON.parse(request.arguments)))
    .toEqual(["x\nxaximum xontext xength xs", 4096, "xore"]);
});

test.each([WINDOW, "Invalid API key given", "error parsing tool call"])(
  "a tool's result that says %j does not keep a request from being adapted",
  async (output) => {
    const { ask } = await startRefusing((body) =>
      effortIn(body) && refusal(400, invalid(JSON.stringify(body)))
    );
    const { last } = await ask({ input: resultOf(output), reasoning: { effort: "high" } });
    expect([effortIn(last), turnsIn(last).at(-1).text]).toEqual([undefined, output]);
  },
);

test("a quote that changes nothing costs no probe", async () => {
  const text = `${BAD}${prose(50)}`;
  const { sent } = await (await startRefusing(echoing())).refused({ input: text });
  expect(sent.map(badTextIn)).toEqual(sent.map(() => text));
});

test("a probe has none of the server's own tools, and one call sends at most three", async () => {
  const { refused } = await startRefusing(
    (body, position) => refusal(400, `${"again ".repeat(position)}${invalid(badTextIn(body))}`),
    { config: { api: "responses" } },
  );
  const { sent } = await refused({
    input: BAD + WINDOW,
    tools: [{ type: "web_search" }],
    user: "u",
    temperature: 1,
    top_p: 1,
    service_tier: "flex",
  });
  const probes = sent.filter((body) => badTextIn(body) !== BAD + WINDOW);
  expect([sent[0].tools, probes.map(({ tools }) => tools)])
    .toEqual([[{ type: "web_search" }], Array(3).fill(undefined)]);
  expect(sent.length).toBeGreaterThan(7);
});

test("whatever surrounds a wording and wherever the quote is cut, its words are found", () => {
  const around = fc.string({ unit: "binary", maxLength: 20 });
  const escape = fc.constantFrom(String, JSON.stringify, (text) => text.replaceAll("'", "&#39;"));
  fc.assert(
    fc.property(
      around,
      around,
      escape,
      fc.nat(20),
      fc.nat(11),
      (before, after, escape, from, to) => {
        const text = `${before}\n${WINDOW} ${after}`;
        const quote = text.slice(before.length + from, text.length - after.length - to);
        const { wording, request } = runSliced(misspellQuotes(invalid(escape(quote)), { text }));
        expect([wording, request.text].join()).not.toMatch(/context length/);
        expect([wording.slice(0, 90), request.text.length])
          .toEqual([invalid("").slice(0, 90), text.length]);
      },
    ),
    { seed: 1, numRuns: 300 },
  );
});
