// The `oauth` block of an MCP server's config.
import { Schema } from "effect";
import { HttpUrl } from "../headers.ts";
import { Name } from "../responses/fields.ts";
import { optional, wholeNumber } from "./fields.ts";

const RedirectUri = HttpUrl.pipe(
  Schema.pattern(/^http:\/\/(localhost|127\.0\.0\.1|\[::1\]):[1-9]\d*(\/[^#]*)?$/, {
    description: "a URL on loopback with a port, such as http://127.0.0.1:7777/callback",
  }),
);

const ClientMetadataUrl = HttpUrl.pipe(
  Schema.pattern(/^https:\/\/[^/]+\/./, { description: "an https:// URL with a path" }),
);

const Grant = Schema.Literal("authorization_code", "client_credentials");

export const OAuthKeys = Schema.Struct({
  clientId: optional(Name, "A client that you registered. By default Sluice registers one."),
  clientSecret: optional(Schema.Redacted(Name), "That client's secret."),
  grant: optional(Grant, "By default client_credentials, if there is a secret and no callback."),
  scope: optional(Name, "The scopes to ask for, with spaces between. By default the server's."),
  issuer: optional(HttpUrl, "The authorization server. By default the MCP server names it."),
  callbackPort: optional(wholeNumber(1, 65_535), "The port of http://localhost:PORT/callback."),
  redirectUri: optional(RedirectUri, "The whole callback URL, in place of callbackPort."),
  clientMetadataUrl: optional(ClientMetadataUrl, "A client metadata document that you host."),
  authServerMetadataUrl: optional(HttpUrl, "The issuer's metadata, if it is in an unusual place."),
  authorizationUrl: optional(HttpUrl, "The sign-in page of an issuer that has no metadata."),
  tokenUrl: optional(HttpUrl, "The token endpoint of an issuer that has no metadata."),
});
export type OAuthConfig = typeof OAuthKeys.Type;

/** Whether Sluice gets tokens by itself, with no person to sign in. */
export const usesClientCredentials = (oauth: OAuthConfig): boolean =>
  oauth.grant === undefined
    ? oauth.clientSecret !== undefined &&
      (oauth.callbackPort ?? oauth.redirectUri ?? oauth.authorizationUrl) === undefined
    : oauth.grant === "client_credentials";

/** Says what is wrong if the keys do not fit together. */
export const checkOAuthKeys = (oauth: OAuthConfig): string | undefined => {
  const has = (key: keyof OAuthConfig) => oauth[key] !== undefined;
  if (has("clientSecret") && !has("clientId")) return "clientSecret needs a clientId.";
  if (usesClientCredentials(oauth)) {
    return has("clientSecret") ? undefined : "client_credentials needs a clientSecret.";
  }
  // With only one of them fixed, a server could have the code sent to a token endpoint of its own.
  if (has("authorizationUrl") !== has("tokenUrl")) {
    return "give both authorizationUrl and tokenUrl, or neither.";
  }
  return has("tokenUrl") && !has("clientId") ? "tokenUrl needs a clientId." : undefined;
};
