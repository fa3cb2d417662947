// Who the tenants are, and which keys, limits and servers each of them has.
import { Option, Record, Redacted } from "effect";
import { DEFAULT_TENANT } from "../caller.ts";
import { quote } from "../text.ts";
import type { Settings, TenantLimits } from "./schema.ts";
import { didYouMean } from "./suggest.ts";

/** The key in `tenantLimits` whose limits apply to each tenant that does not set its own. */
export const EVERY_TENANT = "*";

/** Whether there are other tenants, for whom each tenant must leave room. */
export const hasManyTenants = ({ apiKeys }: Settings): boolean => Record.size(apiKeys) > 1;

/** The tenants that `sluice serve` can be called by. */
export const allTenants = ({ apiKeys }: Settings): ReadonlyArray<string> =>
  Record.isEmptyReadonlyRecord(apiKeys) ? [DEFAULT_TENANT] : Object.keys(apiKeys);

/** Every API key, with its tenant. */
export const keysOf = (
  { apiKeys, moreApiKeys = {} }: Settings,
): ReadonlyArray<readonly [tenant: string, key: Redacted.Redacted]> =>
  Object.entries(apiKeys).flatMap(([tenant, first]) =>
    [first, ...Option.getOrElse(Record.get(moreApiKeys, tenant), () => [])]
      .map((key) => [tenant, key] as const)
  );

/**
 * Says what is wrong with a name that is no tenant's. With no `apiKeys` any name is valid, because a
 * program that embeds Sluice names its tenants.
 */
export const checkTenantName = (name: string, settings: Settings): string | undefined => {
  const known = Object.keys(settings.apiKeys);
  if (known.length === 0 || known.includes(name)) return undefined;
  // A key is a secret, and is easily written where its tenant's name belongs.
  const [owner] = keysOf(settings).find(([, key]) => Redacted.value(key) === name) ?? [];
  return owner === undefined
    ? `${quote(name)} is not in apiKeys.${didYouMean(name, known)}`
    : `write the tenant's name, ${quote(owner)}, and not its key.`;
};

/** Whether an upstream or an MCP server exists for a tenant. */
export const isOpenTo = (
  tenant: string,
  { tenants }: { readonly tenants?: ReadonlyArray<string> },
): boolean => tenants?.includes(tenant) ?? true;

export const limitsOf = ({ tenantLimits }: Settings, tenant: string): TenantLimits => {
  const own = Object.hasOwn(tenantLimits, tenant) ? tenantLimits[tenant] : undefined;
  const shared = tenantLimits[EVERY_TENANT];
  return {
    openResponses: own?.openResponses ?? shared?.openResponses,
    responsesPerMinute: own?.responsesPerMinute ?? shared?.responsesPerMinute,
    tokensPerDay: own?.tokensPerDay ?? shared?.tokensPerDay,
  };
};

/**
 * The settings as one tenant sees them: without other tenants' MCP servers, or the built-in tools
 * that those serve. Requests are prepared from these, so they cannot reach such a server at all.
 */
export const settingsFor = (tenant: string) => (settings: Settings): Settings => {
  const mcpServers = Record.filter(settings.mcpServers, (server) => isOpenTo(tenant, server));
  const builtinTools = Record.filter(
    settings.builtinTools,
    (builtin) => builtin !== undefined && Object.hasOwn(mcpServers, builtin.server),
  );
  return { ...settings, mcpServers, builtinTools };
};
