import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import OpenAI from "openai";
import { isFirstAttempt, startLossyProxy } from "../../support/lossy_proxy.ts";

/** Shorter than a tool that hangs and a model that stalls, so those time the SDK out as well. */
const TIMEOUT_MILLIS = 1000;

/** The `openai` SDK with its default retries, behind a proxy that loses each first answer. */
export async function startSdk(gateway, { dispatcher, count }) {
  const proxy = await startLossyProxy(gateway, (request) => {
    if (!isFirstAttempt(request)) return undefined;
    const { how, millis } = JSON.parse(request.headers["x-fault"]);
    count(`sdk ${how} with ${request.headers["idempotency-key"] ? "a key" : "no key"}`);
    return { how, when: millis && sleep(millis) };
  });
  const { responses } = new OpenAI({
    baseURL: `${proxy.url}/v1`,
    apiKey: "k",
    timeout: TIMEOUT_MILLIS,
    fetchOptions: { dispatcher },
    fetch: (url, init) => {
      init.signal.addEventListener("abort", () => count("sdk timed out"));
      return fetch(url, init);
    },
  });

  /** Resolves to `{ http }`, `{ refusal }`, or `{}` if no attempt got an answer. */
  const create = async (body, { sdk: { asks, how, hasKey }, eventsToRead }) => {
    // Half of the connections are lost at some time during the response, and half at its answer.
    const millis = eventsToRead % 2 === 0 ? eventsToRead * 15 : undefined;
    const headers = {
      "x-fault": JSON.stringify({ how, millis }),
      "idempotency-key": hasKey ? randomUUID() : undefined,
    };
    const request = { ...body, stream: asks === "stream", background: asks === "background" };
    try {
      const http = await responses.create(request, { headers }).asResponse();
      count(`sdk answered on a retry (${asks})`);
      return { http };
    } catch (error) {
      if (error instanceof OpenAI.APIConnectionError) return {};
      if (!(error instanceof OpenAI.APIError)) throw error;
      return { refusal: { status: error.status, ...error.error } };
    }
  };
  return { create, stop: proxy.stop };
}
