import { Record } from "effect";
import type { Settings, TenantLimits } from "./schema.ts";

/** The key in `tenantLimits` whose limits apply to each tenant that does not set its own. */
export const EVERY_TENANT = "*";

export const limitsOf = ({ tenantLimits }: Settings, tenant: string): TenantLimits => {
  const own = Object.hasOwn(tenantLimits, tenant) ? tenantLimits[tenant] : undefined;
  const shared = tenantLimits[EVERY_TENANT];
  return {
    openResponses: own?.openResponses ?? shared?.openResponses,
    responsesPerMinute: own?.responsesPerMinute ?? shared?.responsesPerMinute,
  };
};

/**
 * The settings without the servers that are kept for other tenants, or the built-in tools that
 * those serve. A request is prepared from these, so no way of naming such a server can find it.
 */
export const settingsFor = (tenant: string) => (settings: Settings): Settings => {
  const mcpServers = Record.filter(
    settings.mcpServers,
    ({ tenants }) => tenants?.includes(tenant) ?? true,
  );
  const builtinTools = Record.filter(
    settings.builtinTools,
    (route) => route !== undefined && Object.hasOwn(mcpServers, route.server),
  );
  return { ...settings, mcpServers, builtinTools };
};
