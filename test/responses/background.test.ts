import { Effect } from "effect";
import OpenAI from "openai";
import OpenAI7 from "openai-7";
import { expect, test } from "vitest";
import { terminalEvents } from "../../src/domain/responses/events.ts";
import { Gateway } from "../../src/mod.ts";
import { closeAbandonedItems } from "../../src/pipeline/persist/abandoned_items.ts";
import { checkStream } from "../../src/testing/mod.ts";
import { sqliteUrl, travel } from "../store/support.ts";
import {
  answerOf,
  ended,
  functionTool,
  itemsOf,
  mcpTool,
  resume,
  startGateway,
  startWithModel,
  typesOf,
} from "../support/gateway.ts";
import { latch } from "../support/loopback.ts";
import { startMcp } from "../support/mcp.ts";
import { heldTurn, refusal, resultsIn } from "../support/model.ts";

const background = true;
const sdk = ({ url }, Client = OpenAI) =>
  new Client({ baseURL: `${url}/v1`, apiKey: "k", maxRetries: 0 });

test.each([OpenAI, OpenAI7])("is queued, polled and continued (%#)", async (Client) => {
  const held = heldTurn("one ", "two");
  const { gateway, model } = await startWithModel([held.turn, { text: "again" }]);
  const { responses } = sdk(gateway, Client);

  const queued = await responses.create({ model: "m", input: "hi", background });
  expect(queued).toMatchObject({ status: "queued", background, output: [] });
  expect((await responses.retrieve(queued.id)).status).toBe("in_progress");
  expect((await gateway.refused({ previous_response_id: queued.id })).code)
    .toBe("previous_response_in_progress");

  held.release();
  expect(answerOf(await ended(gateway, queued.id))).toBe("one two");
  await responses.create({ model: "m", input: "more", previous_response_id: queued.id });
  expect(model.requests[1].messages.map(({ content }) => content)).toEqual([
    "hi",
    "one two",
    "more",
  ]);
  expect(model.requests[0]).not.toHaveProperty("background");
});

test.each([OpenAI, OpenAI7])("outlives its stream, which is resumed live (%#)", async (Client) => {
  const held = heldTurn("one ", "two");
  const { gateway } = await startWithModel([held.turn]);
  const { responses } = sdk(gateway, Client);

  const events = [];
  for await (
    const event of await responses.create({ model: "m", input: "hi", background, stream: true })
  ) {
    events.push(event);
    if (event.type === "response.output_text.delta") break;
  }
  const { id } = events[0].response;
  const rest = await responses.retrieve(id, { stream: true, starting_after: events.length - 1 });
  held.release();
  for await (const event of rest) events.push(event);

  expect(typesOf(events).slice(0, 3))
    .toEqual(["response.created", "response.queued", "response.in_progress"]);
  expect(answerOf(checkStream(events))).toBe("one two");
  const whole = await responses.stream({ response_id: id }).finalResponse();
  expect(whole.output_text).toBe("one two");
});

test("a finished stream replays the same from every number, after a restart too", async () => {
  const mcp = await startMcp({ add: () => "3" });
  const config = { store: sqliteUrl(), mcpServers: { s: { url: mcp.url } } };
  const { gateway } = await startWithModel(
    [{ reasoning: "hm", calls: [{ name: "s__add" }] }, { text: ["a", "b"] }],
    config,
  );
  const { events, response } = await gateway.stream({ background, tools: [mcpTool("s")] });
  await gateway.stop();

  const later = await startGateway(config);
  expect(await resume(later, response.id)).toEqual(events);
  for (let after = 0; after <= events.length + 1; after++) {
    expect(await resume(later, response.id, after)).toEqual(events.slice(after + 1));
  }
});

