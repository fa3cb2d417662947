// A configured MCP server as OAuth sees it, and the requests that are made on its behalf.
import { type FetchLike, OAuthError } from "@modelcontextprotocol/client";
import { Data, Effect } from "effect";
import type { Response as UndiciResponse } from "undici";
import { findAllowed } from "../../../../domain/hosts.ts";
import { describeCause, formatSize, quote, redact } from "../../../../domain/text.ts";
import type { HttpEndpoint, OAuthSettings } from "../../../../domain/tools/mcp_server.ts";
import type { Credentials } from "../../../store/credential_store.ts";
import { McpError } from "../connection.ts";
import type { Network } from "../fetch.ts";

export interface OAuthServer {
  readonly endpoint: HttpEndpoint;
  readonly oauth: OAuthSettings;
  readonly network: Network;
  readonly allowNet: () => ReadonlyArray<string>;
  readonly credentials: Credentials;
}

/** Its message holds no secret. */
export class OAuthFailure extends Data.TaggedError("OAuthFailure")<{
  readonly message: string;
  /** Whether the same request may succeed later. */
  readonly isTransient?: boolean;
  /** The `error` that the authorization server answered with. */
  readonly code?: string;
}> {}

const TIMEOUT = "30 seconds";
const MAX_BODY_SIZE = 2 ** 20;

/** Runs one of the SDK's steps. `action` completes "Could not", and errors omit the `secrets`. */
export const oauthStep = <A>(
  server: OAuthServer,
  action: string,
  run: (fetchFn: FetchLike, signal: AbortSignal) => Promise<A>,
  secrets: ReadonlyArray<string | undefined> = [],
): Effect.Effect<A, OAuthFailure> =>
  Effect.tryPromise({
    try: (signal) => run(guardedFetch(server, signal), signal),
    catch: (cause) => explain(cause, secrets.filter((secret) => secret !== undefined)),
  }).pipe(
    Effect.timeoutFail({
      duration: TIMEOUT,
      onTimeout: () => transient(`There was no answer in ${TIMEOUT}.`),
    }),
    Effect.mapError(({ message, isTransient, code }) =>
      new OAuthFailure({ message: `Could not ${action}. ${message}`, isTransient, code })
    ),
  );

const transient = (message: string) => new OAuthFailure({ message, isTransient: true });

/** The MCP server chooses these URLs, so only those at hosts that the operator named are trusted. */
const isTrusted = ({ endpoint, oauth, allowNet }: OAuthServer, url: URL): boolean =>
  [endpoint.url, oauth.issuer, oauth.authServerMetadataUrl, oauth.tokenUrl]
    .some((named) => named !== undefined && new URL(named).origin === url.origin) ||
  findAllowed(allowNet(), url) !== undefined;

const guardedFetch = (server: OAuthServer, signal: AbortSignal): FetchLike => async (to, init) => {
  const url = new URL(to);
  const fetch = isTrusted(server, url) ? server.network.trusted : server.network.publicOnly;
  const body = init?.body instanceof URLSearchParams ? init.body.toString() : init?.body;
  try {
    const response = await fetch(url, { ...init, body, signal });
    const { status, headers } = response;
    const bytes = await readBody(response, url);
    // Some hosts answer 502 for a well-known path that they lack, and the SDK then tries the next.
    if (status === 429 || status >= 500 && (status !== 502 || init?.method === "POST")) {
      throw transient(`${url.host} answered HTTP ${status}.`);
    }
    return new Response(bytes.length > 0 ? bytes : null, { status, headers: [...headers] });
  } catch (cause) {
    throw cause instanceof OAuthFailure ? cause : unreachable(url, cause);
  }
};

export const unreachable = ({ host }: URL, cause: unknown): OAuthFailure =>
  transient(
    `${host} was not reached: ${
      isForbidden(cause) ? NOT_PUBLIC : describeCause(cause).replace(/\.?$/, ".")
    }`,
  );

/** It does not suggest the flag, since every command that renews the token would need it too. */
const NOT_PUBLIC = "it is not at a public address. Add it to allowNet in the config, or set the " +
  "server's oauth.issuer.";

const isForbidden = (cause: unknown): boolean =>
  cause instanceof McpError
    ? cause.reason === "Forbidden"
    : cause instanceof Error && isForbidden(cause.cause);

const readBody = async ({ body }: UndiciResponse, { host }: URL) => {
  const chunks: Array<Uint8Array> = [];
  let size = 0;
  for await (const chunk of (body ?? []) as AsyncIterable<Uint8Array>) {
    size += chunk.length;
    if (size > MAX_BODY_SIZE) throw transient(`${host} sent over ${formatSize(MAX_BODY_SIZE)}.`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
};

const TRANSIENT_CODES = ["server_error", "temporarily_unavailable", "too_many_requests"];

const explain = (cause: unknown, secrets: ReadonlyArray<string>): OAuthFailure => {
  if (cause instanceof OAuthFailure) return cause;
  const show = (text: string) => quote(redact(text, secrets));
  // These errors quote the answer, which may hold a token.
  const isMalformed = cause instanceof SyntaxError ||
    cause instanceof Error && (cause.name === "ZodError" || cause.message.includes("Raw body"));
  if (isMalformed) return transient("The answer is not what OAuth prescribes.");
  if (!(cause instanceof OAuthError)) {
    return new OAuthFailure({ message: redact(describeCause(cause), secrets).slice(0, 500) });
  }
  const { code, message } = cause;
  return new OAuthFailure({
    message: `The answer was ${show(code)}${message === code ? "" : `: ${show(message)}`}.`,
    isTransient: TRANSIENT_CODES.includes(code),
    code,
  });
};
