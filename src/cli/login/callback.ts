// Takes the browser's redirect on loopback.
import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { Effect, Queue, type Scope } from "effect";
import type { OAuthConfig } from "../../domain/config/oauth.ts";
import { ConfigError } from "../../domain/errors.ts";
import { describeCause } from "../../domain/text.ts";

export interface Redirect {
  readonly query: URLSearchParams;
  /** Shows the person a line of text in the browser. */
  readonly answer: (status: number, text: string) => Effect.Effect<void>;
}

interface Callback {
  readonly redirectUri: string;
  readonly redirects: Queue.Dequeue<Redirect>;
}

const MAX_WAITING = 16;

export const listenForRedirects = Effect.fnUntraced(function* (
  { redirectUri, callbackPort }: OAuthConfig,
): Effect.fn.Return<Callback, ConfigError, Scope.Scope> {
  const fixed = redirectUri ??
    (callbackPort === undefined ? undefined : `http://localhost:${callbackPort}/callback`);
  const url = new URL(fixed ?? "http://127.0.0.1:0/callback");
  const redirects = yield* Queue.dropping<Redirect>(MAX_WAITING);
  const server = createServer((request, response) => {
    const asked = URL.parse(request.url ?? "", url.href);
    const isTaken = request.method === "GET" && asked?.pathname === url.pathname &&
      Queue.unsafeOffer(redirects, { query: asked.searchParams, answer: answerTo(response) });
    if (!isTaken) response.writeHead(404).end();
  });
  yield* Effect.addFinalizer(() => Effect.sync(() => server.close().closeAllConnections()));
  const host = url.hostname === "[::1]" ? "::1" : "127.0.0.1";
  yield* Effect.tryPromise({
    try: () => once(server.listen(Number(url.port || 80), host), "listening"),
    catch: (cause) =>
      new ConfigError({
        message: `The callback cannot be opened: ${describeCause(cause)}. ` +
          "End any other login that is waiting, or change the server's oauth.callbackPort.",
      }),
  });
  url.port = String((server.address() as AddressInfo).port);
  // An authorization server compares the URI as text, so a configured one is sent as it is.
  return { redirectUri: fixed ?? url.href, redirects };
});

const HEADERS = {
  "content-type": "text/plain; charset=utf-8",
  "x-content-type-options": "nosniff",
  "cache-control": "no-store",
  connection: "close",
};

const answerTo = (response: ServerResponse): Redirect["answer"] => (status, text) =>
  Effect.async((resume) => {
    const done = () => resume(Effect.void);
    if (response.closed) done();
    else response.once("close", done).writeHead(status, HEADERS).end(`${text}\n`);
  });
