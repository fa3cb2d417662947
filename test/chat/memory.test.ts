import { Effect, Layer } from "effect";
import { describe, expect, test } from "vitest";
import { Store, StoreError } from "../../src/mod.ts";
import { chatOf, chatTool, resultOf, system, user } from "../support/chat.ts";
import { ANN, apiKeys, BOB, functionTool, startWithModel } from "../support/gateway.ts";
import { noise } from "../support/images.ts";
import { calling, DONE, imageBlock, startWithTools } from "../support/mcp.ts";
import { APIS, chunk, imagesIn, raw, resultsIn } from "../support/model.ts";

const ASK = user("Open a ticket.");
const NEXT = user("Which?");
const promptOf = (body) => body.messages ?? body.input;

/** The model opens a ticket when it is asked to, and says `words()`. Each ticket has a new number. */
async function startTickets(store, { words = () => "Done.", ticket, ...config } = {}) {
  let count = 0;
  const script = (body) => {
    const { role, content } = body.messages.at(-1);
    if (role === "tool") return { text: words() };
    return content.startsWith("Open") && body.tools ? calling("open") : DONE;
  };
  const tools = { open: () => ticket?.() ?? `ticket ${++count}` };
  const started = await startWithTools(script, tools, config);
  const chat = chatOf(started.gateway);
  const answer = (messages, headers, body) => chat.answer({ store, messages, ...body }, headers);
  /** The results that the model has when the user goes on from these messages. */
  const resultsAfter = async (messages, headers, body) => {
    await answer([...messages, NEXT], headers, body);
    return resultsIn(started.model.requests.at(-1));
  };
  return { ...started, answer, resultsAfter };
}

