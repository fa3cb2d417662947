import { type JSONRPCMessage, JSONRPCMessageSchema } from "@modelcontextprotocol/sdk/types.js";
import { asNumber, asObject, asString, parseJson, withoutEmpty } from "../../../../domain/json.ts";
import { RpcCode } from "../../../../domain/tools/result.ts";
import type { McpError } from "../connection.ts";
import type { MessageGate } from "../message_limiter.ts";

const NEWLINE = 0x0a;
const EDGE_BYTES = 128;

export interface LineHandlers {
  readonly onLine: (line: string) => void;
  /** Gets the two ends of a line that the gate refused. The rest of it was never kept. */
  readonly onRefused: (head: string, tail: string, why: McpError) => void;
}

/** Splits bytes into lines in linear time: each piece is searched once and joined once. */
export const lineSplitter = (
  gate: MessageGate,
  handlers: LineHandlers,
): (piece: Buffer) => void => {
  let pieces: Array<Buffer> = [];
  let refused: { readonly head: string; readonly why: McpError } | undefined;

  const keep = (piece: Buffer) => {
    pieces.push(piece);
    const why = gate.add(piece);
    if (why === undefined) return;
    refused ??= { head: Buffer.concat(pieces, EDGE_BYTES).toString(), why };
    pieces = [Buffer.concat(pieces.slice(-2)).subarray(-EDGE_BYTES)];
  };

  const finish = () => {
    const text = Buffer.concat(pieces).subarray(0, -1).toString();
    const cut = refused;
    pieces = [];
    refused = undefined;
    gate.end();
    if (cut === undefined) handlers.onLine(text);
    else handlers.onRefused(cut.head, text, cut.why);
  };

  return (piece) => {
    let start = 0;
    for (let end = piece.indexOf(NEWLINE); end !== -1; end = piece.indexOf(NEWLINE, start)) {
      keep(piece.subarray(start, end + 1));
      finish();
      start = end + 1;
    }
    if (start < piece.length) keep(piece.subarray(start));
  };
};

const EDGE = 128;

// An id at the very start or end of a message is the message's own, not one inside its result.
const LEADING_ID = /^\s*\{\s*(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?"id"\s*:\s*(\d+)/;
const TRAILING_ID = /"id"\s*:\s*(\d+)\s*(?:,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?\}\s*$/;

/**
 * The message on a line of a server's output, where banners and logs appear too. The SDK drops an
 * answer that is at all irregular, which would leave its call waiting for the timeout.
 */
export const readMessage = (line: string): JSONRPCMessage | undefined => {
  const json = parseJson(line);
  const [head, tail] = [line.slice(0, EDGE), line.slice(-EDGE)];
  if (json === undefined) {
    // A log line may quote a request, id and all.
    const isRpc = head.startsWith("{") && (head + tail).includes('"jsonrpc"') &&
      !line.includes('"method"');
    return isRpc ? failureOf(head, tail, "The server's answer is not valid JSON.") : undefined;
  }
  const { jsonrpc, id, method, result, error } = asObject(json);
  if (jsonrpc === undefined || method != null || typeof id !== "number") {
    return JSONRPCMessageSchema.safeParse(json).data;
  }
  if (error == null) {
    return { jsonrpc: "2.0", id, result: withoutEmpty({ ...asObject(result), _meta: null }) };
  }
  const { code, message } = asObject(error);
  const said = asString(message) || asString(error) || "The server reported an error.";
  return failure(id, said, Math.trunc(asNumber(code) ?? RpcCode.internal));
};

/** Fails the one call whose answer, known only by its two ends, cannot be read. */
export const failureOf = (head: string, tail: string, why: string): JSONRPCMessage | undefined => {
  const id = (LEADING_ID.exec(head) ?? TRAILING_ID.exec(tail))?.[1];
  return id === undefined ? undefined : failure(Number(id), why, RpcCode.internal);
};

const failure = (id: number, message: string, code: number): JSONRPCMessage => ({
  jsonrpc: "2.0",
  id,
  error: { code, message },
});
