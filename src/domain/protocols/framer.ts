import { StringDecoder } from "node:string_decoder";
import { createParser } from "eventsource-parser";

const START_KEPT = 200;

export interface FrameHandlers {
  readonly onEvent: (data: string, name: string | undefined) => void;
  /** For a server that answers with one JSON body where a stream was asked for. */
  readonly onWhole: (text: string) => void;
  readonly onTooLarge: () => void;
}

export interface Framer {
  readonly feed: (bytes: Uint8Array) => void;
  readonly end: () => void;
  /** How the body began, if it held no event: a proxy's HTML page, say. */
  readonly unframedStart: () => string;
}

/** Splits a body into events. It goes by the bytes, since servers mislabel `content-type`. */
export const makeFramer = (limit: number, handlers: FrameHandlers): Framer => {
  const decoder = new StringDecoder("utf8");
  let format: "unknown" | "events" | "json" | "tooLarge" = "unknown";
  let json = "";
  let start = "";
  let framed = false;

  const tooLarge = () => {
    format = "tooLarge";
    handlers.onTooLarge();
  };
  const events = createParser({
    maxBufferSize: limit,
    onError: ({ type }) => {
      if (type === "max-buffer-size-exceeded") tooLarge();
    },
    onEvent: ({ data, event }) => {
      framed = true;
      if (data.length > limit) tooLarge();
      else handlers.onEvent(data, event);
    },
  });

  const feedText = (piece: string) => {
    // This also drops a byte-order mark.
    const text = format === "unknown" ? piece.trimStart() : piece;
    if (text === "") return;
    if (format === "unknown") format = text.startsWith("{") ? "json" : "events";
    if (start.length < START_KEPT) start += text.slice(0, START_KEPT - start.length);
    if (format === "events") events.feed(text);
    else if (format === "json" && (json += text).length > limit) tooLarge();
  };

  return {
    feed: (bytes) =>
      feedText(decoder.write(Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length))),
    end: () => {
      // Some servers leave out the blank line after their last event.
      if (format === "events") events.feed("\n\n");
      else if (format === "json") handlers.onWhole(json);
    },
    unframedStart: () => framed ? "" : start,
  };
};
