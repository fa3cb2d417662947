// How a client proves its secret to a token endpoint. Servers disagree on that, and their metadata
// does not say which way one client was registered for, so the ways are tried in turn.
import {
  type AddClientAuthentication,
  type AuthorizationServerMetadata,
  type FetchLike,
  type OAuthClientInformationMixed,
  type OAuthTokens,
  selectClientAuthMethod,
} from "@modelcontextprotocol/client";
import { Effect } from "effect";
import { type OAuthFailure, type OAuthServer, oauthStep } from "./server.ts";

interface TokenRequest {
  /** Completes "Could not". */
  readonly action: string;
  readonly metadata: AuthorizationServerMetadata;
  readonly client: OAuthClientInformationMixed;
  /** What the request holds beside the client's secret, and an error must not show. */
  readonly secrets?: ReadonlyArray<string>;
  readonly send: (options: SendOptions) => Promise<OAuthTokens>;
}

interface SendOptions {
  readonly fetchFn: FetchLike;
  readonly addClientAuthentication?: AddClientAuthentication;
}

/** A server gives these answers before it spends a code or a refresh token. */
const REFUSALS = ["invalid_client", "unauthorized_client", "invalid_request"];

const refusesClient = ({ code = "" }: OAuthFailure) => REFUSALS.includes(code);

/** If every way is refused, the first refusal is the error. */
export const requestTokens = (
  server: OAuthServer,
  { action, metadata, client, secrets = [], send }: TokenRequest,
): Effect.Effect<OAuthTokens, OAuthFailure> => {
  const { client_id: id, client_secret: secret } = client;
  const hidden = secret === undefined
    ? secrets
    : [...secrets, ...basicLogins(id, secret), encodeURIComponent(secret), secret];
  const attempt = (addClientAuthentication?: AddClientAuthentication) =>
    oauthStep(server, action, (fetchFn) => send({ fetchFn, addClientAuthentication }), hidden);

  const method = selectClientAuthMethod(
    client,
    metadata.token_endpoint_auth_methods_supported ?? [],
  );
  if (secret === undefined || method === "none") return attempt();
  const attempts = waysToSend(id, secret, method === "client_secret_post").map(attempt);
  return attempts.reduce((earlier, next) =>
    Effect.catchIf(
      earlier,
      refusesClient,
      (first) => Effect.mapError(next, (error) => refusesClient(error) ? first : error),
    )
  );
};

/** RFC 6749 has both parts escaped. The SDK does not do that, and some servers do not undo it. */
const basicLogins = (id: string, secret: string): ReadonlyArray<string> => {
  const logins = [[id, secret].map(encodeURIComponent).join(":"), `${id}:${secret}`];
  return [...new Set(logins)].map((login) => Buffer.from(login).toString("base64"));
};

const waysToSend = (id: string, secret: string, prefersBody: boolean) => {
  const inBody: AddClientAuthentication = (_, params) => {
    params.set("client_id", id);
    params.set("client_secret", secret);
  };
  const inHeader = basicLogins(id, secret).map((login): AddClientAuthentication => (headers) => {
    headers.set("authorization", `Basic ${login}`);
  });
  // Python's SDK wants the id in the body too, which a stricter server takes for a second method.
  const inBoth: AddClientAuthentication = (headers, params, ...rest) => {
    params.set("client_id", id);
    return inHeader[0]?.(headers, params, ...rest);
  };
  return prefersBody ? [inBody, ...inHeader, inBoth] : [...inHeader, inBody, inBoth];
};
