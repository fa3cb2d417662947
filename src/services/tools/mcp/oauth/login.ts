// The authorization code flow, apart from the terminal and the listener for the redirect.
import { randomBytes, randomUUID } from "node:crypto";
import {
  assertSecureTokenEndpoint,
  computeScopeUnion,
  exchangeAuthorization,
  OAuthError,
  registerClient,
  startAuthorization,
  validateAuthorizationResponseIssuer,
} from "@modelcontextprotocol/client";
import { Effect, Redacted } from "effect";
import type { StoreError } from "../../../../domain/errors.ts";
import { isLoopback } from "../../../../domain/hosts.ts";
import { VERSION } from "../../../version.ts";
import { requestTokens } from "./client_auth.ts";
import { discover, type Discovery } from "./discovery.ts";
import {
  encodeGrant,
  type Grant,
  grantIn,
  missingScopeId,
  type SignIn,
  signInId,
  toGrant,
} from "./grant.ts";
import { clientOf } from "./renew.ts";
import { OAuthFailure, type OAuthServer, oauthStep } from "./server.ts";

/** A sign-in that waits for a person. */
export interface PendingLogin {
  /** The page that the person must open. */
  readonly url: URL;
  /** A redirect that does not bring this back is not an answer to this login. */
  readonly state: string;
  /** Checks the redirect's query, redeems its code, and stores the tokens. */
  readonly finish: (query: URLSearchParams) => Effect.Effect<Grant, OAuthFailure | StoreError>;
}

export const startLogin = Effect.fnUntraced(function* (
  server: OAuthServer,
  tenant: string | undefined,
  redirectUri: string,
): Effect.fn.Return<PendingLogin, OAuthFailure | StoreError> {
  const discovery = yield* discover(server);
  const { metadata, resource } = discovery;
  if (!metadata.code_challenge_methods_supported?.includes("S256")) {
    const message = "The authorization server does not say that it supports PKCE with S256.";
    return yield* new OAuthFailure({ message });
  }
  const scope = yield* chooseScope(server, tenant, discovery);
  const client = yield* chooseClient(server, discovery, redirectUri, scope);
  const signIn: SignIn = { id: randomUUID(), metadata, resource, scope, client };
  const clientInformation = clientOf(server, signIn);
  const options = { metadata, resource, clientInformation };
  const state = randomBytes(32).toString("base64url");
  const { authorizationUrl, codeVerifier } = yield* oauthStep(server, "start the sign-in", () => {
    assertSecureTokenEndpoint(metadata.token_endpoint);
    return startAuthorization(metadata.issuer, {
      ...options,
      scope,
      state,
      redirectUrl: redirectUri,
    });
  });
  if (!isSecure(authorizationUrl)) {
    return yield* new OAuthFailure({ message: "The sign-in page is not at an https:// URL." });
  }

  const finish = Effect.fnUntraced(function* (query: URLSearchParams) {
    const authorizationCode = query.get("code") ?? "";
    const tokens = yield* requestTokens(server, {
      action: "finish the sign-in",
      metadata,
      client: clientInformation,
      secrets: [authorizationCode, codeVerifier],
      send: (sending) => {
        const iss = checkRedirect(server, discovery, query);
        const redeemed = { authorizationCode, iss, codeVerifier, redirectUri };
        return exchangeAuthorization(metadata.issuer, { ...options, ...redeemed, ...sending });
      },
    });
    const grant = yield* toGrant(tokens, signIn);
    yield* server.credentials.write(signInId(server, tenant), encodeGrant(grant));
    yield* server.credentials.write(missingScopeId(server, tenant), "");
    return grant;
  });
  return { url: authorizationUrl, state, finish };
});

const isSecure = ({ protocol, hostname }: URL) =>
  protocol === "https:" || protocol === "http:" && isLoopback(hostname);

/** After a server has found a scope missing, this asks for that one and all those granted before. */
const chooseScope = Effect.fnUntraced(
  function* (server: OAuthServer, tenant: string | undefined, discovery: Discovery) {
    const { credentials, oauth } = server;
    const { text } = yield* credentials.find([missingScopeId(server, tenant)]);
    const missing = text && Redacted.value(text);
    const { signIn } = grantIn(server, yield* credentials.find([signInId(server, tenant)]));
    const scope = computeScopeUnion(
      oauth.scope ?? discovery.scope,
      missing && signIn?.scope,
      missing,
    );
    // OpenID providers give a refresh token only for this scope.
    const isOffered = discovery.metadata.scopes_supported?.includes("offline_access");
    return scope && isOffered ? computeScopeUnion(scope, "offline_access") : scope;
  },
);

/** A client is registered anew each time, since its port and its scope may have changed. */
const chooseClient = (
  server: OAuthServer,
  { metadata }: Discovery,
  redirectUri: string,
  scope: string | undefined,
): Effect.Effect<SignIn["client"], OAuthFailure> => {
  const { clientId, clientMetadataUrl } = server.oauth;
  const client_id = clientId ??
    (metadata.client_id_metadata_document_supported ? clientMetadataUrl : undefined);
  if (client_id !== undefined) return Effect.succeed({ client_id });
  if (metadata.registration_endpoint === undefined) {
    return new OAuthFailure({
      message: "The authorization server does not register clients. Register one there with the " +
        "redirect URI http://localhost:PORT/callback, and set oauth.clientId and oauth.callbackPort.",
    });
  }
  const methods = metadata.token_endpoint_auth_methods_supported;
  const clientMetadata = {
    client_name: "Sluice",
    software_version: VERSION,
    application_type: "native",
    redirect_uris: [redirectUri],
    grant_types: ["authorization_code", "refresh_token"],
    response_types: ["code"],
    token_endpoint_auth_method: AUTH_METHODS.find((method) => methods?.includes(method) ?? true),
  };
  return oauthStep(
    server,
    "register a client",
    // eslint-disable-next-line @typescript-eslint/no-deprecated -- most servers offer no other way
    (fetchFn) => registerClient(metadata.issuer, { metadata, clientMetadata, scope, fetchFn }),
  );
};

/** A secret of a registered client may expire, so a public client is the first choice. */
const AUTH_METHODS = ["none", "client_secret_post", "client_secret_basic"];

/** Throws unless the redirect brings a code from the expected issuer, which it returns. */
const checkRedirect = ({ oauth }: OAuthServer, { metadata }: Discovery, query: URLSearchParams) => {
  // If the config fixes both endpoints, no other server's code can reach this one.
  const isIssuerKnown = oauth.tokenUrl === undefined || oauth.issuer !== undefined;
  validateAuthorizationResponseIssuer({
    iss: query.get("iss") ?? undefined,
    expectedIssuer: isIssuerKnown ? metadata.issuer : undefined,
    issParameterSupported: metadata.authorization_response_iss_parameter_supported === true,
  });
  const error = query.get("error");
  if (error !== null) throw new OAuthError(error, query.get("error_description") ?? error);
  if (!query.get("code")) throw new OAuthFailure({ message: "The redirect brought no code." });
  return metadata.issuer;
};
