// Reads the servers of opencode.json, whose keys differ from those of the other editors.
import { Record } from "effect";
import { asArray, asNumber, asObject, isObject, type JsonObject } from "../../domain/json.ts";

/** The servers directly under a file's `mcp`, in the other editors' form, if they are opencode's. */
export const opencodeServers = (mcp: unknown): JsonObject | undefined => {
  const servers = asObject(withVariables(mcp));
  return Object.values(servers).some(isServer)
    ? Record.map(servers, (server) => isObject(server) ? convert(server) : server)
    : undefined;
};

const isServer = (server: unknown): boolean =>
  asObject(server).type === "local" || asObject(server).type === "remote";

/** Its `timeout` is in milliseconds. */
const convert = ({ enabled, command, environment, timeout, oauth, ...rest }: JsonObject) => ({
  ...rest,
  disabled: enabled === false,
  command: Array.isArray(command) ? asArray(command)[0] : command,
  args: asArray(command).slice(1),
  env: environment,
  timeout: asNumber(timeout) === undefined ? timeout : `${asNumber(timeout) ?? 0}ms`,
  oauth: isObject(oauth) ? withRedirectUri(oauth) : oauth,
});

/** A client that was registered for opencode accepts only opencode's callback. */
const withRedirectUri = (oauth: JsonObject): JsonObject => {
  const port = asNumber(oauth.callbackPort) ?? 19876;
  const redirectUri = `http://127.0.0.1:${port}/mcp/oauth/callback`;
  return oauth.clientId === undefined ? oauth : { redirectUri, ...oauth };
};

/** opencode writes `{env:NAME}` for `${NAME}`. */
const withVariables = (value: unknown): unknown => {
  if (typeof value === "string") return value.replace(/(?<!\$)\{env:(\w+)\}/g, "$${$1}");
  if (Array.isArray(value)) return value.map(withVariables);
  return isObject(value) ? Record.map(value, withVariables) : value;
};
