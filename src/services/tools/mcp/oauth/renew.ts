// Gets a new access token, with a refresh token or with client credentials.
import {
  ClientCredentialsProvider,
  fetchToken,
  type OAuthClientInformationMixed,
  refreshAuthorization,
} from "@modelcontextprotocol/client";
import { Effect, Redacted } from "effect";
import { usesClientCredentials } from "../../../../domain/config/oauth.ts";
import type { StoreError } from "../../../../domain/errors.ts";
import { requestTokens } from "./client_auth.ts";
import { discover } from "./discovery.ts";
import { type Grant, type SignIn, toGrant } from "./grant.ts";
import type { OAuthFailure, OAuthServer } from "./server.ts";

type Renewal = Effect.Effect<Grant, OAuthFailure | StoreError>;

/** How to renew a grant, if that can be done with no person. */
export const renewalOf = (server: OAuthServer, grant: Grant): Renewal | undefined => {
  if (usesClientCredentials(server.oauth)) return withClientCredentials(server);
  const { signIn, refreshToken } = grant;
  return signIn && refreshToken ? refresh(server, signIn, refreshToken) : undefined;
};

/** The client of a sign-in, with the secret that the config has now. */
export const clientOf = ({ oauth }: OAuthServer, { client }: SignIn): OAuthClientInformationMixed =>
  oauth.clientSecret ? { ...client, client_secret: Redacted.value(oauth.clientSecret) } : client;

const refresh = (server: OAuthServer, signIn: SignIn, refreshToken: string): Renewal => {
  const { metadata, resource } = signIn;
  const clientInformation = clientOf(server, signIn);
  const options = { metadata, resource, clientInformation, refreshToken };
  return requestTokens(server, {
    action: "refresh the token",
    metadata,
    client: clientInformation,
    secrets: [refreshToken],
    send: (sending) => refreshAuthorization(metadata.issuer, { ...options, ...sending }),
  }).pipe(
    Effect.flatMap((tokens) => toGrant(tokens, signIn)),
    // Only this answer is final. Any other may come of an outage, or of a mistake in the config.
    Effect.catchIf(({ code }) => code === "invalid_grant", () => Effect.succeed({ signIn })),
  );
};

const withClientCredentials = Effect.fnUntraced(function* (server: OAuthServer) {
  const { metadata, resource, scope: suggested } = yield* discover(server);
  const { clientId = "", clientSecret: secret, scope = suggested } = server.oauth;
  const clientSecret = secret ? Redacted.value(secret) : "";
  const expectedIssuer = metadata.issuer;
  const provider = new ClientCredentialsProvider({ clientId, clientSecret, expectedIssuer });
  const tokens = yield* requestTokens(server, {
    action: "get a token",
    metadata,
    client: { client_id: clientId, client_secret: clientSecret },
    send: ({ fetchFn, addClientAuthentication }) =>
      fetchToken(Object.assign(provider, { addClientAuthentication }), expectedIssuer, {
        metadata,
        resource,
        scope,
        fetchFn,
      }),
  });
  return yield* toGrant(tokens);
});
