import { setTimeout as sleep } from "node:timers/promises";
import { EventSourceParserStream } from "eventsource-parser/stream";
import { expect } from "vitest";
import { checkStream } from "../../../src/testing/mod.ts";
import { itemsOf, mcpTool } from "../../support/gateway.ts";
import { connect, isLast } from "../../support/socket.ts";

const MAX_CHAIN_LENGTH = 4;

/** The statuses that the `openai` SDK retries. */
const isRetried = ({ status }) => [408, 409, 429].includes(status) || status >= 500;

/** A user who runs tasks, continues the previous one if the plan says so, and approves every call. */
export function makeUser(gateway, options) {
  const { count } = options;
  const client = makeClient(gateway, options);
  let last;

  const send = async (body, task, retries = 1) => {
    const { response, refusal } = await client.send(body, task) ?? {};
    count("responses");
    count(`${task.via} ${response?.status ?? (refusal ? "refused" : "left")}`);
    const error = refusal ?? response?.error;
    if (error) count(`error ${error.code}`);
    if (refusal?.status === 400) expect(refusal.code).toMatch(/^previous_response_/);
    const mayRetry = retries > 0 && task.via !== "sdk";
    if (refusal && isRetried(refusal) && mayRetry) return send(body, task, retries - 1);
    return response?.status === "completed" ? response : undefined;
  };

  /** The request fields that continue an earlier exchange with `input`, by id or by replay. */
  const continuation = (before, input, task) => {
    if (before === undefined) return { input };
    const onSocket = [before.task, task].every(({ via, leaves }) => via === "socket" && !leaves);
    const how = before.task.store ? "the store" : onSocket ? "the socket" : "its items";
    count(`continued by ${how}`);
    return how === "its items"
      ? { input: [...before.items, ...input] }
      : { input, previous_response_id: before.id };
  };

  const exchange = async (before, input, task) => {
    const tools = [
      mcpTool(task.server, { require_approval: task.needsApproval ? "always" : "never" }),
    ];
    const body = {
      model: task.api,
      store: task.store,
      tools,
      ...continuation(before, input, task),
    };
    const response = await send(body, task);
    const items = [...before?.items ?? [], ...input, ...response?.output ?? []];
    return response && { ...response, task, items, length: (before?.length ?? 0) + 1 };
  };

  const runTask = async (task) => {
    const before = task.continues && last?.length < MAX_CHAIN_LENGTH ? last : undefined;
    const first = last = await exchange(
      before,
      [{ role: "user", content: `Task ${task.n}.` }],
      task,
    );
    const answers = itemsOf(first ?? { output: [] }, "mcp_approval_request").map(({ id }) => (
      { type: "mcp_approval_response", approval_request_id: id, approve: true }
    ));
    if (answers.length === 0) return;
    count("approved twice");
    [last] = await Promise.all([1, 2].map(() => exchange(first, answers, task)));
  };
  return { runTask, disconnect: client.disconnect };
}

/** Reads until there are `max` events and then disconnects. Returns whether the stream ended. */
async function readInto(events, http, max = Infinity) {
  const messages = http.body.pipeThrough(new TextDecoderStream())
    .pipeThrough(new EventSourceParserStream());
  for await (const { data } of messages) {
    if (data === "[DONE]") return true;
    if (data !== '{"type":"keepalive"}' && events.push(JSON.parse(data)) >= max) return false;
  }
  throw new Error(`A stream ended with no [DONE], after ${events.at(-1)?.type}.`);
}

const refusalOf = async (http) => ({
  refusal: { status: http.status, ...(await http.json()).error },
});

/**
 * A client with one WebSocket at a time. `send` resolves to `{ response }`, `{ refusal }`, or
 * nothing if the client disconnected.
 */
function makeClient(gateway, { dispatcher, sdk, count, bugs }) {
  const checked = (events) => {
    count("streams checked");
    return { response: checkStream(bugs.events?.(events) ?? events) };
  };
  const post = (body, signal) => gateway.post(body, { dispatcher, signal });
  /** Repeats an idempotent request for as long as the store is down. */
  const fetchWithRetry = async (path, method = "GET") => {
    for (;; await sleep(20)) {
      const http = await fetch(`${gateway.url}/v1/responses/${path}`, { method, dispatcher });
      if (http.ok) return http;
      expect((await refusalOf(http)).refusal.code).toBe("store_unavailable");
    }
  };
  let connecting;
  let nextStreamId = 0;

  const blocking = async (body, { leaves, eventsToRead }) => {
    const signal = leaves ? AbortSignal.timeout(eventsToRead * 10) : undefined;
    try {
      const http = await post(body, signal);
      return http.ok ? { response: await http.json() } : await refusalOf(http);
    } catch (error) {
      if (!signal?.aborted) throw error;
    }
  };

  const stream = async (body, { leaves, eventsToRead }) => {
    const [http, events] = [await post({ ...body, stream: true }), []];
    if (!http.ok) return refusalOf(http);
    if (await readInto(events, http, leaves ? eventsToRead : Infinity)) return checked(events);
  };

  const background = async (body, { inBackground, eventsToRead }) => {
    const [http, events] = [await post({ ...body, stream: true, background: true }), []];
    if (!http.ok) return refusalOf(http);
    if (!await readInto(events, http, inBackground === "follows" ? Infinity : eventsToRead)) {
      const { id } = events[0].response;
      count(`client ${inBackground}`);
      if (inBackground === "cancels") await (await fetchWithRetry(`${id}/cancel`, "POST")).json();
      await readInto(
        events,
        await fetchWithRetry(`${id}?stream=true&starting_after=${events.length - 1}`),
      );
    }
    return checked(events);
  };

  const socket = async (body, { leaves, eventsToRead }) => {
    const connection = await (leaves ? connect(gateway) : connecting ??= connect(gateway));
    const stream_id = `${nextStreamId++}`;
    let seen = 0;
    connection.send({ ...body, stream_id });
    const events = await connection.take(
      stream_id,
      (event) => isLast(event) || leaves && ++seen >= eventsToRead,
    );
    if (leaves) connection.ws.terminate();
    const last = events.at(-1);
    if (leaves && !isLast(last)) return undefined;
    return events.length === 1
      ? { refusal: { status: last.status, ...last.error } }
      : checked(events);
  };

  /** Only the SDK's own retries send the request again. */
  const withSdk = async (body, task) => {
    const { http, ...failure } = await sdk.create(body, task);
    if (http === undefined) return failure;
    if (task.sdk.asks === "blocking") return { response: await http.json() };
    const events = [];
    if (task.sdk.asks === "stream") await readInto(events, http);
    else await readInto(events, await fetchWithRetry(`${(await http.json()).id}?stream=true`));
    // A repeat that has joined a response is told if that response breaks off.
    const last = events.at(-1);
    return last.type === "error" ? { refusal: last.error } : checked(events);
  };

  const senders = { blocking, stream, background, socket, sdk: withSdk };
  return {
    send: (body, task) => senders[task.via](body, task),
    disconnect: async () => {
      (await connecting)?.ws.close();
      connecting = undefined;
    },
  };
}
