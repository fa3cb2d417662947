import { Array, Either, Record, Redacted } from "effect";
import { decode, type DecodeIssue, formatPath, kindOf } from "../decode.ts";
import { ConfigError } from "../errors.ts";
import { isLoopback } from "../hosts.ts";
import { configAsksApproval } from "../tools/mcp_server.ts";
import { OWN_LABEL } from "../tools/names.ts";
import { toPlainValues } from "./input.ts";
import { checkOAuthKeys } from "./oauth.ts";
import { ConfigKeys, type Settings, type UpstreamConfig, type UpstreamKeys } from "./schema.ts";
import { didYouMean } from "./suggest.ts";
import { checkTenantName, EVERY_TENANT, keysOf } from "./tenants.ts";

/** Checks a configuration and fills in its defaults. */
export const decodeConfig = (config: unknown): Either.Either<Settings, ConfigError> =>
  toPlainValues(config).pipe(
    Either.flatMap((plain) =>
      Either.mapLeft(decode(ConfigKeys, plain, { onExcessProperty: "error" }), describeIssue)
    ),
    Either.map(toSettings),
    Either.flatMap((settings) => {
      const problem = checkKeysDiffer(settings) ?? checkLabels(settings) ??
        checkBuiltins(settings) ?? checkTenantNames(settings) ?? checkOrigins(settings) ??
        checkInFlight(settings) ?? checkOAuth(settings) ?? checkReplicas(settings) ??
        checkFallbacks(settings);
      return problem === undefined ? Either.right(settings) : Either.left(problem);
    }),
    Either.mapLeft((message) => new ConfigError({ message })),
  );

export const toUpstreamConfig = ({ url, ...keys }: typeof UpstreamKeys.Type): UpstreamConfig =>
  typeof url === "string" ? { ...keys, url } : { ...keys, url: url[0], replicas: url };

const toSettings = ({ upstreams, apiKeys, ...keys }: typeof ConfigKeys.Type): Settings => {
  const lists = Record.map(
    apiKeys,
    (given) => Redacted.isRedacted(given) ? Array.of(given) : given,
  );
  return {
    ...keys,
    upstreams: Record.map(upstreams, toUpstreamConfig),
    apiKeys: Record.map(lists, Array.headNonEmpty),
    ...Record.some(lists, ({ length }) => length > 1) &&
      { moreApiKeys: Record.map(lists, Array.tailNonEmpty) },
  };
};

/** `decodeConfig` leaves this out, because `host` matters only to a gateway that listens. */
export const checkHost = (settings: Settings): Either.Either<Settings, ConfigError> => {
  const { host, apiKeys, noAuth } = settings;
  if (isLoopback(host) || noAuth || !Record.isEmptyReadonlyRecord(apiKeys)) {
    return Either.right(settings);
  }
  const message = `host: anyone who can reach ${host} could use the models and run the tools. ` +
    "Set apiKeys, or pass --no-auth if something in front of Sluice authenticates.";
  return Either.left(new ConfigError({ message }));
};

/** Names the key and the cause, and never the value, which may be a secret. */
export const describeIssue = (issue: DecodeIssue): string => {
  const key = formatPath(issue.path) || "the configuration";
  // YAML reads `apiKeys: { KEY }` as a name with no value, so the name may be the secret.
  if (
    issue._tag === "WrongType" && issue.actual === null && issue.path.length === 2 &&
    issue.path[0] === "apiKeys"
  ) {
    return "apiKeys has a name with no key. Write each entry as TENANT: KEY.";
  }
  switch (issue._tag) {
    case "Missing":
      return `${key} is missing.`;
    case "Unknown":
      return `${key} is not a known key.${didYouMean(String(issue.path.at(-1)), issue.known)}`;
    case "WrongType":
      return typeof issue.actual === "string"
        ? `${key} must be ${issue.expected}.`
        : `${key} must be ${issue.expected}, not ${kindOf(issue.actual)}.`;
    case "WrongValue":
      return `${key}: expected ${issue.expected}.`;
  }
};

/** A rule that spans several keys. It gives a message if the settings break it. */
type Check = (settings: Settings) => string | undefined;

