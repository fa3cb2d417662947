import { Schema } from "effect";
import { HttpUrl } from "../headers.ts";
import { Name } from "../responses/fields.ts";
import { BUILTINS } from "../tools/builtins/table.ts";
import { Flag, named, optional, section, withDefault } from "./fields.ts";
import { parseHostRule } from "./host_rule.ts";
import { Limits, TenantLimits } from "./limits.ts";
import { McpServerConfig } from "./mcp_server.ts";
import { Age, wholeNumber } from "./quantities.ts";
import { StoreUrl } from "./store_url.ts";
import { UpstreamConfig } from "./upstream.ts";

export { Limits, McpServerConfig, TenantLimits, UpstreamConfig };

const BuiltinRoute = Schema.Struct({
  server: Name,
  tool: Name,
  arguments: named(
    Schema.NullOr(Name),
    "The server's name for each of OpenAI's arguments, or null to leave that one out.",
  ),
  defaults: named(Schema.Unknown, "Arguments to add to each call."),
});
export type BuiltinRoute = typeof BuiltinRoute.Type;

const BuiltinRoutes = Schema.Struct(Object.fromEntries(
  BUILTINS.map(({ name }) => [name, optional(BuiltinRoute, `The MCP tool that serves ${name}.`)]),
));

/** Spelt exactly as a browser sends it, since it is compared as text. */
const Origin = Schema.String.pipe(
  Schema.filter(
    (text) =>
      text === "*" ||
      /^[a-z-]+:\/\/[^\s/*]+$/.test(text) &&
        [text, "null"].includes(URL.parse(text)?.origin ?? ""),
    { description: "an origin in lower case with no path, such as https://app.example, or *" },
  ),
);

const HostRuleText = Schema.String.pipe(
  Schema.filter((text) => parseHostRule(text) !== undefined, {
    description: "HOST or HOST:PORT, such as 127.0.0.1:3001",
  }),
);

const ApiKey = Schema.Redacted(Schema.String.pipe(
  Schema.pattern(/^[\x21-\x7e]+$/, { description: "a key of printable ASCII with no spaces" }),
));

const SealKey = Schema.Redacted(Schema.String.pipe(
  Schema.minLength(32, { description: "a random text of at least 32 characters" }),
));

/** Redacted, since it may hold a password. */
const ProxyUrl = Schema.Redacted(Schema.String.pipe(
  Schema.filter((text) => /^https?:$/.test(URL.parse(text)?.protocol ?? ""), {
    description: "the http:// or https:// URL of a proxy",
  }),
));

const Proxies = Schema.Struct({
  http: optional(ProxyUrl, "The proxy for http:// URLs."),
  https: optional(ProxyUrl, "The proxy for https:// URLs."),
  bypass: withDefault(Schema.String, "", "Hosts to reach directly, written as in NO_PROXY."),
});

const ContextFitting = Schema.Struct({
  summarize: withDefault(Flag, true, "Whether old turns may be summarised."),
});

export const GatewayConfig = Schema.Struct({
  $schema: optional(Schema.String, "Where an editor finds this JSON Schema."),
  upstreams: named(
    UpstreamConfig,
    "Model servers by name. The first that matches serves a request.",
  ),
  mcpServers: named(McpServerConfig, "MCP servers by label."),
  builtinTools: section(BuiltinRoutes, "OpenAI's built-in tools, each served by an MCP tool."),
  apiKeys: named(ApiKey, "Each tenant's key, by the tenant's name."),
  allowNet: withDefault(
    Schema.Array(HostRuleText),
    [],
    "Private hosts that a server_url may name.",
  ),
  allowOrigins: withDefault(Schema.Array(Origin), [], "Web pages that may call Sluice."),
  limits: section(Limits, "Limits on sizes, counts and times."),
  tenantLimits: named(TenantLimits, "Limits by tenant, or under * for every tenant."),
  context: section(ContextFitting, "How a long conversation is fitted to the model's window."),
  store: withDefault(StoreUrl, { _tag: "Memory" }, "sqlite:PATH, a postgres:// URL, or memory."),
  retention: optional(Age, "How long responses and conversations are kept. By default for ever."),
  sealKeys: withDefault(Schema.Array(SealKey), [], "Secrets for encrypted_content, newest first."),
  proxy: section(Proxies, "Proxies for model servers and MCP servers."),
  publicUrl: optional(HttpUrl, "Where clients reach Sluice. Media links start with it."),
  host: withDefault(Name, "127.0.0.1", "Any address but loopback needs apiKeys or noAuth."),
  port: withDefault(wholeNumber(0, 65_535), 4100, "The port to listen on. 0 picks a free one."),
  noAuth: withDefault(Flag, false, "Allows listening beyond loopback with no apiKeys."),
  logLevel: optional(Schema.Literal("debug", "info", "warn", "error"), "By default info."),
});

/** The configuration as it is written: the config file's keys, as an object. */
export type GatewayConfig = typeof GatewayConfig.Encoded;

/** The configuration once it is checked and its defaults are filled in. */
export type Settings = typeof GatewayConfig.Type;
