import { Either, Record, Redacted } from "effect";
import { distance } from "fastest-levenshtein";
import { decode, type DecodeIssue, formatPath, kindOf } from "../decode.ts";
import { ConfigError } from "../errors.ts";
import { isLoopback } from "../hosts.ts";
import { configAsksApproval } from "../tools/mcp_server.ts";
import { OWN_LABEL } from "../tools/names.ts";
import { GatewayConfig, type Settings } from "./schema.ts";
import { EVERY_TENANT } from "./tenants.ts";

/** Checks a configuration and fills in its defaults. */
export const decodeConfig = (config: unknown): Either.Either<Settings, ConfigError> =>
  decode(GatewayConfig, config, { onExcessProperty: "error" }).pipe(
    Either.mapLeft(describeIssue),
    Either.flatMap(checkKeysDiffer),
    Either.flatMap(checkServers),
    Either.flatMap(checkTenantNames),
    Either.flatMap(checkOrigins),
    Either.flatMap(checkInFlight),
    Either.mapLeft((message) => new ConfigError({ message })),
  );

/** Names the key and the cause, and never the value, which may be a secret. */
export const describeIssue = (fault: DecodeIssue): string => {
  const key = formatPath(fault.path) || "the configuration";
  switch (fault._tag) {
    case "Missing":
      return `${key} is missing.`;
    case "Unknown":
      return `${key} is not a known key. Did you mean '${
        nearest(String(fault.path.at(-1)), fault.known)
      }'?`;
    case "WrongType":
      return typeof fault.actual === "string"
        ? `${key} must be ${fault.expected}.`
        : `${key} must be ${fault.expected}, not ${kindOf(fault.actual)}.`;
    case "WrongValue":
      return `${key}: expected ${fault.expected}.`;
  }
};

const checkKeysDiffer = (settings: Settings): Either.Either<Settings, string> => {
  const tenants = new Map<string, string>();
  for (const [tenant, key] of Object.entries(settings.apiKeys)) {
    const other = tenants.get(Redacted.value(key));
    if (other !== undefined) {
      return Either.left(`apiKeys.${tenant} repeats the key of '${other}'. One key is one tenant.`);
    }
    tenants.set(Redacted.value(key), tenant);
  }
  return Either.right(settings);
};

const checkServers = (settings: Settings): Either.Either<Settings, string> => {
  const servers = new Map(Object.entries(settings.mcpServers));
  if (servers.has(OWN_LABEL)) {
    return Either.left(
      `mcpServers.${OWN_LABEL}: that label is Sluice's own. Choose another.`,
    );
  }
  for (const [name, route] of Object.entries(settings.builtinTools)) {
    if (route === undefined) continue;
    const server = servers.get(route.server);
    if (server === undefined) {
      return Either.left(`builtinTools.${name}.server: '${route.server}' is not in mcpServers.`);
    }
    if (configAsksApproval(server.requireApproval, route.tool)) {
      return Either.left(
        `builtinTools.${name}: a built-in tool cannot ask for approval. Name '${route.tool}' ` +
          `under mcpServers.${route.server}.requireApproval.never.tool_names.`,
      );
    }
  }
  return Either.right(settings);
};

/** Without keys any name may be right, since a program that embeds Sluice names its own tenants. */
const checkTenantNames = (settings: Settings): Either.Either<Settings, string> => {
  const known = Object.keys(settings.apiKeys);
  const mentions = [
    ...Object.keys(settings.tenantLimits).filter((tenant) => tenant !== EVERY_TENANT)
      .map((tenant) => ({ key: "tenantLimits", tenant })),
    ...Object.entries(settings.mcpServers).flatMap(([label, { tenants = [] }]) =>
      tenants.map((tenant) => ({ key: `mcpServers.${label}.tenants`, tenant }))
    ),
  ];
  const stray = mentions.find(({ tenant }) => !known.includes(tenant));
  return stray === undefined || known.length === 0 ? Either.right(settings) : Either.left(
    `${stray.key}: '${stray.tenant}' is not in apiKeys. ` +
      `Did you mean '${nearest(stray.tenant, known)}'?`,
  );
};

const checkOrigins = (settings: Settings): Either.Either<Settings, string> =>
  settings.allowOrigins.includes("*") && Record.isEmptyReadonlyRecord(settings.apiKeys)
    ? Either.left("allowOrigins: '*' needs apiKeys, or any web page could run your tools.")
    : Either.right(settings);

/** What could never fit would be told to try again for ever. */
const checkInFlight = (settings: Settings): Either.Either<Settings, string> => {
  const { limits } = settings;
  const larger = (["requestSize", "messageSize"] as const)
    .find((name) => limits[name] > limits.inFlight);
  return larger === undefined
    ? Either.right(settings)
    : Either.left(`limits.inFlight must be at least limits.${larger}.`);
};

/** Apart from `decodeConfig`, since `host` means nothing to a gateway that does not listen. */
export const checkHost = (settings: Settings): Either.Either<Settings, ConfigError> => {
  const { host, apiKeys, noAuth } = settings;
  if (isLoopback(host) || noAuth || !Record.isEmptyReadonlyRecord(apiKeys)) {
    return Either.right(settings);
  }
  const message = `host: anyone who can reach ${host} could use the models and run the tools. ` +
    "Set apiKeys, or pass --no-auth if something in front of Sluice authenticates.";
  return Either.left(new ConfigError({ message }));
};

const sorted = (word: string) => word.split("").sort().join("");

/** Swapped letters are two edits, so comparing them in any order breaks ties: "prot" is "port". */
const gap = (a: string, b: string) => distance(a, b) + distance(sorted(a), sorted(b));

/** The name that was most likely meant by a misspelt one. */
export const nearest = (misspelt: string, names: ReadonlyArray<string>): string => {
  const gaps = names.map((name) => gap(misspelt.toLowerCase(), name.toLowerCase()));
  return names[gaps.indexOf(Math.min(...gaps))] ?? "";
};
