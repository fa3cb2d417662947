// Two processes on one PostgreSQL, with each step of a task sent to a different one.
import OpenAI from "openai";
import { expect, test } from "vitest";
import { checkStream } from "../../src/testing/mod.ts";
import { answerOf, ended, itemsOf, mcpTool, resume } from "../support/gateway.ts";
import { noise } from "../support/images.ts";
import { latch } from "../support/loopback.ts";
import { imageBlock, startMcp } from "../support/mcp.ts";
import { heldTurn, imagesIn, resultsIn, startModel } from "../support/model.ts";
import { folderWith, listening, sluice } from "../support/process.ts";
import { usePostgres } from "./support/postgres.ts";

const postgres = usePostgres();
const background = true;

/** Both start at once on an empty database, so they also migrate it together. */
async function startReplicas(script, tools = {}) {
  const [model, mcp] = [await startModel(script), await startMcp(tools)];
  const cwd = folderWith({
    port: 0,
    store: await postgres.newDatabase(),
    upstreams: { local: { url: model.url } },
    mcpServers: { s: { url: mcp.url } },
  });
  const runs = [sluice(["serve"], { cwd }), sluice(["serve"], { cwd })];
  const [a, b] = (await Promise.all(runs.map(listening))).map((replica) =>
    Object.assign(replica, {
      responses: new OpenAI({ baseURL: `${replica.url}/v1`, apiKey: "k", maxRetries: 0 }).responses,
    })
  );
  return { a, b, model, mcp };
}

/** Starts a background response, and leaves its stream at the first event of a type. */
async function readUntil({ responses }, type, fields = {}) {
  const events = [];
  const request = { model: "m", input: "hi", background, stream: true, ...fields };
  for await (const event of await responses.create(request)) {
    events.push(event);
    if (event.type === type) break;
  }
  return { id: events[0].response.id, events };
}

const DELTA = "response.output_text.delta";

test("a stream begun on one is resumed live on the other", async () => {
  const held = heldTurn("one ", "two");
  const { a, b } = await startReplicas([held.turn]);
  const { id, events } = await readUntil(a, DELTA);
  const rest = await b.responses.retrieve(id, { stream: true, starting_after: events.length - 1 });
  held.release();
  for await (const event of rest) events.push(event);
  expect(answerOf(checkStream(events))).toBe("one two");
  expect(await resume(a, id)).toEqual(events);
});

test("one cancels what the other is running", async () => {
  const { a, b, model } = await startReplicas([heldTurn("one ", "two").turn]);
  const { id } = await readUntil(a, DELTA);
  const cancelled = await b.responses.cancel(id);
  expect([cancelled.status, answerOf(cancelled)]).toEqual(["cancelled", "one "]);
  await expect.poll(() => model.calls[0].closed).toBe(true);
});

test("each approves, continues, opens the seals and serves the media of the other", async () => {
  const picture = await noise(64, 64).png().toBuffer();
  const { a, b, model, mcp } = await startReplicas(
    (body) => resultsIn(body).length > 0 ? { text: "done" } : { calls: [{ name: "s__shoot" }] },
    { shoot: () => ({ content: [{ type: "text", text: "a shot" }, imageBlock(picture)] }) },
  );
  const tools = [mcpTool("s", { require_approval: "always" })];
  const asked = await a.create({ tools });
  const approval_request_id = itemsOf(asked, "mcp_approval_request")[0].id;
  const answer = {
    tools,
    previous_response_id: asked.id,
    input: [{ type: "mcp_approval_response", approval_request_id, approve: true }],
  };
  const [onA, onB] = await Promise.all([a.create(answer), b.create(answer)]);
  expect(mcp.calls).toHaveLength(1);

  for (const [response, other] of [[onA, b], [onB, a]]) {
    const [path] = /\/v1\/media\/\w+/.exec(itemsOf(response, "mcp_call")[0].output);
    expect(Buffer.from(await (await fetch(other.url + path)).arrayBuffer())).toEqual(picture);
    await other.create({ tools, previous_response_id: response.id });
    expect(imagesIn(model.requests.at(-1))).toEqual([
      `data:image/png;base64,${picture.toString("base64")}`,
    ]);
  }

  const unstored = await a.create({ tools: [mcpTool("s")], store: false });
  await b.create({
    store: false,
    input: [{ role: "user", content: "hi" }, ...itemsOf(unstored, "reasoning")],
  });
  expect(resultsIn(model.requests.at(-1))).toEqual([expect.stringContaining("a shot")]);
});

