import type { McpError } from "../mcp_error.ts";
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
