// Splits the body of a model's answer into its events.
import { StringDecoder } from "node:string_decoder";
import { createParser } from "eventsource-parser";
import { asObject, parseJson } from "../json.ts";
import { isErrorPayload } from "./errors.ts";

const MAX_START_LENGTH = 200;

interface FrameHandlers {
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

/** It tells events from one JSON body by the bytes, since servers mislabel `content-type`. */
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
    onError: ({ type, field, value = "", line = "" }) => {
      if (type === "max-buffer-size-exceeded") tooLarge();
      // Older llama.cpp has a field of its own for errors, and a proxy may write one bare.
      else if (field === "error") handlers.onEvent(value, "error");
      else if (isErrorPayload(asObject(parseJson(line)))) handlers.onEvent(line, "error");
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
    if (start.length < MAX_START_LENGTH) start += text.slice(0, MAX_START_LENGTH - start.length);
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
