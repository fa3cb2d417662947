import OpenAI6 from "openai";
import OpenAI from "openai-7";
import { describe, expect, test } from "vitest";
import { callTo, user } from "../support/codex.ts";
import { functionTool, itemsOf, typesOf } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { calling, DONE } from "../support/mcp.ts";
import { imagesIn, refusal, resultsIn } from "../support/model.ts";
import { chatOf, promptTokens, prose, startStrict, turnsIn, wordsIn } from "./strict_model.ts";

const HISTORY = [{ role: "developer", content: "Be kind." }, ...chatOf(8)];
const NEXT = user("And now?");
const compactAt = (compact_threshold) => [{ type: "compaction", compact_threshold }];

async function start(answer = () => DONE, { Client = OpenAI, ...config } = {}) {
  const started = await startStrict(answer, config);
  const clientWith = (apiKey) =>
    new Client({ baseURL: `${started.gateway.url}/v1`, apiKey, maxRetries: 0 }).responses;
  const responses = clientWith("a");
  /** The upstream request that a client's request leads to. */
  const sentFor = async (fields, client = responses) => {
    await client.create({ model: "m", ...fields });
    return started.answered.at(-1);
  };
  const compact = (input, fields) => responses.compact({ model: "m", input, ...fields });
  const itemFor = async (...given) => (await compact(...given)).output.at(-1);
  return { ...started, clientWith, responses, sentFor, compact, itemFor };
}

describe.each([["6", OpenAI6], ["7", OpenAI]])("openai %s", (_, Client) => {
  test("responses.compact gives the user's messages and one item to go on from", async () => {
    const { compact, sentFor, answered, summaries } = await start(undefined, { Client });
    const { object, output, usage } = await compact(HISTORY);
    expect([object, answered]).toEqual(["response.compaction", []]);
    expect(typesOf(output)).toEqual([...Array(8).fill("message"), "compaction"]);
    expect(output[0].content).toEqual([{ type: "input_text", text: HISTORY[1].content }]);
    expect(usage.input_tokens).toBe(promptTokens(summaries[0]));
    expect(wordsIn(summaries[0])).toMatch(/Question 0\.[^]*Answer 7\./);

    const words = wordsIn(await sentFor({ input: [...output, NEXT] }));
    expect(words).toMatch(/^Be kind\.\nQuestion 7\.[^]*SUMMARY[^]*And now\?$/);
    expect(words).not.toMatch(/Question 6|Answer/);
  });

  test("compact_threshold streams an item before the answer, once it is passed", async () => {
    const { responses, sentFor, answered, summaries } = await start(undefined, { Client });
    const ask = (threshold) =>
      responses.stream({
        model: "m",
        input: [...HISTORY, NEXT],
        context_management: compactAt(threshold),
      })
        .finalResponse();
    expect(typesOf((await ask(6000)).output)).toEqual(["message"]);
    const { id, output } = await ask(2000);
    expect(typesOf(output)).toEqual(["compaction", "message"]);
    expect(promptTokens(answered[1])).toBeLessThan(1000);

    const next = { previous_response_id: id, input: "More.", context_management: compactAt(2000) };
    expect((await sentFor(next)).messages.slice(0, -2)).toEqual(answered[1].messages);
    expect(summaries).toHaveLength(1);
  });

  test("inputTokens.count includes the tools, learns from reported usage, and calls no model", async () => {
    const { responses, sentFor, model } = await start(undefined, {
      Client,
      tools: { get: () => "" },
    });
    const request = { model: "m", input: [...HISTORY, NEXT] };
    const count = async (fields) =>
      (await responses.inputTokens.count({ ...request, ...fields })).input_tokens;
    const tools = [{ ...functionTool("f"), description: "word ".repeat(800) }];
    expect(await count({ tools }) - await count()).toBeGreaterThan(1000);
    expect(model.requests).toEqual([]);
    await sentFor(request);
    const real = promptTokens(await sentFor(request));
    expect(await count() / real).toBeCloseTo(1, 1);
  });
});

