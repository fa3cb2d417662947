// Binds each MCP server of a request to its endpoint, headers and rules.
import { Effect, Either, Record, Redacted } from "effect";
import type { ApiCaller } from "../../../domain/caller.ts";
import type { McpServerConfig, Settings } from "../../../domain/config/schema.ts";
import { eitherFn, type EitherGen } from "../../../domain/either.ts";
import { notFound, type RequestError } from "../../../domain/errors.ts";
import { type HeaderMap, lowerCaseNames } from "../../../domain/headers.ts";
import { findAllowed } from "../../../domain/hosts.ts";
import { digest } from "../../../domain/ids.ts";
import type { McpTool } from "../../../domain/responses/tools.ts";
import { quote } from "../../../domain/text.ts";
import type { AppTools } from "../../../domain/tools/app/groups.ts";
import type {
  AnyBinding,
  AppBinding,
  AppTool,
  Binding,
  OAuthSettings,
  ToolRules,
} from "../../../domain/tools/mcp_server.ts";
import { OWN_LABEL } from "../../../domain/tools/names.ts";
import { allowedServerVersion, serverVersion } from "../../../domain/tools/server_version.ts";
import { invalidParam } from "../request.ts";

export interface BindOptions extends Pick<ApiCaller, "disabledTools" | "deferByTool"> {
  readonly settings: Settings;
  readonly appTools?: AppTools;
  readonly tenant: string;
  /** The caller's HTTP headers. */
  readonly headers: HeaderMap;
  readonly thread: string;
  /** Whether to add the servers that the config attaches, and the application's tools. */
  readonly attach: boolean;
  readonly cannotApprove?: boolean;
}

/** An `mcp` tool of the request, and its path there. */
export interface NamedServer {
  readonly tool: McpTool;
  readonly param: string;
}

/** A server of the config, and its key there. */
type Configured = readonly [name: string, config: McpServerConfig];

interface Bindings {
  readonly all: ReadonlyArray<AnyBinding>;
  /** The binding of a configured server, which is added to `all` if it has none yet. */
  readonly forBuiltin: (name: string) => Binding;
}

/**
 * Makes one binding for each server that the request names or the config attaches. A server never
 * has two, so no way of reaching it can skip its headers.
 */
export const bindServers = eitherFn(function* (
  named: ReadonlyArray<NamedServer>,
  options: BindOptions,
): EitherGen<Bindings, RequestError> {
  const all: Array<AnyBinding> = [];
  const labels = new Set<string>();
  const byConfig = new Map<string, Binding>();
  const add = (binding: AnyBinding) => {
    all.push(binding);
    labels.add(binding.label);
  };
  const addServer = (binding: Binding) => {
    add(binding);
    if (binding.configKey !== undefined) byConfig.set(binding.configKey, binding);
    return binding;
  };

  for (const server of named) {
    const label = server.tool.server_label;
    if (label === OWN_LABEL) {
      yield* invalid(server, "server_label", "that label is Sluice's own.");
    }
    const appTools = server.tool.server_url == null ? options.appTools?.get(label) : undefined;
    const configured = appTools ? undefined : yield* findConfigured(server, options.settings);
    if (labels.has(label) || (configured && byConfig.has(configured[0]))) {
      yield* invalid(server, "server_label", `the server ${quote(label)} is named twice.`);
    }
    if (appTools) add(bindApp(options, label, appTools, server));
    else addServer(bind(options, label, configured, server));
  }
  for (const configured of Object.entries(options.settings.mcpServers)) {
    const [name, { attach }] = configured;
    // If the request uses this label for a server of its own, the configured one is not attached.
    if (attach && options.attach && !byConfig.has(name) && !labels.has(name)) {
      addServer(bind(options, name, configured, undefined));
    }
  }
  for (const [label, tools] of options.appTools ?? []) {
    if (options.attach && !labels.has(label)) add(bindApp(options, label, tools, undefined));
  }
  const forBuiltin = (name: string) => {
    const configured = configuredAs(name, options.settings);
    return byConfig.get(name) ??
      addServer({ ...bind(options, name, configured, undefined), builtinsOnly: true });
  };
  return { all, forBuiltin };
});

/** Binds a configured server by its label, as a request that names it would. */
export const bindConfiguredServer = (
  label: string,
  options: Omit<BindOptions, "attach" | "appTools">,
): Effect.Effect<Binding, RequestError> => {
  const tool = { type: "mcp", server_label: label, require_approval: "never" } as const;
  const configured = configuredAs(label, options.settings);
  return configured
    ? Effect.succeed(
      bind({ ...options, attach: false }, label, configured, { tool, param: "label" }),
    )
    : Effect.fail(notFound(`No MCP server ${quote(label)} is configured.`));
};

const configuredAs = (label: string, { mcpServers }: Settings): Configured | undefined =>
  Object.entries(mcpServers).find(([name]) => name === label);

const invalid = ({ param }: NamedServer, field: string, why: string) =>
  Either.left(invalidParam(`${param}.${field}`, why));

