// The scripted model that every gateway is put in front of, on the Responses and Chat APIs.
import { randomUUID } from "node:crypto";
import type { RequestListener, ServerResponse } from "node:http";
import { text } from "node:stream/consumers";

/** What the model is to do. It travels as the model's name, which every gateway passes on. */
export interface Script {
  readonly deltas: number;
  /** Milliseconds between deltas. Without it, all come in one write. */
  readonly every?: number;
  /** Each paced delta is the time at which it was written, by `performance.now`. */
  readonly timed?: boolean;
  /** Calls the MCP tool with these arguments first. */
  readonly call?: object;
  /** Answers with nothing but a call to this function of the client's. */
  readonly clientCall?: string;
}

/** The arguments of every `clientCall`. */
export const CLIENT_ARGUMENTS = { path: "src/services/store/sql/responses.ts", offset: 120 };

const WORD = " token";
const ID = "msg_0123456789abcdef0123456789abcdef0123456789abcdef";

/** How one API writes the parts of an answer. */
interface Format {
  readonly head: string;
  readonly delta: (text: string) => string;
  readonly tail: (whole: string, promptTokens: number) => string;
  readonly call: (name: string, args: object, promptTokens: number) => string;
}

const frame = (type: string, fields: object) =>
  `event: response.${type}\ndata: ${
    JSON.stringify({ type: `response.${type}`, sequence_number: 0, ...fields })
  }\n\n`;

const lifecycle = (phase: string, status: string, fields?: object) =>
  frame(phase, {
    response: {
      id: "resp_1",
      object: "response",
      created_at: 1,
      model: "m",
      status,
      output: [],
      usage: null,
      ...fields,
    },
  });

const completed = (item: object, input_tokens: number) =>
  frame("output_item.done", { output_index: 0, item }) + lifecycle("completed", "completed", {
    output: [item],
    usage: { input_tokens, output_tokens: 9, total_tokens: input_tokens + 9 },
  });

const FIRST_EVENTS = lifecycle("created", "in_progress") + lifecycle("in_progress", "in_progress");
const PART_POSITION = { item_id: ID, output_index: 0, content_index: 0 };
const MESSAGE = { id: ID, type: "message", role: "assistant" };
const part = (text: string) => ({ type: "output_text", text, annotations: [], logprobs: [] });
const newCallId = () => `call_${randomUUID().replaceAll("-", "")}`;

const RESPONSES: Format = {
  head: FIRST_EVENTS +
    frame("output_item.added", {
      output_index: 0,
      item: { ...MESSAGE, status: "in_progress", content: [] },
    }) + frame("content_part.added", { ...PART_POSITION, part: part("") }),
  delta: (delta) => frame("output_text.delta", { ...PART_POSITION, delta, logprobs: [] }),
  tail: (whole, promptTokens) =>
    frame("output_text.done", { ...PART_POSITION, text: whole, logprobs: [] }) +
    frame("content_part.done", { ...PART_POSITION, part: part(whole) }) +
    completed({ ...MESSAGE, status: "completed", content: [part(whole)] }, promptTokens),
  call: (name, args, promptTokens) => {
    const item = { id: "fc_1", type: "function_call", call_id: newCallId(), name };
    return FIRST_EVENTS +
      frame("output_item.added", {
        output_index: 0,
        item: { ...item, status: "in_progress", arguments: "" },
      }) +
      completed({ ...item, status: "completed", arguments: JSON.stringify(args) }, promptTokens);
  },
};

const chunk = (fields: object) =>
  `data: ${
    JSON.stringify({
      id: "chatcmpl-0123456789abcdef0123456789abcdef",
      object: "chat.completion.chunk",
      created: 1,
      model: "m",
      ...fields,
    })
  }\n\n`;

const choice = (delta: object, finish_reason: string | null = null) =>
  chunk({ choices: [{ index: 0, delta, logprobs: null, finish_reason }] });

const finished = (reason: string, prompt_tokens: number) =>
  choice({}, reason) + chunk({
    choices: [],
    usage: { prompt_tokens, completion_tokens: 9, total_tokens: prompt_tokens + 9 },
  }) + "data: [DONE]\n\n";

const CHAT: Format = {
  head: choice({ role: "assistant", content: "" }),
  delta: (content) => choice({ content }),
  tail: (_whole, promptTokens) => finished("stop", promptTokens),
  call: (name, args, promptTokens) =>
    CHAT.head + choice({
      tool_calls: [{
        index: 0,
        id: newCallId(),
        type: "function",
        function: { name, arguments: JSON.stringify(args) },
      }],
    }) + finished("tool_calls", promptTokens),
};

function sendText(
  { deltas, every, timed }: Script,
  format: Format,
  promptTokens: number,
  response: ServerResponse,
): void {
  const delta = format.delta(WORD);
  if (every === undefined) {
    const tail = format.tail(WORD.repeat(deltas), promptTokens);
    return void response.end(format.head + delta.repeat(deltas) + tail);
  }
  response.write(format.head);
  let left = deltas;
  let whole = "";
  const timer = setInterval(() => {
    if (left-- > 0) {
      const word = timed ? ` @${performance.now().toFixed(1)}` : WORD;
      whole += word;
      response.write(timed ? format.delta(word) : delta);
    } else if (!response.writableEnded) response.end(format.tail(whole, promptTokens));
  }, every);
  response.on("close", () => clearInterval(timer));
}

interface Body {
  readonly model: string;
  readonly input?: string | ReadonlyArray<{ readonly type?: string }>;
  readonly messages?: ReadonlyArray<{ readonly role: string }>;
}

const endsInResult = ({ input, messages }: Body) =>
  messages?.at(-1)?.role === "tool" ||
  (typeof input === "object" && input.at(-1)?.type === "function_call_output");

const IMAGE_TOKENS = 1000;

/** A plausible count, since Sluice takes a very low one for a prompt that was cut short. */
function countTokens(json: string): number {
  const [first = "", ...afterImages] = json.split(";base64,");
  const characters = afterImages.reduce(
    (sum, rest) => sum + rest.length - rest.indexOf('"'),
    first.length,
  );
  return Math.ceil(characters / 4) + afterImages.length * IMAGE_TOKENS;
}

export const model: RequestListener = (request, response) => {
  if (request.method === "GET") return void response.end('{"data":[]}');
  void text(request).then((json) => {
    const body = JSON.parse(json) as Body;
    const script = JSON.parse(body.model) as Script;
    const format = request.url?.endsWith("/chat/completions") ? CHAT : RESPONSES;
    const tokens = countTokens(json);
    response.writeHead(200, { "content-type": "text/event-stream" });
    if (script.clientCall) response.end(format.call(script.clientCall, CLIENT_ARGUMENTS, tokens));
    else if (script.call && !endsInResult(body)) {
      response.end(format.call("tools__get", script.call, tokens));
    } else sendText(script, format, tokens, response);
  });
};