test.each([true, false])("a tool loop is compacted as it goes, store %s", async (store) => {
  const { gateway, sentFor, answered } = await start(
    (_, n) => n < 12 ? calling(["get", { n }]) : DONE,
    { tools: { get: ({ n }) => `Result ${n}. ${prose(200 + 50 * n)}` } },
  );
  const input = [user("Fetch.")];
  const { response } = await gateway.stream({ input, store, context_management: compactAt(3000) });
  expect(itemsOf(response, "compaction").length).toBeGreaterThanOrEqual(2);
  expect(Math.max(...answered.map(promptTokens))).toBeLessThan(3300);
  for (const [n, body] of answered.slice(1).entries()) {
    expect(resultsIn(body).at(-1)).toContain(`Result ${n}.`);
  }

  const { messages } = answered.at(-1);
  const since = response.output.slice(typesOf(response.output).lastIndexOf("compaction"));
  for (const history of [[...input, ...response.output], since]) {
    expect((await sentFor({ input: [...history, NEXT] })).messages.slice(0, -2)).toEqual(messages);
  }
});

test("with no threshold, the item comes when the window is full, even with summaries and truncation off", async () => {
  const { gateway, answered } = await start(undefined, { context: { summarize: false } });
  const ask = async (turns) => {
    const input = [...chatOf(turns), NEXT];
    const fields = { input, context_management: compactAt(), truncation: "disabled" };
    return typesOf((await gateway.create(fields)).output);
  };
  expect([await ask(10), await ask(30)]).toEqual([["message"], ["compaction", "message"]]);
  expect(wordsIn(answered[1])).toContain("SUMMARY");
});

test("a threshold that the instructions alone pass compacts nothing", async () => {
  const { gateway, summaries } = await start();
  const input = [...chatOf(1, 20), NEXT];
  await gateway.create({ instructions: prose(3000), input, context_management: compactAt(1000) });
  expect(summaries).toEqual([]);
});

test("compaction_trigger gives an item and no answer, and a stored chain goes on from it", async () => {
  const { responses, sentFor, itemFor, answered } = await start();
  const { id } = await responses.create({ model: "m", input: [...HISTORY, NEXT] });
  const input = [{ type: "compaction_trigger" }];
  const compacted = await responses.stream({ model: "m", previous_response_id: id, input })
    .finalResponse();
  expect([typesOf(compacted.output), answered.length]).toEqual([["compaction"], 1]);

  const sent = await sentFor({ previous_response_id: compacted.id, input: "More." });
  expect(wordsIn(sent)).toMatch(/^Be kind\.\nAnd now\?[^]*SUMMARY[^]*More\.$/);
  const item = await itemFor(undefined, { previous_response_id: id });
  expect(await sentFor({ input: [item, user("More.")] })).toEqual(sent);
});

describe("an item reads the same with and without the history before it", () => {
  const expectSameEitherWay = async (history, rest, fields) => {
    const { itemFor, sentFor } = await start();
    const item = await itemFor(history, fields);
    const alone = await sentFor({ input: [item, ...rest] });
    expect(await sentFor({ input: [...history, item, ...rest] })).toEqual(alone);
    return { item, alone };
  };

  test("with an image in the latest message, whose bytes it does not carry", async () => {
    const png = await solid(900, 900).png({ compressionLevel: 0 }).toBuffer();
    const image_url = `data:image/png;base64,${png.toString("base64")}`;
    const history = [...HISTORY, user([{ type: "input_image", image_url }])];
    const { item, alone } = await expectSameEitherWay(history, [NEXT]);
    expect(imagesIn(alone)).toEqual([image_url]);
    expect(item.encrypted_content.length).toBeLessThan(2000);
  });

  test("with a call that is answered after it", async () => {
    const call = (call_id) => ({ type: "function_call", call_id, name: "f", arguments: "{}" });
    const output = (call_id) => ({ type: "function_call_output", call_id, output: call_id });
    const history = [...HISTORY, NEXT, call("a"), call("b"), output("a")];
    expect(resultsIn((await expectSameEitherWay(history, [output("b")])).alone)).toEqual([
      "a",
      "b",
    ]);
  });

  test("with a developer message inside the history", async () => {
    await expectSameEitherWay(HISTORY.toSpliced(2, 0, { role: "developer", content: "Later." }), [
      NEXT,
    ]);
  });

  test("and never brings back its own request's instructions", async () => {
    const { alone } = await expectSameEitherWay(HISTORY, [NEXT], {
      instructions: "Only this once.",
    });
    expect(turnsIn(alone)[0].text).toBe("Be kind.");
  });
});