describe.each([false, true])("with store: %s", (store) => {
  test.each(APIS.flatMap((api) => [[api, false], [api, true]]))(
    "a %s upstream gets what it would through Responses, with stream: %s",
    async (api, stream) => {
      const picture = imageBlock(await noise(20, 20).png().toBuffer());
      const look = (id) => ({ id, name: "s__look" });
      const turns = [
        { reasoning: "Hmm.", text: "I will look.", calls: [look("c1"), { id: "c2", name: "no" }] },
        { text: "Once more.", calls: [look("c3"), { id: "c4", name: "f", arguments: { a: 1 } }] },
        { calls: [look("c5")] },
        { reasoning: "So.", text: "A heron." },
        DONE,
      ];
      const { gateway, model } = await startWithTools([...turns, ...turns], {
        look: () => ({ content: [{ type: "text", text: "Grey." }, picture] }),
      }, { api });

      const [messages, input] = [[user("hi")], [user("hi")]];
      for (const next of [resultOf({ id: "c4" }, "One."), NEXT, NEXT]) {
        const body = { store, stream, messages, tools: [chatTool("f")] };
        const { reasoning_content, ...kept } = await chatOf(gateway).answer(body);
        messages.push(kept, next);
      }
      for (const next of [{ type: "function_call_output", call_id: "c4", output: "One." }, NEXT]) {
        const { output } = await gateway.create({ store, input, tools: [functionTool("f")] });
        input.push(...output, next);
      }
      await gateway.create({ store, input, tools: [functionTool("f")] });

      const sent = model.requests.map((body) => JSON.stringify(body).replace(/media_\w+/g, "ID"));
      expect(sent.slice(0, 5)).toEqual(sent.slice(5));
      expect(imagesIn(model.requests[4])).toHaveLength(3);
      const [before, after] = model.requests.slice(3).map(promptOf);
      expect(after.slice(0, before.length)).toEqual(before);
    },
  );

  const withCall = (edit) => (message) => ({
    ...message,
    tool_calls: message.tool_calls.map(edit),
  });
  const withArguments = (text) =>
    withCall((call) => ({ ...call, function: { name: "f", arguments: text } }));

  async function goOnFrom(text, edit, ask = ASK) {
    const call = { id: "c1", name: "f", arguments: '{"b": 1.0, "a": 12345678901234567891}' };
    const script = [calling("open"), { reasoning: "Hmm.", text, calls: [call] }, DONE, DONE];
    const { gateway, model } = await startWithTools(script, { open: () => "ticket 1" });
    const answer = (...messages) =>
      chatOf(gateway).answer({ store, messages, tools: [chatTool("f")] });
    const message = await answer(ASK);
    await answer(ASK, message, resultOf(call, "One."));
    await answer(ask, edit(message), resultOf(call, "One."));
    expect(resultsIn(model.requests[3])).toEqual(["ticket 1", "One."]);
    return model.requests.slice(2).map(promptOf);
  }

  test.each([
    ["trims the text", " Wait.\n", (message) => ({ ...message, content: "Wait." })],
    ["makes parts", "Wait.", (one) => ({ ...one, content: [{ type: "text", text: "Wait." }] })],
    ["gives an empty text", undefined, (message) => ({ ...message, content: "" })],
    ["keeps only the calls", undefined, ({ role, tool_calls }) => ({ role, tool_calls })],
    ["puts in the reasoning", "Wait.", (one) => ({ ...one, content: "<think>Hmm.</think>Wait." })],
    ["writes the arguments again", "Wait.", withArguments('{"a":12345678901234567000,"b":1}')],
  ])("the prompt is the same if a client %s", async (_, text, edit) => {
    const asParts = user([{ type: "text", text: ASK.content }]);
    const [unchanged, changed] = await goOnFrom(text, edit, asParts);
    expect(changed).toEqual(unchanged);
  });

  test("the model sees arguments that a client has changed", async () => {
    const [, changed] = await goOnFrom("Wait.", withArguments('{"a":5}'));
    expect(changed.at(-2).tool_calls[0].function.arguments).toBe('{"a":5}');
  });

  test("later results outlast a client that clears its own earlier ones", async () => {
    const call = { id: "c1", name: "f" };
    const script = [{ calls: [call] }, calling("open"), DONE, DONE];
    const { gateway, model } = await startWithTools(script, { open: () => "ticket 1" });
    const answer = (...messages) =>
      chatOf(gateway).answer({ store, messages, tools: [chatTool("f")] });
    const first = await answer(ASK);
    const second = await answer(ASK, first, resultOf(call, "A long text."));
    await answer(ASK, first, resultOf(call, "Cleared."), second, NEXT);
    expect(resultsIn(model.requests[3])).toEqual(["Cleared.", "ticket 1"]);
  });

  test("results outlast a changing system prompt", async () => {
    const { answer, resultsAfter } = await startTickets(store);
    const history = [];
    for (const hour of [1, 2]) {
      history.push(ASK, await answer([system(`It is ${hour}.`), ...history, ASK]));
    }
    expect(await resultsAfter([system("It is 3."), ...history])).toEqual(["ticket 1", "ticket 2"]);
  });

  test("an edited question or answer has no results", async () => {
    const { answer, resultsAfter } = await startTickets(store);
    const message = await answer([ASK]);
    expect(await resultsAfter([user("Open two."), message])).toEqual([]);
    expect(await resultsAfter([ASK, { ...message, content: "No." }])).toEqual([]);
  });

  test.each([
    ["tenant", { apiKeys }, [ANN], [BOB]],
    ["forwarded header", { server: { forwardHeaders: ["X-User"] } }, [{ "x-user": "ann" }], [{}]],
    ["user", {}, [{}, { user: "ann" }], [{}, { user: "bob" }]],
    ["prompt_cache_key", {}, [{}, { prompt_cache_key: "a" }], [{}, { prompt_cache_key: "b" }]],
  ])("the same words under another %s have their own results", async (_, config, ann, bob) => {
    const { answer, resultsAfter } = await startTickets(store, config);
    const history = [ASK, await answer([ASK], ...ann)];
    expect(await resultsAfter(history, ...bob)).toEqual([]);
    await answer([ASK], ...bob);
    expect(await resultsAfter(history, ...ann)).toEqual(["ticket 1"]);
    expect(await resultsAfter(history, ...bob)).toEqual(["ticket 2"]);
  });

  test("conversations that differ only in their system prompts are kept apart", async () => {
    const { answer, resultsAfter } = await startTickets(store);
    const [ann, bob, cat] = ["Ann", "Bob", "Cat"].map((name) => [system(name), ASK]);
    const message = await answer(ann);
    expect(await answer(bob, { "x-sluice-attach": "false" })).toEqual(message);
    expect(await resultsAfter([...ann, message])).toEqual(["ticket 1"]);
    expect(await resultsAfter([...bob, message])).toEqual([]);
    expect(await resultsAfter([...cat, message])).toEqual([]);
  });

  test("each regenerated answer has its own results", async () => {
    const texts = ["Done.", "It is open."];
    const { answer, resultsAfter } = await startTickets(store, { words: () => texts.shift() });
    const [first, second] = [await answer([ASK]), await answer([ASK])];
    expect(await resultsAfter([ASK, first])).toEqual(["ticket 1"]);
    expect(await resultsAfter([ASK, second])).toEqual(["ticket 2"]);
  });

  test.each([
    ["other results", {}, []],
    ["the same results", { ticket: () => "ticket 1" }, ["ticket 1"]],
    ["its own connection", { ticket: () => "ticket 1", server: { isolation: "conversation" } }, []],
  ])("when the same words come again with %s", async (_, config, expected) => {
    const { answer, resultsAfter } = await startTickets(store, config);
    await answer([ASK]);
    await answer([ASK]);
    expect(await resultsAfter([ASK, await answer([ASK])])).toEqual(expected);
  });

  test("a conversation keeps its own connection to a server", async () => {
    const { answer, mcp } = await startTickets(store, { server: { isolation: "conversation" } });
    await answer([ASK, await answer([ASK]), ASK]);
    expect([mcp.calls.length, mcp.handshakes]).toEqual([2, 1]);
  });

  test("a call that was refused stays in the prompt", async () => {
    const { gateway, model } = await startWithTools([calling("shut"), DONE, DONE], { open() {} });
    const message = await chatOf(gateway).answer({ store, messages: [ASK] });
    await chatOf(gateway).answer({ store, messages: [ASK, message, NEXT] });
    expect(resultsIn(model.requests[2])).toEqual([expect.stringContaining("s__shut")]);
  });

  test("an upstream gets its signatures back", async () => {
    const reasoning_details = [{ type: "reasoning.text", text: "Hmm.", signature: "one" }];
    const call = {
      id: "c1",
      function: { name: "f", arguments: "{}" },
      extra_content: { a: "two" },
    };
    const signed = raw(chunk({ reasoning_details }), chunk({ tool_calls: [call] }, "tool_calls"));
    const { gateway, model } = await startWithModel([signed, DONE]);
    const answer = (...messages) =>
      chatOf(gateway).answer({ store, messages, tools: [chatTool("f")] });
    await answer(ASK, await answer(ASK), resultOf(call, "One."));
    expect(model.requests[1].messages[1]).toMatchObject({ reasoning_details, tool_calls: [call] });
  });

  test("a cut is used again, and a long result can still be read", async () => {
    const text = (page) => `Page ${page}. ${"All work and no play. ".repeat(200)}The end.`;
    const readBack = (body) => {
      const [, id] = /under the id (\S+)\./.exec(resultsIn(body)[0]);
      return { calls: [{ name: "read_tool_output", arguments: { id } }] };
    };
    const reads = [1, 2, 3, 4, 5, 6, 7].map((page) => () => calling(["read", { page }]));
    const turns = [...reads, () => DONE, readBack, () => DONE];
    const { gateway, model } = await startWithTools((body, at) => turns[at](body), {
      read: ({ page }) => text(page),
    }, { upstream: { contextWindow: 8000 } });
    const message = await chatOf(gateway).answer({ store, messages: [ASK] });
    await chatOf(gateway).answer({ store, messages: [ASK, message, NEXT] });
    const [before, after] = model.requests.slice(7).map(promptOf);
    expect(after.slice(0, before.length)).toEqual(before);
    expect(resultsIn(model.requests.at(-1)).at(-1)).toContain("Page 1. All work");
  });
});

