// Calls the gateway from the page.
import { EventSourceParserStream } from "eventsource-parser/stream";
import { createContext } from "preact";
import {
  asObject,
  asString,
  type JsonObject,
  parseJson,
  parseJsonOrThrow,
} from "../../../domain/json.ts";
import type { ResponseEvent } from "../../../domain/responses/events.ts";

/** An error response from the gateway. */
export class ApiError extends Error {
  readonly status: number;
  readonly code: string;
  /** The field of the request that is at fault, or an empty string. */
  readonly param: string;

  constructor(status: number, { message, code, param }: JsonObject) {
    super(asString(message) || `HTTP ${status}`);
    this.status = status;
    this.code = asString(code);
    this.param = asString(param);
  }
}

export const isUnauthorized = (error: Error | undefined): boolean =>
  error instanceof ApiError && error.status === 401;

export const isNotFound = (error: Error | undefined): boolean =>
  error instanceof ApiError && error.status === 404;

export const toError = (cause: unknown): Error =>
  cause instanceof Error ? cause : new Error(String(cause));

interface Init extends Pick<RequestInit, "method" | "body" | "signal"> {
  /** Tells the gateway that it may have had this request, so that it runs none of its tools again. */
  readonly isRetry?: boolean;
}

/** Calls the gateway with the user's key. Paths have no leading slash. */
export interface Client {
  readonly send: (path: string, init?: Init) => Promise<Response>;
  readonly json: <A>(path: string, init?: Init) => Promise<A>;
  readonly events: (path: string, init?: Init) => AsyncIterable<ResponseEvent>;
}

/** The page is at the router's root, wherever that has been mounted. */
export const urlOf = (path: string): string =>
  `${location.origin}${location.pathname.replace(/\/+$/, "")}/${path}`;

export const makeClient = (key: string, onUnauthorized?: () => void): Client => {
  const send: Client["send"] = async (path, { isRetry, ...init } = {}) => {
    const headers = {
      ...(key !== "" && { authorization: `Bearer ${key}` }),
      ...(typeof init.body === "string" && { "content-type": "application/json" }),
      ...(isRetry && { "x-stainless-retry-count": "1" }),
    };
    // Nothing is cached, so that the next tenant to sign in cannot see this one's media.
    const response = await fetch(urlOf(path), { ...init, headers, cache: "no-store" })
      .catch((cause: unknown) => {
        throw new Error("Sluice cannot be reached. Is it running?", { cause });
      });
    if (response.ok) return response;
    if (response.status === 401) onUnauthorized?.();
    throw new ApiError(response.status, asObject(asObject(parseJson(await response.text())).error));
  };

  return {
    send,
    json: async <A>(path: string, init?: Init) =>
      parseJsonOrThrow(await (await send(path, init)).text()) as A,
    events: async function* (path, init) {
      const { body } = await send(path, init);
      const frames = body?.pipeThrough(new TextDecoderStream())
        .pipeThrough(new EventSourceParserStream()).getReader();
      for (;;) {
        const frame = await frames?.read().catch(() => undefined);
        if (!frame?.value) throw new Error("The connection to Sluice was lost.");
        if (frame.value.data === "[DONE]") return;
        yield parseJsonOrThrow(frame.value.data) as ResponseEvent;
      }
    },
  };
};

export const ClientContext = createContext(makeClient(""));
