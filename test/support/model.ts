import { pipeline, Readable } from "node:stream";
import { encodeAnswer } from "../../src/testing/scripted_upstream.ts";
import { latch, serveOnLoopback } from "./loopback.ts";

export { APIS } from "../../src/domain/protocols/mod.ts";

/**
 * A scripted model behind real HTTP. `script` is a list of turns, or a function of
 * `(body, position)`. A turn is a `ScriptedTurn`, optionally with `headers`, or a function that
 * writes the `response` itself.
 */
export async function startModel(script, { models = [{ id: "m" }] } = {}) {
  const requests = [];
  const calls = [];
  const gets = [];
  const { url, ...rest } = await serveOnLoopback((request, response, body) => {
    if (request.method === "GET") {
      gets.push(request.url);
      return response.end(JSON.stringify({ data: models }));
    }
    const position = requests.push(body) - 1;
    const call = { path: request.url, headers: request.headers, closed: false };
    calls.push(call);
    response.on("close", () => call.closed = true);

    const turn = (Array.isArray(script) ? script[position] : script(body, position)) ??
      refusal(400, "The script has no more turns.");
    if (typeof turn === "function") return turn(response, body);
    if ("status" in turn) return response.writeHead(turn.status, turn.headers).end(turn.body);
    const api = request.url.endsWith("/responses") ? "responses" : "chat";
    response.writeHead(200, { "content-type": "text/event-stream" }).end(encodeAnswer(api, turn));
  });
  return { ...rest, url: `${url}/v1`, requests, calls, gets };
}

export const refusal = (status, message, fields = {}) => ({
  status,
  body: JSON.stringify({ error: { message, ...fields } }),
});

/** Events as SSE. A string, such as `"[DONE]"`, is sent as it is. */
export const sse = (...events) =>
  events.map((event) => `data: ${typeof event === "string" ? event : JSON.stringify(event)}\n\n`)
    .join("");

/** A turn made of exactly these events. */
export const raw = (...events) => ({ status: 200, body: sse(...events) });

/** A turn that streams `first`, waits for `release`, and then ends with `second`. */
export function heldTurn(first, second) {
  const { open, opened } = latch();
  const turn = async (response) => {
    response.writeHead(200).write(sse(chunk({ content: first })));
    await opened;
    response.end(sse(chunk({ content: second }, "stop"), "[DONE]"));
  };
  return { turn, release: open };
}

/** A turn that sends `eventAt(0)`, `eventAt(1)` and so on, until the gateway hangs up. */
export const endless = (eventAt, frame = sse) => (response) => {
  function* batches() {
    for (let n = 0;; n += 100) {
      yield Array.from({ length: 100 }, (_, i) => frame(eventAt(n + i))).join("");
    }
  }
  pipeline(Readable.from(batches()), response.writeHead(200), () => undefined);
};

/** One Chat chunk. */
export const chunk = (delta, finish_reason = null) => ({
  choices: [{ index: 0, delta, finish_reason }],
});

/** One Chat chunk with a piece of a tool call. */
export const callChunk = ({ name, args, ...identity }) =>
  chunk({ tool_calls: [{ ...identity, function: { name, arguments: args } }] });

/** The text of each tool result in an upstream request of either protocol. */
export const resultsIn = (body) =>
  body.messages?.filter(({ role }) => role === "tool").map(({ content }) => content) ??
    body.input.filter(({ type }) => type === "function_call_output").map(({ output }) =>
      typeof output === "string" ? output : output.flatMap(({ text }) => text ?? []).join("\n")
    );

/** The URL of each image in an upstream request of either protocol. */
export const imagesIn = (body) =>
  (body.messages ?? body.input).flatMap(({ content, output }) => content ?? output ?? [])
    .flatMap(({ image_url }) => image_url?.url ?? image_url ?? []);

/** The names of the functions in an upstream request of either protocol. */
export const toolNamesIn = (body) => (body.tools ?? []).map((tool) => (tool.function ?? tool).name);
