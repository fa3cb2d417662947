// Each editor spells a server's OAuth settings in its own way. This reads them into Sluice's.
import { Either, Record } from "effect";
import { isObject, type JsonObject } from "../../domain/json.ts";

/** Cursor's names for two keys, and the name for the scopes in Cursor, Claude Code and Gemini CLI. */
const RENAMED: Readonly<Record<string, string>> = {
  CLIENT_ID: "clientId",
  CLIENT_SECRET: "clientSecret",
  scopes: "scope",
};

/** These ask for a way of signing in that Sluice does not have. */
const UNSUPPORTED = {
  enterpriseManaged: "Sluice has no enterprise-managed sign-in",
  audiences: "Sluice asks for a token for the server's own resource, and for no other audience",
  tokenParamName: "Sluice sends tokens only in a header",
};

/**
 * Returns the server with its `oauth` or Cursor's `auth` in Sluice's form, or a key and what is
 * wrong with it. An editor uses a client secret to sign a person in, and never for client credentials.
 */
export const readOAuth = (
  server: JsonObject,
  isEditorFile: boolean,
): Either.Either<JsonObject, string> => {
  const { auth, oauth = auth, authProviderType = "dynamic_discovery", ...rest } = server;
  if (authProviderType !== "dynamic_discovery") {
    return Either.left(
      "authProviderType: Sluice does not use Google's credentials. Remove this key",
    );
  }
  if (auth != null && oauth !== auth) return Either.left("auth: there is an 'oauth' too. Keep one");
  if (!isObject(oauth)) return Either.right({ ...rest, oauth });

  const { enabled, ...keys } = oauth;
  if (enabled === false) return Either.right({ ...rest, oauth: false });
  const unsupported = Object.entries(UNSUPPORTED).find(([key]) => isSet(keys[key]));
  if (unsupported) {
    return Either.left(`oauth.${unsupported[0]}: ${unsupported[1]}. Remove this key`);
  }

  const kept = Record.filter(
    keys,
    (value, key) => !Object.hasOwn(UNSUPPORTED, key) && !isEmpty(value),
  );
  const own = Record.mapKeys(
    kept,
    (key) => Object.hasOwn(RENAMED, key) ? RENAMED[key] ?? key : key,
  );
  const isFromEditor = isEditorFile || enabled !== undefined || "CLIENT_SECRET" in keys;
  return Either.right({
    ...rest,
    oauth: {
      ...isFromEditor && { grant: "authorization_code" },
      ...own,
      ...Array.isArray(own.scope) && { scope: own.scope.join(" ") },
    },
  });
};

const isEmpty = (value: unknown): boolean => Array.isArray(value) && value.length === 0;

const isSet = (value: unknown): boolean => Boolean(value) && !isEmpty(value);
