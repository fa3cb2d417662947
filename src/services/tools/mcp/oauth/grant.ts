// What is stored of a sign-in or of client credentials, and under which id.
import type { OAuthTokens } from "@modelcontextprotocol/client";
import { Clock, Effect, Option, Redacted, Schema } from "effect";
import { digest } from "../../../../domain/ids.ts";
import type { Credential } from "../../../store/credential_store.ts";
import { OAuthFailure, type OAuthServer } from "./server.ts";

const OptionalText = Schema.optional(Schema.String);
const Texts = Schema.mutable(Schema.Array(Schema.String));

const SignIn = Schema.Struct({
  /** Tells one run of `sluice login` from the next. A refresh keeps it. */
  id: Schema.String,
  /** A refresh goes here, whatever the MCP server has said since. */
  metadata: Schema.Struct({
    issuer: Schema.String,
    authorization_endpoint: Schema.String,
    token_endpoint: Schema.String,
    response_types_supported: Texts,
    token_endpoint_auth_methods_supported: Schema.optional(Texts),
  }),
  resource: OptionalText,
  scope: OptionalText,
  /** It has a secret only if Sluice registered it. A configured one stays in the config. */
  client: Schema.Struct({
    client_id: Schema.String,
    client_secret: OptionalText,
    token_endpoint_auth_method: OptionalText,
  }),
});
export type SignIn = typeof SignIn.Type;

const Grant = Schema.Struct({
  /** Absent once the authorization server has ended the sign-in. */
  accessToken: OptionalText,
  refreshToken: OptionalText,
  /** When to renew the access token, in milliseconds since the epoch. */
  renewAt: Schema.optional(Schema.Number),
  /** Absent for client credentials. */
  signIn: Schema.optional(SignIn),
});
export type Grant = typeof Grant.Type;

const GrantJson = Schema.parseJson(Grant);

export const encodeGrant: (grant: Grant) => string = Schema.encodeSync(GrantJson);

/** It is empty if nothing is stored, or if the config now names another issuer or client. */
export const grantIn = ({ oauth }: OAuthServer, { text }: Credential): Grant => {
  const grant = text && Option.getOrUndefined(decodeGrant(Redacted.value(text)));
  if (grant?.signIn === undefined) return grant ?? {};
  const { metadata: { issuer }, client: { client_id } } = grant.signIn;
  const isOutdated = (oauth.clientId ?? client_id) !== client_id ||
    withoutSlash(oauth.issuer ?? issuer) !== withoutSlash(issuer);
  return isOutdated ? {} : grant;
};

const decodeGrant = Schema.decodeOption(GrantJson);

const withoutSlash = (url: string) => url.replace(/\/$/, "");

/** A token is renewed a little early, so that it does not expire on its way to the server. */
const MAX_SECONDS_EARLY = 30;

export const toGrant = Effect.fnUntraced(function* (tokens: OAuthTokens, signIn?: SignIn) {
  const { access_token: accessToken, refresh_token: refreshToken, expires_in } = tokens;
  // The error of a header that cannot be sent would quote it.
  if (!/^[\x21-\x7e]+$/.test(accessToken)) {
    return yield* new OAuthFailure({ message: "The access token cannot be sent in a header." });
  }
  const now = yield* Clock.currentTimeMillis;
  const renewAt = expires_in
    ? now + 1000 * (expires_in - Math.min(expires_in / 10, MAX_SECONDS_EARLY))
    : undefined;
  return { accessToken, refreshToken, renewAt, signIn } satisfies Grant;
});

type Identity = Pick<OAuthServer, "oauth" | "endpoint">;

/** Two labels with one URL may be meant for different accounts or tenants, so the label counts. */
const idOf = ({ oauth, endpoint }: Identity, ...parts: ReadonlyArray<unknown>) =>
  digest(JSON.stringify([oauth.label, endpoint.url, ...parts]));

/** With no tenant, it is the sign-in for all of them. */
export const signInId = (server: Identity, tenant?: string): string =>
  idOf(server, "sign-in", tenant);

/** Holds the scope that the server last found missing from a sign-in, for the next to ask for. */
export const missingScopeId = (server: OAuthServer, tenant?: string): string =>
  idOf(server, "missing scope", tenant);

export const clientCredentialsId = (server: OAuthServer): string => {
  const { clientId, scope, issuer, tokenUrl } = server.oauth;
  return idOf(server, "client credentials", clientId, scope, issuer, tokenUrl);
};
