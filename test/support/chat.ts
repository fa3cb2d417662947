// Talks to a gateway's Chat Completions API, and checks every stream that it reads.
import { expect } from "vitest";
import { openAiError } from "./gateway.ts";

const FINISH_REASONS = ["stop", "length", "tool_calls", "content_filter"];
const TEXT_FIELDS = ["content", "refusal", "reasoning_content"];

/**
 * Checks the body of a stream. It gives the `chunks`, the `completion` that they add up to, and the
 * `error` if the stream ended in one.
 */
export function checkChatStream(body) {
  expect(body.endsWith("data: [DONE]\n\n"), body).toBe(true);
  const chunks = body.split("\n\n").slice(0, -2).filter((frame) => frame !== ":")
    .map((frame) => JSON.parse(/^data: ([^\n]*)$/.exec(frame)[1]));
  const { error } = chunks.at(-1).error ? chunks.pop() : {};
  if (error) expect(Object.keys(error).sort()).toEqual(["code", "message", "param", "type"]);
  if (error && chunks.length === 0) return { chunks, error };

  const [{ id, created, model, ...first }] = chunks;
  expect(id).toMatch(/^chatcmpl-\w+$/);
  expect([Number.isInteger(created), typeof model]).toEqual([true, "string"]);
  expect(first.choices[0].delta.role).toBe("assistant");
  const message = { role: "assistant", content: "", refusal: null, annotations: [] };
  const choice = { index: 0, message, logprobs: null, finish_reason: null };
  const completion = { id, object: "chat.completion", created, model, choices: [choice] };

  for (const [at, { choices, usage, ...head }] of chunks.entries()) {
    expect(head).toEqual({ id, object: "chat.completion.chunk", created, model });
    if ("usage" in first && !error && at === chunks.length - 1) {
      expect(choices).toEqual([]);
      expect(usage.total_tokens).toBe(usage.prompt_tokens + usage.completion_tokens);
      completion.usage = usage;
      continue;
    }
    expect(usage).toBe("usage" in first ? null : undefined);
    expect(choice.finish_reason, "a chunk follows the finish_reason").toBe(null);
    expect(choices).toMatchObject([{ index: 0 }]);
    const [{ delta: { role, ...delta }, logprobs, finish_reason }] = choices;
    expect(role).toBe(at === 0 ? "assistant" : undefined);
    addDelta(message, delta);
    if (logprobs !== null) {
      (choice.logprobs ??= { content: [], refusal: null }).content.push(...logprobs.content);
    }
    choice.finish_reason = finish_reason;
  }
  expect(error ? [null] : FINISH_REASONS).toContain(choice.finish_reason);
  if (["stop", "tool_calls"].includes(choice.finish_reason)) {
    expect("tool_calls" in message).toBe(choice.finish_reason === "tool_calls");
  }
  if (message.content === "" && (message.tool_calls || message.refusal)) message.content = null;
  return { chunks, completion, message, error };
}

function addDelta(message, { tool_calls = [], annotations = [], ...texts }) {
  for (const [field, text] of Object.entries(texts)) {
    expect(TEXT_FIELDS).toContain(field);
    expect(text).toBeTypeOf("string");
    message[field] = (message[field] ?? "") + text;
  }
  message.annotations.push(...annotations);
  for (const { index, ...piece } of tool_calls) {
    const calls = message.tool_calls ??= [];
    const { type } = calls[index] ?? piece;
    const field = { function: "arguments", custom: "input" }[type];
    const text = { [field]: expect.any(String) };
    if (index < calls.length) {
      expect(piece).toEqual({ [type]: text });
      calls[index][type][field] += piece[type][field];
      continue;
    }
    const named = expect.stringMatching(/./);
    expect(index).toBe(calls.length);
    expect(piece).toEqual({ id: named, type, [type]: { name: named, ...text } });
    expect(calls.map(({ id }) => id)).not.toContain(piece.id);
    calls.push(structuredClone(piece));
  }
}

/** A Chat client for a gateway. It checks every stream that it reads with `checkChatStream`. */
export function chatOf({ url }) {
  const defaults = { model: "m", messages: [{ role: "user", content: "hi" }] };
  const post = (body, init = {}) =>
    fetch(`${url}/v1/chat/completions`, {
      method: "POST",
      body: typeof body === "string" ? body : JSON.stringify({ ...defaults, ...body }),
      ...init,
    });
  const read = async (http) => {
    const body = await http.text();
    expect(http.status, body).toBe(200);
    return { ...checkChatStream(body), headers: http.headers, body };
  };
  const stream = async (body = {}, headers = {}) =>
    read(await post({ ...body, stream: true }, { headers }));
  const create = async (body = {}, headers = {}) => {
    const http = await post(body, { headers });
    const completion = await http.json();
    expect(http.status, JSON.stringify(completion)).toBe(200);
    return completion;
  };
  return {
    post,
    read,
    stream,
    create,
    /** The message of an answer, which is streamed if the body says so. */
    answer: async (body = {}, headers = {}) => {
      if (!body.stream) return (await create(body, headers)).choices[0].message;
      const { message, error } = await stream(body, headers);
      expect(error).toBeUndefined();
      return message;
    },
    /** Sends a request that must get an HTTP error, and returns the error. */
    refused: async (body = {}, headers = {}) => openAiError(await post(body, { headers })),
  };
}

export const chatTool = (name, parameters = { type: "object", properties: {} }) => ({
  type: "function",
  function: { name, parameters },
});

export const user = (content) => ({ role: "user", content });

export const system = (content) => ({ role: "system", content });

/** The message that answers a tool call. */
export const resultOf = ({ id }, content) => ({ role: "tool", tool_call_id: id, content });