test("the memory is bounded, and a busy tenant pushes out only its own", async () => {
  const config = { apiKeys, limits: { chatMemory: 20_000 } };
  const { answer, resultsAfter } = await startTickets(false, config);
  const histories = [];
  for (const [at, headers] of [ANN, ...Array(30).fill(BOB)].entries()) {
    const ask = user(`Open ticket ${at}.`);
    histories.push([ask, await answer([ask], headers)]);
  }
  expect(await resultsAfter(histories[0], ANN)).toEqual(["ticket 1"]);
  expect(await resultsAfter(histories[1], BOB)).toEqual([]);
  expect(await resultsAfter(histories[30], BOB)).toEqual(["ticket 31"]);
});

test("an answer that is too large for the memory pushes out nothing", async () => {
  const results = ["ticket 1", crypto.getRandomValues(new Uint32Array(2500)).join(" ")];
  const { answer, resultsAfter } = await startTickets(false, {
    limits: { chatMemory: 10_000 },
    ticket: () => results.shift(),
  });
  const history = [ASK, await answer([ASK]), ASK];
  expect(await resultsAfter([...history, await answer(history)])).toEqual(["ticket 1"]);
});

/** Options for a gateway whose store has `edit(answers)` for its answers. */
const withAnswers = (edit) => ({
  services: Layer.effect(
    Store,
    Effect.map(Store, (service) => ({
      ...service,
      forTenant: (tenant) => {
        const store = service.forTenant(tenant);
        return { ...store, answers: edit(store.answers, store) };
      },
    })),
  ),
});