const checkKeysDiffer: Check = (settings) => {
  const tenants = new Map<string, string>();
  for (const [tenant, key] of keysOf(settings)) {
    const other = tenants.get(Redacted.value(key));
    if (other !== undefined && other !== tenant) {
      return `apiKeys.${tenant} repeats the key of '${other}'. One key is one tenant.`;
    }
    tenants.set(Redacted.value(key), tenant);
  }
  return undefined;
};

const checkReplicas: Check = ({ upstreams }) => {
  for (const [name, { replicas = [] }] of Object.entries(upstreams)) {
    const urls = replicas.map((url) => new URL(url).href);
    const repeat = urls.findIndex((url, index) => urls.indexOf(url) < index);
    if (repeat !== -1) return `upstreams.${name}.url[${repeat}] repeats an earlier replica.`;
  }
  return undefined;
};

/** A fallback may have its own, and they may form a ring, since no response tries one twice. */
const checkFallbacks: Check = ({ upstreams }) => {
  const names = Object.keys(upstreams);
  for (const [name, { fallback }] of Object.entries(upstreams)) {
    const key = `upstreams.${name}.fallback.upstream`;
    if (fallback === undefined) continue;
    if (fallback.upstream === name) return `${key} must be another upstream.`;
    if (!names.includes(fallback.upstream)) {
      return `${key}: '${fallback.upstream}' is not in upstreams.` +
        didYouMean(fallback.upstream, names);
    }
  }
  return undefined;
};

const checkLabels: Check = ({ mcpServers }) =>
  Object.hasOwn(mcpServers, OWN_LABEL)
    ? `mcpServers.${OWN_LABEL}: that label is Sluice's own. Choose another.`
    : undefined;

const checkOAuth: Check = ({ mcpServers }) => {
  for (const [label, { oauth, url }] of Object.entries(mcpServers)) {
    if (!oauth) continue;
    const problem = url === undefined
      ? "only a server with a url can use it."
      : checkOAuthKeys(oauth);
    if (problem !== undefined) return `mcpServers.${label}.oauth: ${problem}`;
  }
  return undefined;
};

const checkBuiltins: Check = ({ mcpServers, builtinTools }) => {
  const servers = new Map(Object.entries(mcpServers));
  for (const [name, builtin] of Object.entries(builtinTools)) {
    if (builtin === undefined) continue;
    const { server: label, tool } = builtin;
    const server = servers.get(label);
    if (!server) return `builtinTools.${name}.server: '${label}' is not in mcpServers.`;
    if (configAsksApproval(server.requireApproval, tool)) {
      return `builtinTools.${name}: a built-in tool cannot ask for approval. Name '${tool}' ` +
        `under mcpServers.${label}.requireApproval.never.tool_names.`;
    }
  }
  return undefined;
};

const checkTenantNames: Check = (settings) => {
  const { tenantLimits, mcpServers, upstreams } = settings;
  const mentions = [
    ...Object.keys(tenantLimits).filter((tenant) => tenant !== EVERY_TENANT)
      .map((tenant) => ({ key: "tenantLimits", tenant })),
    ...Object.entries({ mcpServers, upstreams }).flatMap(([block, servers]) =>
      Object.entries<Pick<UpstreamConfig, "tenants">>(servers).flatMap(([name, { tenants = [] }]) =>
        tenants.map((tenant) => ({ key: `${block}.${name}.tenants`, tenant }))
      )
    ),
  ];
  for (const { key, tenant } of mentions) {
    const problem = checkTenantName(tenant, settings);
    if (problem !== undefined) return `${key}: ${problem}`;
  }
  return undefined;
};

const checkOrigins: Check = ({ allowOrigins, apiKeys }) =>
  allowOrigins.includes("*") && Record.isEmptyReadonlyRecord(apiKeys)
    ? "allowOrigins: '*' needs apiKeys, or any web page could run your tools."
    : undefined;

/** A body larger than `inFlight` could never be admitted, yet its client would be told to retry. */
const checkInFlight: Check = ({ limits }) => {
  const larger = (["requestSize", "messageSize"] as const)
    .find((name) => limits[name] > limits.inFlight);
  return larger && `limits.inFlight must be at least limits.${larger}.`;
};