test("cancelling stops the model, keeps what it said, and can be repeated", async () => {
  const held = heldTurn("one ", "two");
  const { gateway, model } = await startWithModel([held.turn]);
  const { responses } = sdk(gateway);
  const stream = responses.stream({ model: "m", input: "hi", background });
  const [{ response: { id } }] = await Promise.all([
    stream.emitted("response.created"),
    stream.emitted("response.output_text.delta"),
  ]);

  const cancelled = await responses.cancel(id);
  expect([cancelled.status, cancelled.error, answerOf(cancelled)]).toEqual([
    "cancelled",
    null,
    "one ",
  ]);
  expect(await responses.cancel(id)).toEqual(cancelled);
  expect((await stream.finalResponse()).status).toBe("cancelled");
  expect(checkStream(await resume(gateway, id))).toEqual(cancelled);
  await expect.poll(() => model.calls[0].closed).toBe(true);
});

test.each(["cancel", "delete"])("%s reaches a running tool, and no round follows", async (how) => {
  const [started, aborted] = [latch(), latch()];
  const mcp = await startMcp({
    wait: (_, { signal }) => {
      signal.addEventListener("abort", aborted.open);
      started.open();
      return new Promise(() => undefined);
    },
  });
  const { gateway, model } = await startWithModel([{ calls: [{ name: "s__wait" }] }], {
    mcpServers: { s: { url: mcp.url } },
  });
  const { id } = await gateway.create({ background, tools: [mcpTool("s")] });
  await started.opened;
  await sdk(gateway).responses[how](id);
  await aborted.opened;
  expect(model.requests).toHaveLength(1);
  const after = await (await fetch(`${gateway.url}/v1/responses/${id}`)).json();
  expect(after).toMatchObject(
    how === "cancel"
      ? { status: "cancelled" }
      : { error: { code: null, message: `Response with id '${id}' not found.` } },
  );
});

test("a stream whose response is deleted ends with an error, and not as if it were whole", async () => {
  const { gateway } = await startWithModel([heldTurn("one ", "two").turn]);
  const { responses } = sdk(gateway);
  const stream = responses.stream({ model: "m", input: "hi", background });
  const outcome = stream.finalResponse().catch((error) => error);
  const { response: { id } } = await stream.emitted("response.created");
  await responses.delete(id);
  expect(await outcome).toMatchObject({ message: expect.stringContaining(`'${id}' not found`) });
});

test("a gateway that has been closed refuses it", async () => {
  const gateway = await Effect.runPromise(Effect.provide(Gateway, Gateway.layer()));
  const opened = Effect.scoped(gateway.open({ model: "m", input: "hi", background }));
  expect((await Effect.runPromise(Effect.flip(opened))).code).toBe("shutting_down");
});

test("a refusal by the upstream is the response's failure, and a bad request is still a 400", async () => {
  const { gateway } = await startWithModel([refusal(400, "No.", { code: "nope" })]);
  const { id } = await gateway.create({ background });
  expect(await ended(gateway, id)).toMatchObject({ status: "failed", error: { code: "nope" } });
  expect(checkStream(await resume(gateway, id)).status).toBe("failed");
  expect(await gateway.refused({ background, store: false }))
    .toMatchObject({ status: 400, param: "store" });
  expect(await gateway.refused({ background, temperature: 9 }))
    .toMatchObject({ status: 400, param: "temperature" });
});

test("only its own tenant can resume or cancel it, and only if it is in the background", async () => {
  const { gateway } = await startWithModel(() => ({ text: "ok" }), {
    apiKeys: { ann: "a", bob: "b" },
  });
  const as = (key) => ({ authorization: `Bearer ${key}` });
  const answer = async (key, id, suffix, method) => {
    const http = await fetch(`${gateway.url}/v1/responses/${id}${suffix}`, {
      method,
      headers: as(key),
    });
    return [http.status, (await http.text()).replaceAll(id, "ID")];
  };
  const own = (await gateway.stream({ background }, as("a"))).response;
  const plain = await gateway.create({}, as("a"));

  for (const route of [["?stream=true", "GET"], ["/cancel", "POST"]]) {
    const unknown = await answer("b", "resp_0", ...route);
    expect(unknown[0]).toBe(404);
    expect(await answer("b", own.id, ...route)).toEqual(unknown);
    expect((await answer("a", own.id, ...route))[0]).toBe(200);
    expect(await answer("a", plain.id, ...route)).toEqual([
      400,
      expect.stringMatching(/'background'/),
    ]);
  }
  expect(await answer("a", own.id, "?stream=true&starting_after=x", "GET"))
    .toEqual([400, expect.stringMatching(/starting_after/)]);
});

