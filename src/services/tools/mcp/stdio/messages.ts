// Reads JSON-RPC messages from a server's stdout, one on each line.
import { isSpecType, type JSONRPCMessage } from "@modelcontextprotocol/client";
import { asNumber, asObject, asString, parseJson, withoutEmpty } from "../../../../domain/json.ts";
import { RpcCode } from "../../../../domain/tools/result.ts";
import type { McpError } from "../connection.ts";
import { isLarge, makeDecoder, pauseFor } from "../large_messages.ts";
import type { MessageLimiter } from "../message_limiter.ts";

const NEWLINE = 0x0a;

/** How much of each end of an unreadable line is searched for its id. */
const END_LENGTH = 128;

// An id at the very start or end of a message is the message's own, not one inside its result.
const LEADING_ID = /^\s*\{\s*(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?"id"\s*:\s*(\d+)/;
const TRAILING_ID = /"id"\s*:\s*(\d+)\s*(?:,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?\}\s*$/;

type OnData = (chunk: Buffer) => Promise<void>;

interface LineHandlers {
  readonly onLine: (line: string) => void;
  /** Receives only the two ends of a line that was over a limit. */
  readonly onOverLimit: (head: string, tail: string, error: McpError) => void;
}

/** Splits bytes into lines in linear time: each chunk is searched once and copied once. */
export function lineSplitter(limiter: MessageLimiter, handlers: LineHandlers): OnData {
  const decode = makeDecoder();
  let pieces: Array<string> = [];
  let overLimit: { readonly head: string; readonly error: McpError } | undefined;

  const append = async (chunk: Buffer) => {
    pieces.push(decode(chunk));
    const error = await limiter.add(chunk);
    if (error === undefined) return;
    overLimit ??= { head: pieces.slice(0, END_LENGTH).join("").slice(0, END_LENGTH), error };
    pieces = [pieces.slice(-2).join("").slice(-END_LENGTH)];
  };

  const endLine = (text: string) => {
    const dropped = overLimit;
    overLimit = undefined;
    limiter.end();
    if (dropped === undefined) handlers.onLine(text);
    else handlers.onOverLimit(dropped.head, text, dropped.error);
  };

  return async (chunk) => {
    let start = 0;
    for (let end = chunk.indexOf(NEWLINE); end !== -1; end = chunk.indexOf(NEWLINE, start)) {
      await append(chunk.subarray(start, end + 1));
      const line = pieces.splice(0).join("").slice(0, -1);
      if (isLarge(line)) await pauseFor(line);
      endLine(line);
      start = end + 1;
    }
    if (start < chunk.length) await append(chunk.subarray(start));
  };
}

/**
 * Parses a line, and skips banners and logs. It repairs an irregular response, because the SDK
 * would drop it and leave the call waiting for its timeout.
 */
export const parseMessage = (line: string): JSONRPCMessage | undefined => {
  const json = parseJson(line);
  if (json === undefined) {
    const [head, tail] = [line.slice(0, END_LENGTH), line.slice(-END_LENGTH)];
    // A log line may quote a request with its id, and must not be taken for the response.
    const isResponse = head.startsWith("{") && (head + tail).includes('"jsonrpc"') &&
      !line.includes('"method"');
    return isResponse
      ? errorForUnreadable(head, tail, "The server's answer is not valid JSON.")
      : undefined;
  }
  const { jsonrpc, id, method, result, error } = asObject(json);
  if (jsonrpc === undefined || method != null || !isId(id)) {
    return isSpecType.JSONRPCMessage(json) ? json : undefined;
  }
  if (error == null) {
    return { jsonrpc: "2.0", id, result: withoutEmpty({ ...asObject(result), _meta: null }) };
  }
  const { code, message, data } = asObject(error);
  const text = asString(message) || asString(error) || "The server reported an error.";
  return errorResponse(id, Math.trunc(asNumber(code) ?? RpcCode.internal), text, data);
};

type Id = number | string;

const isId = (id: unknown): id is Id => typeof id === "number" || typeof id === "string";

/** Makes an error response in place of an unreadable one, if either end of it shows the id. */
export const errorForUnreadable = (
  head: string,
  tail: string,
  message: string,
): JSONRPCMessage | undefined => {
  const id = (LEADING_ID.exec(head) ?? TRAILING_ID.exec(tail))?.[1];
  return id === undefined ? undefined : errorResponse(Number(id), RpcCode.internal, message);
};

function errorResponse(id: Id, code: number, message: string, data?: unknown): JSONRPCMessage {
  return { jsonrpc: "2.0", id, error: { code, message, data } };
}
