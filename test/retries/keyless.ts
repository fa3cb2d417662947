import { Effect, Stream } from "effect";
import OpenAI from "openai";
import { expect, test } from "vitest";
import { checkStream } from "../../src/testing/mod.ts";
import { encodeAnswer } from "../../src/testing/scripted_upstream.ts";
import { approvalResponse, expectPrefix } from "../history/support.ts";
import { travel } from "../store/support.ts";
import {
  ANN,
  answerOf,
  apiKeys,
  BOB,
  ended,
  functionTool,
  itemsOf,
  mcpTool,
  typesOf,
} from "../support/gateway.ts";
import { latch } from "../support/loopback.ts";
import { calling, DONE } from "../support/mcp.ts";
import { chunk, refusal, resultsIn, sse } from "../support/model.ts";
import {
  failingOnce,
  outputsOf,
  paying,
  REQUEST,
  RETRY,
  sdkWithFault,
  sendAndLeave,
  startReplicas,
  UNKNOWN,
} from "./support.ts";

const MINUTE = 60_000;

/** Requests with no `Idempotency-Key`. `newUrl` gives the URL of an empty store. */
export function keylessRetries(newUrl) {
  const start = async (...args) => startReplicas(await newUrl(), ...args);

  test.each([true, false])("the SDK times out during a call (store %s)", async (store) => {
    const { a, runs, model } = await start(paying, { held: true });
    const responses = await sdkWithFault(a, undefined, { timeout: 2000 });
    const response = await responses.create({ ...REQUEST, store });
    expect([response.output_text, outputsOf(response)]).toEqual(["Done.", [UNKNOWN]]);
    expect(resultsIn(model.requests.at(-1))).toEqual([UNKNOWN]);
    expect(runs("pay")).toBe(1);
  });

  test("the SDK loses a whole answer, and gets the recorded result", async () => {
    const { a, runs, model } = await start(paying);
    const response = await (await sdkWithFault(a, { how: "drops" })).create(REQUEST);
    expect([outputsOf(response), runs("pay")]).toEqual([["payment 1"], 1]);
    expect(model.requests).toHaveLength(3);
    expectPrefix(model.requests[1], model.requests[2]);
  });

  test("a retry on another process gets the whole of a very large result", async () => {
    const script = (body) => resultsIn(body).length > 0 ? DONE : calling(["pay", { size: 5e6 }]);
    const { a, b, runs, model } = await start(failingOnce(script));
    expect((await a.stream()).response.status).toBe("failed");
    expect((await b.stream({}, RETRY)).response.status).toBe("completed");
    expect([resultsIn(model.requests.at(-1)), runs("pay")])
      .toEqual([[expect.stringContaining("...payment 1")], 1]);
  });

  test("the SDK loses the start of a background response, and is given that response", async () => {
    const { a, b, runs, finishPaying, model } = await start(paying, { held: true });
    const responses = await sdkWithFault(a, { how: "drops" });
    const { id } = await responses.create({ ...REQUEST, background: true });
    finishPaying();
    expect(outputsOf(await ended(b, id))).toEqual(["payment 1"]);
    expect((await b.stream({ background: true }, RETRY)).response.id).toBe(id);
    expect([runs("pay"), model.requests.length]).toEqual([1, 2]);
  });

  test("a retry waits for an attempt that has yet to call a tool", async () => {
    const [asked, answers] = [latch(), latch()];
    const slowly = (body, position) =>
      position > 0 ? paying(body, position) : async (response) => {
        asked.open();
        await answers.opened;
        response.end(encodeAnswer("chat", paying(body, position)));
      };
    const { a, runs, untilWatched } = await start(slowly);
    const responses = await sdkWithFault(a, { how: "dropsUnnoticed", when: asked.opened });
    const retried = responses.create(REQUEST).then(outputsOf);
    await untilWatched();
    answers.open();
    expect([await retried, runs("pay")]).toEqual([["payment 1"], 1]);
  });

  test("a request that repeats a running one gets the result of its call", async () => {
    const { a, b, runs, isPaying, finishPaying, untilWatched } = await start(paying, {
      held: true,
    });
    const first = a.create();
    await isPaying;
    const second = b.stream();
    await untilWatched();
    finishPaying();
    expect([await first, (await second).response].flatMap(outputsOf))
      .toEqual(["payment 1", "payment 1"]);
    expect(runs("pay")).toBe(1);
  });

  test("a streaming retry gets its headers while it waits", async () => {
    const { a, b, runs, isPaying, finishPaying } = await start(paying, { held: true });
    const first = a.create();
    await isPaying;
    const { responses } = new OpenAI({ baseURL: `${b.url}/v1`, apiKey: "k", maxRetries: 0 });
    const stream = responses.stream(REQUEST).on("connect", finishPaying);
    expect([await first, await stream.finalResponse()].flatMap(outputsOf))
      .toEqual(["payment 1", "payment 1"]);
    expect(runs("pay")).toBe(1);
  });

  test.each([false, true])(
    "the same request after a whole answer runs again (background %s)",
    async (background) => {
      const { a, b } = await start(paying);
      for (const [i, gateway] of [a, b, a].entries()) {
        const { response } = await gateway.stream({ background }, { "x-stainless-retry-count": 0 });
        expect(outputsOf(response)).toEqual([`payment ${i + 1}`]);
      }
    },
  );

  test.each([{ store: true }, { store: false }, { background: true }])(
    "a failed response goes on after a restart, and then may run again (%j)",
    async (fields) => {
      const { a, start: restart } = await start(failingOnce());
      expect((await a.stream(fields)).response.status).toBe("failed");
      await a.stop();
      const b = await restart();
      const { response } = await b.stream(fields);
      expect([response.status, outputsOf(response)]).toEqual(["completed", ["payment 1"]]);
      expect(outputsOf((await b.stream(fields)).response)).toEqual(["payment 2"]);
    },
  );

  test("only the same body from the same tenant and user, within 10 minutes, is a retry", async () => {
    const server = { forwardHeaders: ["X-User"] };
    const { a, b } = await start(paying, { apiKeys, server });
    const paymentOf = async (body, headers) =>
      outputsOf(await b.create(body, { ...RETRY, ...headers }))[0];
    await a.stream({ metadata: { x: "1", y: "2" } }, ANN);
    const same = { metadata: { y: "2", x: "1" } };
    expect(await paymentOf(same, BOB)).toBe("payment 2");
    expect(await paymentOf(same, { ...ANN, "x-user": "carl" })).toBe("payment 3");
    expect(await paymentOf({ metadata: { x: "1", y: "3" } }, ANN)).toBe("payment 4");
    travel(9 * MINUTE);
    expect(await paymentOf(same, ANN)).toBe("payment 1");
    travel(11 * MINUTE);
    expect(await paymentOf(same, ANN)).toBe("payment 5");
  });

  test("read-only calls alone make no retry, and leave nothing", async () => {
    const { a, kept } = await start((body) => resultsIn(body).length > 0 ? DONE : calling("look"));
    await a.create({ store: false });
    await expect.poll(kept).toEqual([]);
    expect(outputsOf(await a.create({ store: false }, RETRY))).toEqual(["sight 2"]);
  });

  test("a retry replays every round, and runs only the calls that had not begun", async () => {
    const script = [
      { reasoning: "Hm.", text: "First a look.", ...calling("look", "missing") },
      calling("mail", "pay", ["mail", { to: "boss" }]),
      DONE,
    ];
    const { a, b, mcp, model, isPaying, kept } = await start(script, { held: true });
    const hasMailed = expect.poll(async () => JSON.stringify(await kept())).toContain("mail 1");
    await sendAndLeave(a, {}, Promise.all([isPaying, hasMailed]));
    const { response } = await b.stream();
    expect(typesOf(response.output).slice(1, 4)).toEqual(["reasoning", "message", "mcp_call"]);
    expect(answerOf(response)).toBe("First a look.Done.");
    expect(outputsOf(response)).toEqual(["sight 1", "mail 1", UNKNOWN, "mail 2"]);
    expect(mcp.calls.map(({ name }) => name)).toEqual(["look", "mail", "pay", "mail"]);
    expectPrefix(model.requests[1], model.requests[2]);
  });

  test("a large read-only result from before the first change is fetched again", async () => {
    const script = [calling(["look", { size: 2 ** 20 }]), calling("pay"), DONE, DONE];
    const { a, runs } = await start(script);
    await a.create();
    await a.create({}, RETRY);
    expect([runs("look"), runs("pay")]).toEqual([2, 1]);
  });

  test("the model cannot make a cut-off call again", async () => {
    const pay = (args) => calling(["pay", args]);
    const script = [pay({ sum: 5, to: "x" }), pay({ to: "x", sum: 5 }), DONE];
    const { a, runs, isPaying } = await start(script, { held: true });
    await sendAndLeave(a, {}, isPaying);
    expect(outputsOf(await a.create())).toEqual([UNKNOWN, expect.stringMatching(/did not run/)]);
    expect(runs("pay")).toBe(1);
  });

  test("a call for the client is given again with the round that it was in", async () => {
    const { a, runs } = await start([{
      calls: [{ name: "s__pay" }, { name: "ask", arguments: { about: "tip" } }],
    }]);
    const request = { tools: [functionTool("ask")] };
    const [lost] = itemsOf(await a.create(request), "function_call");
    const [again] = itemsOf((await a.stream(request, RETRY)).response, "function_call");
    expect([again, runs("pay")]).toEqual([{ ...lost, id: again.id }, 1]);
  });

  test("what afterExecute removes is not recorded, and it changes a result once", async () => {
    const censor = (event) =>
      event._tag !== "Returned" ? event : {
        ...event,
        result: {
          blocks: [{
            _tag: "Text",
            text: `<${event.result.blocks[0].text.replace(/pay\w+/, "")}>`,
          }],
        },
      };
    const { a, kept } = await start(paying, { options: { afterExecute: Stream.map(censor) } });
    await a.create({ store: false });
    expect(outputsOf(await a.create({ store: false }, RETRY))).toEqual(["< 1>"]);
    expect(JSON.stringify(await kept())).not.toContain("payment");
  });

  test("a retry keeps the MCP session of its first attempt", async () => {
    const script = [calling("pay"), DONE, calling("mail"), DONE];
    const { a, mcp } = await start(script, { server: { isolation: "conversation" } });
    await a.create();
    await a.create({}, RETRY);
    const [first, second] = mcp.calls.map(({ headers }) => headers["mcp-session-id"]);
    expect([mcp.calls.length, second]).toEqual([2, first]);
  });

  test("a retry with previous_response_id can be continued", async () => {
    const { a, b, runs, model } = await start([DONE, calling("pay"), DONE, DONE, DONE]);
    const request = { previous_response_id: (await a.create()).id, input: "pay" };
    await a.create(request);
    await b.create({ previous_response_id: (await b.create(request, RETRY)).id });
    expect([resultsIn(model.requests.at(-1)), runs("pay")]).toEqual([["payment 1"], 1]);
  });

  test.each([
    ["completed", paying, RETRY],
    ["failed", failingOnce(), {}],
  ])("a conversation has the turn once, if its first attempt %s", async (_, script, headers) => {
    const { a, b, runs, model } = await start(script);
    const { conversations } = new OpenAI({ baseURL: `${a.url}/v1`, apiKey: "k" });
    const { id } = await conversations.create({ items: [{ role: "user", content: "before" }] });
    await a.stream({ conversation: id });
    for (const each of [headers, RETRY]) {
      expect(outputsOf(await b.create({ conversation: id }, each))).toEqual(["payment 1"]);
      expect(model.requests.at(-1).messages).toEqual(model.requests[1].messages);
      const { data } = await conversations.items.list(id, { order: "asc" });
      expect(data.map(({ type, content }) => content?.[0].text ?? type))
        .toEqual(["before", "hi", "mcp_list_tools", "mcp_call", "Done."]);
    }
    expect(runs("pay")).toBe(1);
  });

  test.each([
    ["a function's output", "ask", ({ call_id }) => ({
      type: "function_call_output",
      call_id,
      output: "yes",
    })],
    ["an approval", "s__pay", approvalResponse],
  ])("a conversation has %s once after a retry", async (_, name, answer) => {
    const script = (body) => [{ calls: [{ name }] }, calling("mail"), DONE][resultsIn(body).length];
    const { a, b, runs } = await start(script);
    const { conversations } = new OpenAI({ baseURL: `${a.url}/v1`, apiKey: "k" });
    const { id } = await conversations.create();
    const listed = async () => typesOf((await conversations.items.list(id)).data);
    const server = mcpTool("s", { require_approval: { never: { tool_names: ["mail"] } } });
    const request = { conversation: id, tools: [server, functionTool("ask")] };
    const input = [answer((await a.create(request)).output.at(-1))];
    const lost = await a.create({ ...request, input });
    const before = await listed();
    expect(outputsOf(await b.create({ ...request, input }, RETRY))).toEqual(outputsOf(lost));
    expect([await listed(), runs("mail")]).toEqual([before, 1]);
  });

  test.each([false, true])(
    "the same words are a new turn once their conversation has moved on (background %s)",
    async (background) => {
      const script = [
        calling("pay"),
        refusal(401, "No."),
        DONE,
        refusal(401, "No."),
        calling(["pay", { n: 2 }]),
        DONE,
      ];
      const { a } = await start(script);
      const { conversations } = new OpenAI({ baseURL: `${a.url}/v1`, apiKey: "k" });
      const { id } = await conversations.create();
      const yes = { conversation: id, input: "yes", background };
      expect((await a.stream(yes)).response.status).toBe("failed");
      await a.create({ conversation: id, input: "other" });
      await (await a.post({ ...yes, stream: true })).text();
      expect(outputsOf((await a.stream(yes, RETRY)).response)).toEqual(["payment 2"]);
      const { data } = await conversations.items.list(id, { order: "asc" });
      expect(data.flatMap(({ output, content }) => output ?? content?.[0].text ?? []))
        .toEqual(["yes", "payment 1", "other", "Done.", "yes", "payment 2", "Done."]);
    },
  );

  test("an item that is deleted after a failure does not come back with the same words", async () => {
    const script = (body, position) =>
      position > 0 && JSON.stringify(body).includes("poison")
        ? refusal(401, "No.")
        : paying(body, position);
    const { a, runs } = await start(script);
    const { conversations } = new OpenAI({ baseURL: `${a.url}/v1`, apiKey: "k" });
    const items = [{ id: "bad", role: "user", content: "poison" }];
    const { id } = await conversations.create({ items });
    await a.refused({ conversation: id });
    await conversations.items.delete("bad", { conversation_id: id });
    expect([answerOf(await a.create({ conversation: id })), runs("pay")]).toEqual(["Done.", 1]);
  });

  test("the retry of a request that was repeated on purpose is not given the first answer", async () => {
    const { a } = await start([
      calling("pay"),
      DONE,
      refusal(503, "Loading model"),
      calling("pay"),
      DONE,
    ]);
    const { responses } = new OpenAI({ baseURL: `${a.url}/v1`, apiKey: "k" });
    const both = [await responses.create(REQUEST), await responses.create(REQUEST)];
    expect(both.flatMap(outputsOf)).toEqual(["payment 1", "payment 2"]);
  });

  test("a retry that fails while it replays leaves the earlier turn in its conversation", async () => {
    let isBroken = false;
    const afterExecute = Stream.tap(({ _tag }) =>
      isBroken && _tag === "Returned" ? Effect.die("broken") : Effect.void
    );
    const script = (body) => [calling("pay"), calling("mail"), DONE][resultsIn(body).length];
    const { a } = await start(failingOnce(script), { options: { afterExecute } });
    const { conversations } = new OpenAI({ baseURL: `${a.url}/v1`, apiKey: "k" });
    const { id } = await conversations.create();
    const listed = async () =>
      (await conversations.items.list(id, { order: "asc" })).data
        .flatMap(({ output, content }) => output ?? content?.[0].text ?? []);
    await a.refused({ conversation: id });
    isBroken = true;
    await a.refused({ conversation: id });
    expect(await listed()).toEqual(["hi", "payment 1", "mail 1"]);
    isBroken = false;
    await a.create({ conversation: id });
    expect(await listed()).toEqual(["hi", "payment 1", "mail 1", "Done."]);
  });

  test("a retry leaves the turns that its conversation has gained since", async () => {
    const script = (body, position) => position === 2 ? { text: "Hello." } : paying(body, position);
    const { a, runs } = await start(script);
    const { conversations } = new OpenAI({ baseURL: `${a.url}/v1`, apiKey: "k" });
    const { id } = await conversations.create();
    await a.create({ conversation: id });
    await a.create({ conversation: id, input: "other" });
    await a.create({ conversation: id }, RETRY);
    const { data } = await conversations.items.list(id, { order: "asc" });
    expect(data.map(({ type, content }) => content?.[0].text ?? type))
      .toEqual(["other", "Hello.", "hi", "mcp_list_tools", "mcp_call", "Done."]);
    expect(runs("pay")).toBe(1);
  });

  test("neither an approved call nor the calls after it run twice", async () => {
    const script = (body) => [calling("pay"), calling("mail"), DONE][resultsIn(body).length];
    const { a, b, runs } = await start(script);
    const tools = [mcpTool("s", { require_approval: { never: { tool_names: ["mail"] } } })];
    const asked = await a.create({ tools });
    const input = itemsOf(asked, "mcp_approval_request").map((item) => approvalResponse(item));
    const request = { ...REQUEST, tools, input, previous_response_id: asked.id };
    const responses = await sdkWithFault(b, { how: "drops" });
    expect(outputsOf(await responses.create(request))).toEqual(["payment 1", "mail 1"]);
    expect([runs("pay"), runs("mail")]).toEqual([1, 1]);
  });

  test("the record is deleted when its time is up, or with its response", async () => {
    const { a, kept, start: restart } = await start(paying);
    const { id } = await a.create();
    expect(JSON.stringify(await kept())).toContain("payment 1");
    await fetch(`${a.url}/v1/responses/${id}`, { method: "DELETE" });
    expect(await kept()).toEqual([]);

    await a.create({ store: false, input: "my secret" });
    expect(JSON.stringify(await kept())).toContain("payment 2");
    expect(JSON.stringify(await kept())).not.toContain("my secret");
    travel(11 * MINUTE);
    // A store deletes what has expired when it opens, and then once a minute.
    await restart();
    await expect.poll(kept).toEqual([]);
  });

  test("a response that is deleted while it runs leaves no record", async () => {
    const deleted = latch();
    const { a, kept } = await start((body, position) =>
      position > 0 ? DONE : async (response) => {
        response.writeHead(200).write(sse(chunk({ content: "Wait." })));
        await deleted.opened;
        response.end(encodeAnswer("chat", paying(body, position)));
      }
    );
    const { responses } = new OpenAI({ baseURL: `${a.url}/v1`, apiKey: "k" });
    const events = [];
    for await (const event of await responses.create({ ...REQUEST, stream: true })) {
      if (events.push(event) === 1) await responses.delete(event.response.id).then(deleted.open);
    }
    expect([outputsOf(checkStream(events)), await kept()]).toEqual([["payment 1"], []]);
  });
}
