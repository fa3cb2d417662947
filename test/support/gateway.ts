// Starts a gateway in this process, and talks to a gateway over HTTP.
import { Effect, Exit, Layer, Logger, Scope } from "effect";
import { expect, onTestFinished } from "vitest";
import { serveHttp } from "../../src/http/server.ts";
import { Gateway } from "../../src/mod.ts";
import { checkStream } from "../../src/testing/mod.ts";
import { startModel } from "./model.ts";

/** The events of an SSE body, which must end with `[DONE]`. */
export function eventsOf(body) {
  const frames = body.split("\n\n").filter((frame) => frame !== "" && frame !== ":");
  expect(frames.pop()).toBe("data: [DONE]");
  return frames.map((frame) => {
    const [, name, data] = /^event: (.*)\ndata: (.*)$/s.exec(frame);
    const event = JSON.parse(data);
    expect(event.type).toBe(name);
    return event;
  });
}

/** A client for the gateway at `url`. It checks every stream that it reads with `checkStream`. */
export function clientOf(url) {
  const post = (body, init = {}) =>
    fetch(`${url}/v1/responses`, {
      method: "POST",
      body: typeof body === "string" ? body : JSON.stringify({ model: "m", input: "hi", ...body }),
      ...init,
    });
  const read = async (http) => {
    const body = await http.text();
    expect(http.status, body).toBe(200);
    const events = eventsOf(body);
    return { events, response: checkStream(events), headers: http.headers, body };
  };
  return {
    url,
    post,
    read,
    stream: async (body = {}, headers = {}) =>
      read(await post({ ...body, stream: true }, { headers })),
    create: async (body = {}, headers = {}) => {
      const http = await post(body, { headers });
      const response = await http.json();
      expect(http.status, JSON.stringify(response)).toBe(200);
      return response;
    },
    /** Sends a request that must get an HTTP error, and returns the error. */
    refused: async (body = {}, headers = {}) => openAiError(await post(body, { headers })),
  };
}

/** Serves a gateway on loopback until the test ends. `around` is a Layer to provide to it. */
export async function startGateway(config, { around = Layer.empty, ...options } = {}) {
  const logs = [];
  const logger = Logger.replace(
    Logger.defaultLogger,
    Logger.map(Logger.stringLogger, (line) => logs.push(line)),
  );
  const scope = Effect.runSync(Scope.make());
  const stop = () => Effect.runPromise(Scope.close(scope, Exit.void));
  onTestFinished(stop);
  const url = await Layer.build(Gateway.layer({ ...config, port: 0 }, options)).pipe(
    Effect.flatMap((services) => Effect.provide(serveHttp, services)),
    Scope.extend(scope),
    Effect.provide(Layer.merge(logger, around)),
    Effect.runPromise,
  );
  return { ...clientOf(url), logs, stop };
}

/** A gateway in front of one scripted model. `upstream` adds to that upstream's config. */
export async function startWithModel(script, { api, upstream, models, options, ...config } = {}) {
  const model = await startModel(script, { models });
  const upstreams = { local: { url: model.url, api, ...upstream } };
  return { model, gateway: await startGateway({ upstreams, ...config }, options) };
}

export const typesOf = (list) => list.map(({ type }) => type);

export const itemsOf = (response, type) => response.output.filter((item) => item.type === type);

export const answerOf = (response) =>
  itemsOf(response, "message").flatMap(({ content }) => content).map(({ text }) => text).join("");

/** The request's tool for a configured server, with approval off. */
export const mcpTool = (label, fields = {}) => ({
  type: "mcp",
  server_label: label,
  require_approval: "never",
  ...fields,
});

export const functionTool = (name, parameters = { type: "object", properties: {} }) => ({
  type: "function",
  name,
  parameters,
});

/** Streams a background response to its end, and returns its events. */
export async function resume({ url }, id, after) {
  const from = after === undefined ? "" : `&starting_after=${after}`;
  return eventsOf(await (await fetch(`${url}/v1/responses/${id}?stream=true${from}`)).text());
}

/** Polls a stored response until it has ended. */
export async function ended({ url }, id) {
  let response;
  await expect.poll(async () => {
    response = await (await fetch(`${url}/v1/responses/${id}`)).json();
    return response.status;
  }).toMatch(/^(completed|incomplete|failed|cancelled)$/);
  return response;
}

/** The samples on a gateway's /metrics, keyed by name and labels as printed there. */
export async function scrape({ url }, headers = {}) {
  const text = await (await fetch(`${url}/metrics`, { headers })).text();
  const samples = [...text.matchAll(/^(sluice_.*) (\S+)$/gm)];
  return Object.fromEntries(samples.map(([, series, value]) => [series, Number(value)]));
}

export const inFlightOf = async (gateway) => (await scrape(gateway)).sluice_in_flight_bytes;

/** The config's `apiKeys` for two tenants. */
export const apiKeys = { ann: "key-of-ann", bob: "key-of-bob" };

/** The headers of each tenant's requests. */
export const ANN = { authorization: `Bearer ${apiKeys.ann}` };
export const BOB = { authorization: `Bearer ${apiKeys.bob}` };

/** The error of an answer that must be an HTTP error in OpenAI's form. */
export async function openAiError(http) {
  const text = await http.text();
  expect(http.status, text).toBeGreaterThanOrEqual(400);
  const { error } = JSON.parse(text);
  expect(Object.keys(error).sort()).toEqual(["code", "message", "param", "type"]);
  return { status: http.status, headers: http.headers, ...error };
}