test("a long history takes two queries", async () => {
  let queries = 0;
  const options = withAnswers(({ put, find }) => ({
    put,
    find: (keys) => (queries++, find(keys)),
  }));
  const { answer, resultsAfter } = await startTickets(true, { options });
  const history = [];
  for (let n = 0; n < 10; n++) history.push(ASK, await answer([...history, ASK]));
  queries = 0;
  expect(await resultsAfter([system("Be brief."), ...history])).toHaveLength(10);
  expect(queries).toBe(2);
});

test("an answer is remembered before its stream ends", async () => {
  const options = withAnswers(({ put, find }) => ({
    find,
    put: (...args) => Effect.delay(put(...args), 200),
  }));
  const { answer, resultsAfter } = await startTickets(true, { options });
  expect(await resultsAfter([ASK, await answer([ASK], {}, { stream: true })])).toEqual([
    "ticket 1",
  ]);
});

test("an answer that cannot be remembered still reaches its client", async () => {
  const options = withAnswers(({ find }) => ({ find, put: () => new StoreError({ reason: "x" }) }));
  const { answer, gateway } = await startTickets(true, { options });
  expect((await answer([ASK])).content).toBe("Done.");
  expect(gateway.logs.join()).toContain("is not remembered");
});

test("a response that is deleted just as it is recalled fails no request", async () => {
  let id;
  const options = withAnswers(({ put, find }, { responses }) => ({
    put: (answers, responseId) => put(answers, id = responseId),
    find: (keys) => Effect.zipLeft(find(keys), responses.remove(id ?? "")),
  }));
  const { answer, resultsAfter } = await startTickets(true, { options });
  expect(await resultsAfter([ASK, await answer([ASK])])).toEqual([]);
});

test("with a store that cannot keep answers, the process does", async () => {
  const options = withAnswers(() => undefined);
  const { answer, resultsAfter } = await startTickets(true, { options });
  expect(await resultsAfter([ASK, await answer([ASK])])).toEqual(["ticket 1"]);
});
