import { Array, Context, Effect, Either, Layer, Record } from "effect";
import { DEFAULT_TENANT } from "../../domain/caller.ts";
import type { McpServerConfig, Settings } from "../../domain/config/schema.ts";
import { didYouMean } from "../../domain/config/suggest.ts";
import { quote } from "../../domain/text.ts";
import { type Binding, isNameList } from "../../domain/tools/mcp_server.ts";
import { asksForLogin } from "../../domain/tools/sign_in.ts";
import { bindConfiguredServer } from "../../pipeline/prepare/tools/bindings.ts";
import { Config } from "../../services/config.ts";
import { CredentialStore, makeCredentials } from "../../services/store/credential_store.ts";
import type { McpError } from "../../services/tools/mcp/connection.ts";
import { McpClients } from "../../services/tools/mcp/mcp_clients.ts";
import { signInId } from "../../services/tools/mcp/oauth/grant.ts";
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
    const options = { settings, tenant: DEFAULT_TENANT, headers: {}, thread: "" };
    const binding = yield* Effect.orDie(bindConfiguredServer(label, options));
    // A crashed server's output is logged, and often says what is missing.
    const logged = new Set<string>();
    const listings = yield* listWithEachSignIn(binding, tenantsOf(config, settings)).pipe(
      redirectLogs((message) => logged.add(message)),
    );
    const [errors, [tools]] = Array.separate(listings);
    const failures = Array.dedupeWith(errors, (a, b) => a.message === b.message)
      .map((error) => failure(error, config, [...logged]));
    const names = tools?.map(({ name }) => name);
    const listed = names ? [checkNames(names, toolReferences(label, config, settings))] : [];
    // If it serves some tenants, the others' failures are only warnings.
    const rest = failures.map((result): CheckResult =>
      config.optional || tools ? { ...result, status: "warn" } : result
    );
    return { ...[...listed, ...rest].reduce(combine), ...tools && { tools } };
  });

const combine = (first: CheckResult, next: CheckResult): CheckResult => ({
  status: first.status === "ok" ? next.status : first.status,
  message: `${first.message}\n${next.message}`,
  advice: first.advice ?? next.advice,
});

/** The tenants that could have a sign-in of their own. */
const tenantsOf = ({ isolation, tenants }: McpServerConfig, { apiKeys }: Settings) => {
  if (isolation === "shared") return [];
  return tenants ??
    (Record.isEmptyReadonlyRecord(apiKeys) ? [DEFAULT_TENANT] : Object.keys(apiKeys));
};

const TENANTS_AT_ONCE = 4;

/** Lists the tools with the sign-in for all tenants, and as each tenant that does not use that one. */
const listWithEachSignIn = Effect.fnUntraced(
  function* (binding: Binding, tenants: ReadonlyArray<string>) {
    const { endpoint } = binding;
    const oauth = endpoint._tag === "Http" ? endpoint.oauth : undefined;
    if (endpoint._tag === "Stdio" || oauth === undefined) return [yield* listTools(binding)];
    // A store that cannot be opened has a line of its own.
    const credentials = yield* Layer.build(credentialsLayer).pipe(
      Effect.map(Context.get(CredentialStore)),
      Effect.orElse(() => makeCredentials()),
    );
    const listAs = (tenant?: string) =>
      Effect.provideService(listTools({ ...binding, tenant }), CredentialStore, credentials);
    const withOwn = yield* Effect.filter(
      tenants,
      (tenant) =>
        credentials.find([signInId({ endpoint, oauth }, tenant)]).pipe(
          Effect.match({ onSuccess: ({ version }) => version !== "", onFailure: () => false }),
        ),
    );
    const forAll = yield* listAs();
    if (withOwn.length === 0) return [forAll];
    const each = yield* Effect.forEach(Either.isLeft(forAll) ? tenants : withOwn, listAs, {
      concurrency: TENANTS_AT_ONCE,
    });
    return Either.isLeft(forAll) ? each : [forAll, ...each];
  },
  Effect.scoped,
);

const listTools = (binding: Binding) =>
  Effect.flatMap(McpClients, (clients) => clients.listTools(binding)).pipe(
    Effect.provide(McpClients.layer),
    Effect.either,
  );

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
  if (asksForLogin(error.message)) {
    return fail(summary, "Run that command, with the same config and store as this one.");
  }
  if (
    (config.oauth || error.unsent) && error.reason === "Http" &&
    OAUTH_STATUSES.includes(error.code ?? 0)
  ) {
    return fail(summary, "Correct its oauth keys or allowNet, or see to the authorization server.");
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
