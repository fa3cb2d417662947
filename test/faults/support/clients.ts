// Each way of sending a request gives `{ response }`, `{ refusal }`, or nothing if the client left.
import { setTimeout as sleep } from "node:timers/promises";
import { EventSourceParserStream } from "eventsource-parser/stream";
import { expect } from "vitest";
import { checkStream } from "../../../src/testing/mod.ts";
import { connect, isLast } from "../../support/socket.ts";

/** Reads events until there are `most`, and then leaves. Says whether it came to the end. */
async function readInto(events, http, most = Infinity) {
  const messages = http.body.pipeThrough(new TextDecoderStream())
    .pipeThrough(new EventSourceParserStream());
  for await (const { data } of messages) {
    if (data === "[DONE]") return true;
    if (data !== '{"type":"keepalive"}' && events.push(JSON.parse(data)) >= most) return false;
  }
  throw new Error(`A stream ended with no [DONE], after ${events.at(-1)?.type}.`);
}

const refusalOf = async (http) => ({
  refusal: { status: http.status, ...(await http.json()).error },
});

/** One user, who has one socket at a time. */
export function makeClient(gateway, { dispatcher, count, sabotage }) {
  const checked = (events) => {
    count("streams checked");
    return { response: checkStream(sabotage.events?.(events) ?? events) };
  };
  const post = (body, signal) => gateway.post(body, { dispatcher, signal });
  /** For a request that is safe to repeat while the store is down. */
  const insist = async (path, method = "GET") => {
    for (;; await sleep(20)) {
      const http = await fetch(`${gateway.url}/v1/responses/${path}`, { method, dispatcher });
      if (http.ok) return http;
      expect((await refusalOf(http)).refusal.code).toBe("store_unavailable");
    }
  };
  let connecting;
  let lanes = 0;

  const blocking = async (body, { leaves, patience }) => {
    const signal = leaves ? AbortSignal.timeout(patience * 10) : undefined;
    try {
      const http = await post(body, signal);
      return http.ok ? { response: await http.json() } : await refusalOf(http);
    } catch (error) {
      if (!signal?.aborted) throw error;
    }
  };

  const stream = async (body, { leaves, patience }) => {
    const [http, events] = [await post({ ...body, stream: true }), []];
    if (!http.ok) return refusalOf(http);
    if (await readInto(events, http, leaves ? patience : Infinity)) return checked(events);
  };

  const background = async (body, { inBackground, patience }) => {
    const [http, events] = [await post({ ...body, stream: true, background: true }), []];
    if (!http.ok) return refusalOf(http);
    if (!await readInto(events, http, inBackground === "follows" ? Infinity : patience)) {
      const { id } = events[0].response;
      count(`client ${inBackground}`);
      if (inBackground === "cancels") await (await insist(`${id}/cancel`, "POST")).json();
      await readInto(events, await insist(`${id}?stream=true&starting_after=${events.length - 1}`));
    }
    return checked(events);
  };

  const socket = async (body, { leaves, patience }) => {
    const link = await (leaves ? connect(gateway) : connecting ??= connect(gateway));
    const stream_id = `${lanes++}`;
    let seen = 0;
    link.send({ ...body, stream_id });
    const events = await link.take(
      stream_id,
      (event) => isLast(event) || leaves && ++seen >= patience,
    );
    if (leaves) link.ws.terminate();
    const last = events.at(-1);
    if (leaves && !isLast(last)) return undefined;
    return events.length === 1
      ? { refusal: { status: last.status, ...last.error } }
      : checked(events);
  };

  return {
    send: (body, task) => ({ blocking, stream, background, socket })[task.via](body, task),
    hangUp: async () => {
      (await connecting)?.ws.close();
      connecting = undefined;
    },
  };
}
