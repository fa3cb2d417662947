// Finds out who issues a server's tokens.
import {
  type AuthorizationServerMetadata,
  checkResourceAllowed,
  discoverAuthorizationServerMetadata,
  discoverOAuthProtectedResourceMetadata,
  extractWWWAuthenticateParams,
  type FetchLike,
} from "@modelcontextprotocol/client";
import { Effect, Redacted } from "effect";
import type { Response as UndiciResponse } from "undici";
import type { StoreError } from "../../../../domain/errors.ts";
import { digest } from "../../../../domain/ids.ts";
import { quote } from "../../../../domain/text.ts";
import { OAuthFailure, type OAuthServer, oauthStep, unreachable } from "./server.ts";

/** What a server's `WWW-Authenticate` header says. */
type Challenge = ReturnType<typeof extractWWWAuthenticateParams>;

export const challengeOf = ({ headers }: UndiciResponse): Challenge =>
  extractWWWAuthenticateParams(new Response(null, { headers: [...headers] }));

export interface Discovery {
  readonly metadata: AuthorizationServerMetadata;
  /** The server's name for itself, exactly as it gave it. */
  readonly resource?: string;
  /** The scopes that the server asks for. */
  readonly scope?: string;
}

/** Finds the authorization server, and fails if the configured secret may not be sent to it. */
export const discover = Effect.fnUntraced(function* (
  server: OAuthServer,
): Effect.fn.Return<Discovery, OAuthFailure | StoreError> {
  const challenge = yield* askWithoutToken(server);
  const { metadata, resourceMetadata } = yield* readMetadata(server, challenge);
  if (metadata === undefined) {
    return yield* new OAuthFailure({
      message: "No OAuth metadata was found. Check the url, or set oauth.issuer.",
    });
  }
  const { resource, scopes_supported } = resourceMetadata ?? {};
  // Otherwise a server could collect tokens that are meant for another.
  if (resource !== undefined && !isOwnName(server, resource)) {
    const message = `The server's metadata is that of another server, ${quote(resource)}.`;
    return yield* new OAuthFailure({ message });
  }
  yield* checkIssuerOfSecret(server, metadata.issuer);
  return {
    metadata,
    resource,
    scope: challenge.scope ?? (scopes_supported?.join(" ") || undefined),
  };
});

const isOwnName = ({ endpoint }: OAuthServer, resource: string) =>
  checkResourceAllowed({ requestedResource: endpoint.url, configuredResource: resource });

/** Whether a server that answered 401 wants OAuth, and not a key of some other kind. */
export const offersOAuth = (server: OAuthServer, challenge: Challenge): Effect.Effect<boolean> =>
  challenge.resourceMetadataUrl ? Effect.succeed(true) : oauthStep(
    server,
    "read the OAuth metadata",
    async (fetchFn) =>
      await readResourceMetadata(server, challenge, fetchFn) ??
        await discoverAuthorizationServerMetadata(server.endpoint.url.origin, { fetchFn }),
  ).pipe(Effect.match({ onSuccess: (found) => found !== undefined, onFailure: () => false }));

const LISTING = JSON.stringify({ jsonrpc: "2.0", id: 0, method: "tools/list" });

/** Many servers let anyone connect, so this asks for the tools. One on SSE takes only a GET. */
const askWithoutToken = (server: OAuthServer) =>
  oauthStep(server, "ask the server how to sign in", async (_, signal): Promise<Challenge> => {
    const { url } = server.endpoint;
    const headers = {
      ...Redacted.value(server.endpoint.headers),
      accept: "application/json, text/event-stream",
      "content-type": "application/json",
    };
    for (const request of [{ method: "POST", body: LISTING }, { method: "GET" }]) {
      const response = await server.network.trusted(url, { ...request, headers, signal })
        .catch((cause: unknown) => Promise.reject(unreachable(url, cause)));
      await response.body?.cancel();
      if (response.status === 401) return challengeOf(response);
    }
    return {};
  });

const readMetadata = (server: OAuthServer, challenge: Challenge) =>
  oauthStep(server, "read the OAuth metadata", async (fetchFn) => {
    const resourceMetadata = await readResourceMetadata(server, challenge, fetchFn);
    const issuer = resourceMetadata?.authorization_servers?.[0] ?? server.endpoint.url.origin;
    return { resourceMetadata, metadata: await issuerMetadata(server, issuer, fetchFn) };
  });

/** A server from before June 2025 has none, and is its own authorization server. */
const readResourceMetadata = (
  { endpoint }: OAuthServer,
  { resourceMetadataUrl }: Challenge,
  fetchFn: FetchLike,
) =>
  discoverOAuthProtectedResourceMetadata(endpoint.url, { resourceMetadataUrl }, fetchFn)
    .catch((cause: unknown) => cause instanceof OAuthFailure ? Promise.reject(cause) : undefined);

/** What the config says of the authorization server outranks what the MCP server says. */
const issuerMetadata = async (
  { oauth: { issuer, authServerMetadataUrl, authorizationUrl, tokenUrl } }: OAuthServer,
  named: string,
  fetchFn: FetchLike,
): Promise<AuthorizationServerMetadata | undefined> => {
  if (tokenUrl !== undefined) {
    return {
      issuer: issuer ?? new URL(tokenUrl).origin,
      authorization_endpoint: authorizationUrl ?? tokenUrl,
      token_endpoint: tokenUrl,
      response_types_supported: ["code"],
      code_challenge_methods_supported: ["S256"],
    };
  }
  if (authServerMetadataUrl === undefined) {
    return await discoverAuthorizationServerMetadata(issuer ?? named, { fetchFn });
  }
  return await discoverAuthorizationServerMetadata(issuer ?? authServerMetadataUrl, {
    fetchFn: (_, init) => fetchFn(authServerMetadataUrl, init),
    skipIssuerValidation: issuer === undefined,
  });
};

/** A server that could change its issuer could have the secret sent to itself. */
const checkIssuerOfSecret = Effect.fnUntraced(function* (server: OAuthServer, issuer: string) {
  const { oauth, endpoint, credentials } = server;
  if (oauth.clientSecret === undefined) return;
  const id = digest(JSON.stringify(["issuer", endpoint.url, oauth.clientId]));
  const first = yield* credentials.keepFirst(id, issuer);
  if (first === issuer || (oauth.issuer ?? oauth.authServerMetadataUrl ?? oauth.tokenUrl)) return;
  return yield* new OAuthFailure({
    message: `The server now names the issuer ${quote(issuer)}. To send it the client secret, ` +
      `set oauth.issuer. The secret was first used with ${quote(first)}.`,
  });
});
