// The scripted model and the MCP server that every gateway is put in front of.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type RequestListener, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { toolServer } from "./tools.js";

/** What the model is to do. It travels as the model's name, which every gateway passes on. */
export interface Script {
  readonly deltas: number;
  /** Milliseconds between deltas. Without it, all come in one write. */
  readonly every?: number;
  /** Calls the MCP tool with these arguments first. */
  readonly call?: object;
}

export async function listen(handler: RequestListener): Promise<{ port: number; close(): void }> {
  const server = createServer({ keepAliveTimeout: 600_000 }, handler);
  await once(server.listen(0, "127.0.0.1"), "listening");
  const close = () => {
    server.close().closeAllConnections();
  };
  return { port: (server.address() as AddressInfo).port, close };
}

const WORD = " token";
const ID = "msg_0123456789abcdef0123456789abcdef0123456789abcdef";

const frame = (type: string, fields: object) =>
  `event: response.${type}\ndata: ${
    JSON.stringify({ type: `response.${type}`, sequence_number: 0, ...fields })
  }\n\n`;

const lifecycle = (phase: string, status: string, output: ReadonlyArray<object> = []) =>
  frame(phase, {
    response: {
      id: "resp_1",
      object: "response",
      created_at: 1,
      model: "m",
      status,
      output,
      usage: status === "completed"
        ? { input_tokens: 9, output_tokens: 9, total_tokens: 18 }
        : null,
    },
  });

const FIRST_EVENTS = lifecycle("created", "in_progress") + lifecycle("in_progress", "in_progress");
const PART_POSITION = { item_id: ID, output_index: 0, content_index: 0 };
const DELTA = frame("output_text.delta", { ...PART_POSITION, delta: WORD, logprobs: [] });

function sendText({ deltas, every }: Script, response: ServerResponse): void {
  const part = (text: string) => ({ type: "output_text", text, annotations: [], logprobs: [] });
  const message = { id: ID, type: "message", role: "assistant" };
  const whole = WORD.repeat(deltas);
  const item = { ...message, status: "completed", content: [part(whole)] };
  const added = { ...message, status: "in_progress", content: [] };
  const head = FIRST_EVENTS + frame("output_item.added", { output_index: 0, item: added }) +
    frame("content_part.added", { ...PART_POSITION, part: part("") });
  const tail = frame("output_text.done", { ...PART_POSITION, text: whole, logprobs: [] }) +
    frame("content_part.done", { ...PART_POSITION, part: part(whole) }) +
    frame("output_item.done", { output_index: 0, item }) +
    lifecycle("completed", "completed", [item]);
  if (every === undefined) return void response.end(head + DELTA.repeat(deltas) + tail);
  response.write(head);
  let left = deltas;
  const timer = setInterval(() => {
    if (left-- > 0) response.write(DELTA);
    else if (!response.writableEnded) response.end(tail);
  }, every);
  response.on("close", () => clearInterval(timer));
}

function call(args: object, response: ServerResponse): void {
  const item = {
    id: "fc_1",
    type: "function_call",
    status: "completed",
    call_id: `call_${randomUUID()}`,
    name: "tools__get",
    arguments: JSON.stringify(args),
  };
  response.end(
    FIRST_EVENTS +
      frame("output_item.added", { output_index: 0, item: { ...item, arguments: "" } }) +
      frame("output_item.done", { output_index: 0, item }) +
      lifecycle("completed", "completed", [item]),
  );
}

export const model: RequestListener = (request, response) => {
  if (request.method === "GET") return void response.end('{"data":[]}');
  void text(request).then((json) => {
    const body = JSON.parse(json) as { model: string; input: string | Array<{ type?: string }> };
    const script = JSON.parse(body.model) as Script;
    const hasResult = Array.isArray(body.input) &&
      body.input.at(-1)?.type === "function_call_output";
    response.writeHead(200, { "content-type": "text/event-stream" });
    if (script.call && !hasResult) call(script.call, response);
    else sendText(script, response);
  });
};

/** An MCP server over HTTP. It counts its handshakes and tool listings in `counts`. */
export function mcpOverHttp(counts: { setUps: number }): RequestListener {
  const sessions = new Map<unknown, StreamableHTTPServerTransport>();
  const open = async () => {
    counts.setUps++;
    const transport: StreamableHTTPServerTransport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => void sessions.set(id, transport),
    });
    await toolServer(() => counts.setUps++).connect(transport);
    return transport;
  };
  return (request, response) =>
    void Promise.resolve(sessions.get(request.headers["mcp-session-id"]) ?? open())
      .then((transport) => transport.handleRequest(request, response));
}
