import OpenAI from "openai";
import { expect } from "vitest";
import { openDatabase } from "../store/support.ts";
import { itemsOf, startGateway } from "../support/gateway.ts";
import { latch } from "../support/loopback.ts";
import { isFirstAttempt, startLossyProxy } from "../support/lossy_proxy.ts";
import { calling, DONE, READ_ONLY, startMcp } from "../support/mcp.ts";
import { refusal, resultsIn, startModel } from "../support/model.ts";

export const KEY = { "idempotency-key": "order-1" };
export const RETRY = { "x-stainless-retry-count": "1" };
export const REQUEST = { model: "m", input: "hi" };

/** A model that calls `pay` and then answers. Like a real one, it words each new call in its own way. */
export const paying = (body, position) =>
  resultsIn(body).length > 0 ? DONE : calling(["pay", { note: `try ${position}` }]);

/** The same, but its server refuses the call that should give the first answer. */
export const failingOnce = (script = paying) => {
  let hasFailed = false;
  return (body, position) => {
    const turn = script(body, position);
    if (turn !== DONE || hasFailed) return turn;
    hasFailed = true;
    return refusal(401, "Invalid API key.");
  };
};

export const outputsOf = (response) =>
  itemsOf(response, "mcp_call").map(({ output, error }) => output ?? error.message);

export const UNKNOWN = expect.stringMatching(/outcome is unknown/);

/**
 * Two gateways on one store, with the tools `pay`, `mail` and the read-only `look`. With `held`,
 * `pay` waits for `finishPaying`.
 */
export async function startReplicas(store, script, { held, server, options, ...config } = {}) {
  const [started, finished] = [latch(), latch()];
  if (!held) finished.open();
  const runs = (name) => mcp.calls.filter((call) => call.name === name).length;
  const mcp = await startMcp({
    pay: ({ size = 0 }) => {
      started.open();
      return finished.opened.then(() => `${".".repeat(size)}payment ${runs("pay")}`);
    },
    mail: () => `mail ${runs("mail")}`,
    look: { run: ({ size = 0 }) => `sight ${runs("look")}${".".repeat(size)}`, ...READ_ONLY },
  });
  const model = await startModel(script);
  const start = () =>
    startGateway({
      store,
      upstreams: { local: { url: model.url } },
      mcpServers: { s: { url: mcp.url, attach: true, ...server } },
      ...config,
    }, options);
  const [a, b] = [await start(), await start()];
  const { query } = await openDatabase(store);
  const kept = async () =>
    (await Promise.all(
      ["requests", "request_entries", "request_events", "chunks"].map((table) =>
        query(`SELECT * FROM sluice_${table}`)
      ),
    )).flat();
  return {
    a,
    b,
    start,
    mcp,
    model,
    runs,
    /** All the rows that the store keeps for retries. */
    kept,
    /** Resolves once a repeat is waiting for the first attempt. */
    untilWatched: () =>
      expect.poll(() => query("SELECT 1 FROM sluice_requests WHERE watched_until > 0"))
        .toHaveLength(1),
    isPaying: started.opened,
    finishPaying: finished.open,
  };
}

/** The `openai` SDK with its default retries, whose first attempt meets a fault of the proxy. */
export async function sdkWithFault(gateway, fault, options) {
  const proxy = await startLossyProxy(gateway, (request) => isFirstAttempt(request) ? fault : null);
  return new OpenAI({ baseURL: `${proxy.url}/v1`, apiKey: "k", ...options }).responses;
}

/** Sends a request, and leaves once `when` resolves. */
export async function sendAndLeave(gateway, body, when, headers) {
  const connection = new AbortController();
  const sent = gateway.post(body, { headers, signal: connection.signal }).then((http) =>
    http.text()
  );
  await when;
  connection.abort();
  await expect(sent).rejects.toThrow(/abort/);
}
