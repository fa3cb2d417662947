const NEWLINE = 0x0a;
const EDGE_BYTES = 128;

export interface LineHandlers {
  readonly onLine: (line: string) => void;
  /** Gets the two ends of a line that was over the limit. The rest of it was never kept. */
  readonly onTooLong: (head: string, tail: string) => void;
}

/** Splits bytes into lines in linear time: each piece is searched once and joined once. */
export const lineSplitter = (limit: number, handlers: LineHandlers): (piece: Buffer) => void => {
  let pieces: Array<Buffer> = [];
  let size = 0;
  let head: string | undefined;

  const keep = (piece: Buffer) => {
    pieces.push(piece);
    size += piece.length;
    if (size <= limit) return;
    head ??= Buffer.concat(pieces, Math.min(size, EDGE_BYTES)).toString();
    pieces = [Buffer.concat(pieces.slice(-2)).subarray(-EDGE_BYTES)];
  };

  const finish = () => {
    const text = Buffer.concat(pieces).toString();
    const cutHead = head;
    pieces = [];
    size = 0;
    head = undefined;
    if (cutHead === undefined) handlers.onLine(text);
    else handlers.onTooLong(cutHead, text);
  };

  return (piece) => {
    let start = 0;
    for (let end = piece.indexOf(NEWLINE); end !== -1; end = piece.indexOf(NEWLINE, start)) {
      keep(piece.subarray(start, end));
      finish();
      start = end + 1;
    }
    if (start < piece.length) keep(piece.subarray(start));
  };
};