test("the project rules among the user's messages do not displace the item's instructions", async () => {
  const { compact, sentFor } = await start();
  const rules = user("# AGENTS.md instructions for /a");
  const { output } = await compact(HISTORY.toSpliced(1, 0, rules));
  expect(wordsIn(await sentFor({ input: [...output, NEXT] })))
    .toMatch(/^Be kind\.\n# AGENTS\.md instructions for \/a\s+Question 7\./);
});

test("a small window that is discovered while compacting still gets its summary", async () => {
  const { itemFor, sentFor, summaries } = await start(undefined, {
    window: 4096,
    known: "refused",
  });
  const item = await itemFor(chatOf(30));
  expect(summaries.map(wordsIn).join()).toMatch(/Question 0\.[^]*Answer 29\./);
  expect(wordsIn(await sentFor({ input: [item, NEXT] }))).not.toContain("were dropped");
});

test("a call made after a compaction in its response is answered as usual", async () => {
  const { responses, sentFor } = await start((_, n) => n === 0 ? callTo("f") : DONE);
  const request = { model: "m", tools: [functionTool("f")], context_management: compactAt(2000) };
  const { output } = await responses.create({ ...request, input: [...HISTORY, NEXT] });
  expect(typesOf(output)).toEqual(["compaction", "function_call"]);
  const result = { type: "function_call_output", call_id: output[1].call_id, output: "7" };
  expect(resultsIn(await sentFor({ ...request, input: [...output, result] }))).toEqual(["7"]);
});

test("an altered item, or another tenant's, reveals nothing and does not fail the request", async () => {
  const { itemFor, sentFor, clientWith } = await start(undefined, {
    apiKeys: { ann: "a", bob: "b" },
  });
  const item = await itemFor(HISTORY);
  const altered = {
    ...item,
    encrypted_content: item.encrypted_content.replace(/\.(.)(.)/, ".$2$1A"),
  };
  for (const [given, key] of [[item, "b"], [altered, "a"]]) {
    expect(wordsIn(await sentFor({ input: [given, NEXT] }, clientWith(key))))
      .toMatch(/^\[[^\n]*could not be restored here\.\]\nAnd now\?$/);
    expect(wordsIn(await sentFor({ input: [...HISTORY, given, NEXT] }, clientWith(key))))
      .toContain("Answer 0.");
  }
});

test("compacting falls back when the model fails, and fails when it cannot be asked", async () => {
  let status = 500;
  const { compact, sentFor } = await start(undefined, { summarize: () => refusal(status, "No.") });
  const { output } = await compact(HISTORY);
  expect(wordsIn(await sentFor({ input: [...output, NEXT] }))).toContain("turns were dropped");
  status = 404;
  await expect(compact(HISTORY)).rejects.toThrow("HTTP 404");
});

test.each([
  [{ model: undefined }, "missing_required_parameter", "model"],
  [{ input: undefined }, "missing_required_parameter", "input"],
  [{ input: 7 }, "invalid_type", "input"],
  [{ input: [...HISTORY, user(prose(20_000))] }, "context_length_exceeded", "input"],
])("a request that cannot be compacted is refused (%#)", async (fields, code, param) => {
  const { compact, model } = await start();
  await expect(compact(HISTORY, fields)).rejects.toMatchObject({ status: 400, code, param });
  expect(model.requests).toEqual([]);
});