test("it counts as open until it ends, and a shutdown fails it in the store", async () => {
  const store = sqliteUrl();
  const { gateway } = await startWithModel([heldTurn("one ", "two").turn], {
    store,
    limits: { openResponses: 1 },
  });
  const { id } = await gateway.create({ background });
  expect((await gateway.refused({ background })).code).toBe("overloaded");
  await gateway.stop();
  const stopped = checkStream(await resume(await startGateway({ store }), id));
  expect([stopped.status, stopped.error.code]).toEqual(["failed", "shutting_down"]);
});

test("one whose lease has expired is failed, and keeps its output", async () => {
  const mcp = await startMcp({ add: () => "3" });
  const held = heldTurn("one ", "two");
  const { gateway, model } = await startWithModel(
    [{ calls: [{ name: "s__add" }] }, held.turn, { text: "again" }],
    { mcpServers: { s: { url: mcp.url } } },
  );
  const stream = sdk(gateway).responses.stream({
    model: "m",
    input: "hi",
    background,
    tools: [mcpTool("s")],
  });
  stream.on("error", () => undefined);
  const [{ response: { id } }] = await Promise.all([
    stream.emitted("response.created"),
    stream.emitted("response.output_text.delta"),
  ]);
  // Its process is alive, so each jump is a race with the next renewal.
  await expect.poll(async () => {
    travel(21_000);
    return (await sdk(gateway).responses.retrieve(id)).error?.code;
  }).toBe("response_abandoned");

  const failed = checkStream(await resume(gateway, id));
  expect([itemsOf(failed, "mcp_call")[0].output, answerOf(failed)]).toEqual(["3", "one "]);
  await expect.poll(() => model.calls[1].closed).toBe(true);
  expect(await ended(gateway, id)).toEqual(failed);
  await gateway.create({ previous_response_id: id });
  expect([resultsIn(model.requests[2]), mcp.calls.length]).toEqual([["3"], 1]);
});

test("a stream that is cut after any event can be closed into a valid one", async () => {
  const mcp = await startMcp({ add: () => "3", run: () => "4", bad: () => ({ isError: true }) });
  const calls = (...names) => names.map((name) => ({ name, arguments: { code: "1", input: "x" } }));
  const { gateway } = await startWithModel([
    {
      reasoning: ["h", "m"],
      text: ["a", "b"],
      calls: calls("s__add", "code_interpreter", "s__bad"),
    },
    { calls: calls("own", "patch") },
  ], {
    mcpServers: { s: { url: mcp.url } },
    builtinTools: { code_interpreter: { server: "s", tool: "run" } },
  });
  const { events, response } = await gateway.stream({
    background,
    reasoning: { summary: "auto" },
    tools: [mcpTool("s"), { type: "code_interpreter" }, functionTool("own"), {
      type: "custom",
      name: "patch",
    }],
  });
  expect(new Set(typesOf(response.output)).size).toBe(7);

  for (let length = 3; length < events.length; length++) {
    const logged = events.slice(0, length);
    const { output, closing } = closeAbandonedItems(logged);
    const ending = [...closing, ...terminalEvents({ ...response, status: "cancelled", output })];
    const numbered = ending.map((event, i) => ({ ...event, sequence_number: length + i }));
    expect(() => checkStream([...logged, ...numbered]), logged.at(-1).type).not.toThrow();
  }
});
