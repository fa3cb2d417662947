import { Array, Effect, Either, Layer, Record } from "effect";
import { DEFAULT_TENANT } from "../../domain/caller.ts";
import type { McpServerConfig, Settings } from "../../domain/config/schema.ts";
import { didYouMean } from "../../domain/config/suggest.ts";
import { quote } from "../../domain/text.ts";
import { isNameList, type ListedTool } from "../../domain/tools/mcp_server.ts";
import { asksForLogin } from "../../domain/tools/sign_in.ts";
import { bindConfiguredServer } from "../../pipeline/prepare/tools/bindings.ts";
import { Config } from "../../services/config.ts";
import type { McpError } from "../../services/tools/mcp/connection.ts";
import { McpClients } from "../../services/tools/mcp/mcp_clients.ts";
import { redirectLogs } from "../logging.ts";
import { credentialsLayer } from "../store.ts";
import { type CheckResult, describeList, fail, ok, warn } from "./result.ts";

/** Connects to a server, lists its tools, and stops it again. It calls none of them. */
export const checkMcpServer = (
  label: string,
  config: McpServerConfig,
): Effect.Effect<CheckResult, never, Config> =>
  Effect.gen(function* () {
    const settings = yield* Config;
    // A crashed server's output is logged, and often says what is missing.
    const logged = new Set<string>();
    const listAs = (tenant?: string) =>
      redirectLogs((message) => logged.add(message))(listTools(label, tenant));
    const report = (tools: ReadonlyArray<ListedTool>): CheckResult => {
      const names = tools.map(({ name }) => name);
      return { ...checkNames(names, toolReferences(label, config, settings)), tools };
    };
    const unlisted = (result: CheckResult): CheckResult =>
      config.optional ? { ...result, status: "warn" } : result;
    const listed = yield* listAs();
    if (Either.isRight(listed)) return report(listed.right);
    if (!asksForLogin(listed.left.message)) {
      return unlisted(failure(listed.left, config, [...logged]));
    }

    // There is no sign-in for all tenants, but each may have its own.
    const tenants = config.isolation === "shared" ? [] : config.tenants ?? tenantsOf(settings);
    const own = yield* Effect.forEach(tenants, listAs, { concurrency: TENANTS_AT_ONCE });
    const [errors, [tools]] = Array.separate(own);
    if (tools === undefined) return unlisted(fail(listed.left.message, LOGIN_ADVICE));
    const result = report(tools);
    if (errors.length === 0 || result.status === "fail") return result;
    const messages = [result.message, ...new Set(errors.map(({ message }) => message))];
    return { ...warn(messages.join("\n"), LOGIN_ADVICE), tools };
  });

const TENANTS_AT_ONCE = 4;

const LOGIN_ADVICE = "Run that command, with the same config and store as this one.";

const tenantsOf = ({ apiKeys }: Settings) =>
  Record.isEmptyReadonlyRecord(apiKeys) ? [DEFAULT_TENANT] : Object.keys(apiKeys);

/** With no tenant, it uses the sign-in for all of them. */
const listTools = Effect.fnUntraced(function* (label: string, tenant: string | undefined) {
  const options = { settings: yield* Config, tenant: DEFAULT_TENANT, headers: {}, thread: "" };
  const binding = { ...yield* Effect.orDie(bindConfiguredServer(label, options)), tenant };
  // A store that cannot be opened has a line of its own.
  const credentials: Layer.Layer<never, never, Config> =
    binding.endpoint._tag === "Http" && binding.endpoint.oauth
      ? Layer.catchAll(credentialsLayer, () => Layer.empty)
      : Layer.empty;
  return yield* Effect.flatMap(McpClients, (clients) => clients.listTools(binding)).pipe(
    Effect.provide(credentials),
    Effect.provide(McpClients.layer),
    Effect.either,
  );
});

/** A token that is refused or lacks a scope, and an authorization server that is down. */
const OAUTH_STATUSES = [401, 403, 502];

const failure = (error: McpError, config: McpServerConfig, logged: ReadonlyArray<string>) => {
  const output = logged.flatMap((entry) => entry.split("\n").slice(1));
  const summary = [error.message, ...output].join("\n");
  if (config.command !== undefined) {
    return fail(
      summary,
      error.message.includes("ENOENT")
        ? `Install ${quote(config.command)}, or correct its command and cwd.`
        : "Correct its command, args or env. It must speak MCP on standard input and output.",
    );
  }
  if (config.oauth && error.reason === "Http" && OAUTH_STATUSES.includes(error.code ?? 0)) {
    return fail(summary, "Correct its oauth keys, or see to the authorization server.");
  }
  if (error.code !== 401 && error.code !== 403) {
    return fail(summary, "Start the server, or correct its url, which often ends in /mcp or /sse.");
  }
  return config.forwardHeaders.length > 0
    ? warn(summary, "Nothing, if callers bring the credentials: a check has no headers to forward.")
    : fail(summary, "Put credentials that the server accepts in its headers.");
};

interface ToolReference {
  readonly key: string;
  readonly tool: string;
}

/** A misspelt name hides a tool, or lets one run without the approval that was meant for it. */
const checkNames = (tools: ReadonlyArray<string>, references: ReadonlyArray<ToolReference>) => {
  const summary = describeList(tools, "tool");
  const unknownTools = references.filter(({ tool }) => !tools.includes(tool)).map(({ key, tool }) =>
    `${key} names ${quote(tool)}, which is not among them.${didYouMean(tool, tools)}`
  );
  return unknownTools.length === 0 ? ok(summary) : fail(summary, unknownTools.join("\n"));
};

const toolReferences = (label: string, config: McpServerConfig, { builtinTools }: Settings) => {
  const { allowedTools = [], requireApproval } = config;
  const under = (key: string, tools: ReadonlyArray<string> | null | undefined) =>
    (tools ?? []).map((tool) => ({ key, tool }));
  const filters = typeof requireApproval === "string" ? [] : Object.values(requireApproval);
  return [
    ...under("allowedTools", isNameList(allowedTools) ? allowedTools : allowedTools.tool_names),
    ...filters.flatMap((filter) => under("requireApproval", filter?.tool_names)),
    ...Object.entries(builtinTools).flatMap(([name, route]) =>
      route?.server === label ? under(`builtinTools.${name}.tool`, [route.tool]) : []
    ),
  ];
};