/** A configured server is the same server when it is named by URL, so its rules still apply. */
const findConfigured = (
  server: NamedServer,
  settings: Settings,
): Either.Either<Configured | undefined, RequestError> => {
  const { server_label: label, server_url: url, connector_id } = server.tool;
  const byLabel = configuredAs(label, settings);
  if (url != null) {
    const atUrl = ([, config]: Configured) => config.url !== undefined && sameUrl(config.url, url);
    return Either.right(
      byLabel && atUrl(byLabel) ? byLabel : Object.entries(settings.mcpServers).find(atUrl),
    );
  }
  if (byLabel) return Either.right(byLabel);
  if (connector_id != null) {
    return invalid(server, "connector_id", "only OpenAI has connectors. Give a 'server_url'.");
  }
  const why = `no MCP server ${quote(label)} is configured, and there is no 'server_url'.`;
  return invalid(server, "server_label", why);
};

const sameUrl = (a: string, b: string): boolean => {
  const normalize = ({ origin, pathname, search }: URL) =>
    origin + pathname.replace(/\/$/, "") + search;
  return normalize(new URL(a)) === normalize(new URL(b));
};

const bind = (
  options: BindOptions,
  label: string,
  configured: Configured | undefined,
  named: NamedServer | undefined,
): Binding => {
  const [name, config] = configured ?? [];
  const endpoint = endpointOf(options, configured, named?.tool);
  const isolation = config?.isolation ?? "tenant";
  const version = versionOf(configured, endpoint, options.settings);
  return {
    ...rulesOf(options, label, config, named),
    configKey: name,
    version,
    optional: config?.optional,
    endpoint,
    poolKey: digest(JSON.stringify([
      version,
      endpoint._tag === "Http" &&
      [endpoint.url, Object.entries(Redacted.value(endpoint.headers)).sort()],
      isolation !== "shared" && options.tenant,
      isolation === "conversation" && options.thread,
    ])),
    tenant: isolation === "shared" ? undefined : options.tenant,
    perConversation: isolation === "conversation",
    parallel: config?.parallel ?? false,
    silence: config?.timeout ?? options.settings.limits.toolSilence,
  };
};

const versionOf = (
  configured: Configured | undefined,
  endpoint: Binding["endpoint"],
  settings: Settings,
): string | undefined => {
  if (configured) return serverVersion(...configured);
  const rule = endpoint._tag === "Http" ? findAllowed(settings.allowNet, endpoint.url) : undefined;
  return rule && allowedServerVersion(rule);
};

const bindApp = (
  options: BindOptions,
  label: string,
  tools: ReadonlyArray<AppTool>,
  named: NamedServer | undefined,
): AppBinding => {
  const tool_names = tools.filter((tool) => tool.needsApproval).map(({ name }) => name);
  const requireApproval = { always: { tool_names } };
  return { ...rulesOf(options, label, { requireApproval }, named), tools };
};

const rulesOf = (
  options: BindOptions,
  label: string,
  config: Pick<McpServerConfig, "allowedTools" | "defer" | "requireApproval"> | undefined,
  named: NamedServer | undefined,
): ToolRules => ({
  label,
  description: named?.tool.server_description ?? undefined,
  param: named?.param,
  builtinsOnly: false,
  allowed: [config?.allowedTools, named?.tool.allowed_tools].filter((filter) => filter != null),
  disabled: options.disabledTools?.get(label),
  // SDKs send `false` when their user has said nothing.
  defer: named?.tool.defer_loading === true ? true : config?.defer,
  deferByTool: options.deferByTool?.get(label),
  approval: {
    config: config?.requireApproval ?? "never",
    request: named ? named.tool.require_approval ?? "always" : "never",
  },
  cannotApprove: options.cannotApprove,
});

const endpointOf = (
  options: BindOptions,
  configured: Configured | undefined,
  tool: McpTool | undefined,
): Binding["endpoint"] => {
  const config = configured?.[1];
  if (config?.command !== undefined) {
    const { command, args, cwd, env = Redacted.make({}) } = config;
    return { _tag: "Stdio", command, args, cwd, env };
  }
  const url = new URL(config?.url ?? tool?.server_url ?? "");
  const forwarded = (config?.forwardHeaders ?? []).map((name) => name.toLowerCase());
  // What the operator set or forwards outranks what the request's body asks for.
  const headers = {
    ...lowerCaseNames(tool?.headers ?? {}),
    ...(tool?.authorization && { authorization: bearer(tool.authorization) }),
    ...lowerCaseNames(config?.headers ? Redacted.value(config.headers) : {}),
    ...Record.filter(options.headers, (_, name) => forwarded.includes(name)),
  };
  const trusted = config !== undefined || findAllowed(options.settings.allowNet, url) !== undefined;
  const oauth = configured && !("authorization" in headers) && oauthOf(configured, forwarded);
  return { _tag: "Http", url, headers: Redacted.make(headers), trusted, ...oauth && { oauth } };
};

/** If callers are meant to bring their own tokens, one who brings none gets no stored one instead. */
const oauthOf = (
  [label, { oauth }]: Configured,
  forwarded: ReadonlyArray<string>,
): OAuthSettings | undefined =>
  oauth === false || oauth === undefined && forwarded.includes("authorization")
    ? undefined
    : { ...oauth, label, isDeclared: oauth !== undefined };

const bearer = (token: string) => /^(bearer|basic) /i.test(token) ? token : `Bearer ${token}`;