test("what a killed process was running fails on the other, and no tool runs again", async () => {
  const { a, b, model, mcp } = await startReplicas(
    ({ messages }) =>
      messages[0].content === "talk"
        ? heldTurn("one ", "two").turn
        : { calls: [{ name: "s__pay" }] },
    { pay: () => latch().opened },
  );
  const tools = [mcpTool("s", { require_approval: "always" })];
  const asked = await a.create({ tools });
  const approval_request_id = itemsOf(asked, "mcp_approval_request")[0].id;
  const input = [{ type: "mcp_approval_response", approval_request_id, approve: true }];
  const answer = { tools, input, previous_response_id: asked.id };
  const paying = await readUntil(a, "response.mcp_call_arguments.done", answer);
  const talking = await readUntil(a, DELTA, { input: "talk" });
  const inForeground = await a.responses.create({ model: "m", input: "talk", stream: true });
  const { value: created } = await inForeground[Symbol.asyncIterator]().next();
  await expect.poll(() => mcp.calls.length).toBe(1);
  const following = resume(b, talking.id, talking.events.length - 1);
  const asking = model.requests.length;

  a.child.kill("SIGKILL");
  const failed = checkStream([...talking.events, ...await following]);
  expect([failed.error.code, answerOf(failed)]).toEqual(["response_abandoned", "one "]);
  for (const id of [paying.id, created.response.id]) {
    expect((await ended(b, id)).error.code).toBe("response_abandoned");
  }
  expect(itemsOf(checkStream(await resume(b, paying.id)), "mcp_call")[0].status).toBe("incomplete");
  expect(model.requests).toHaveLength(asking);

  const again = await b.create(answer);
  expect(itemsOf(again, "mcp_call")[0].error.message).toMatch(/outcome is unknown/);
  expect(mcp.calls).toHaveLength(1);
}, 120_000);

test("a conversation keeps the calls of a turn whose process was killed", async () => {
  const { a, b, model, mcp } = await startReplicas(
    [{ calls: [{ name: "s__pay" }] }, { calls: [{ name: "s__ship" }] }, { text: "done" }],
    { pay: () => "paid", ship: () => latch().opened },
  );
  const { id } = await (await fetch(`${a.url}/v1/conversations`, { method: "POST" })).json();
  const turn = { conversation: id, tools: [mcpTool("s")] };
  const lost = a.post({ ...turn, input: "order" }).catch(() => undefined);
  await expect.poll(() => mcp.calls).toHaveLength(2);
  a.child.kill("SIGKILL");
  await lost;

  await b.create({ ...turn, input: "is it done?" });
  expect(model.requests[2].messages[0].content).toBe("order");
  expect(resultsIn(model.requests[2])).toEqual(["paid", expect.stringContaining("may have run")]);
}, 120_000);

test.each(["fast", "immediate"])("both outlive a database that is stopped (%s)", async (mode) => {
  const held = heldTurn("one ", "two");
  const { a, b } = await startReplicas((_, position) =>
    position === 0 ? held.turn : { text: "ok" }
  );
  const { id, events } = await readUntil(a, DELTA);
  const following = resume(b, id, events.length - 1);

  await postgres.stop(mode);
  for (const { url } of [a, b]) expect((await fetch(`${url}/readyz`)).status).toBe(503);
  expect(answerOf(await b.create({ store: false }))).toBe("ok");
  held.release();
  await postgres.start();

  expect(answerOf(checkStream([...events, ...await following]))).toBe("one two");
  for (const replica of [a, b]) {
    expect((await replica.create({ previous_response_id: id })).status).toBe("completed");
    await expect.poll(async () => (await fetch(`${replica.url}/readyz`)).status).toBe(200);
  }
});
