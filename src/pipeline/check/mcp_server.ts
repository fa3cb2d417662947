// Says what an MCP server's list of tools, or its failure to give one, means for its config.
import { Array, type Either } from "effect";
import type { McpServerConfig, Settings } from "../../domain/config/schema.ts";
import { didYouMean } from "../../domain/config/suggest.ts";
import { quote } from "../../domain/text.ts";
import { isNameList, type ListedTool } from "../../domain/tools/mcp_server.ts";
import { asksForLogin, loginRequestIn } from "../../domain/tools/sign_in.ts";
import type { McpError } from "../../services/tools/mcp/connection.ts";
import { type CheckResult, describeList, fail, ok, warn } from "./result.ts";

/** There is a listing for each sign-in that was tried. `output` is what a crashed server wrote. */
export const checkListings = (
  [label, config]: readonly [label: string, config: McpServerConfig],
  settings: Settings,
  listings: ReadonlyArray<Either.Either<ReadonlyArray<ListedTool>, McpError>>,
  output: ReadonlyArray<string> = [],
): CheckResult => {
  const [errors, [tools]] = Array.separate(listings);
  const failures = Array.dedupeWith(errors, (a, b) => a.message === b.message)
    .map((error) => failure(error, config, output));
  const names = tools?.map(({ name }) => name);
  const listed = names ? [checkNames(names, toolReferences(label, config, settings))] : [];
  // If it serves some tenants, the others' failures are only warnings.
  const rest = failures.map((result): CheckResult =>
    config.optional || tools ? { ...result, status: "warn" } : result
  );
  return { ...[...listed, ...rest].reduce(combine), ...tools && { tools } };
};

const combine = (first: CheckResult, next: CheckResult): CheckResult => ({
  status: first.status === "ok" ? next.status : first.status,
  message: `${first.message}\n${next.message}`,
  advice: first.advice ?? next.advice,
  forTenant: first.status === "ok" ? next.forTenant : first.forTenant,
});

/** A token that is refused or lacks a scope, and an authorization server that is down. */
const OAUTH_STATUSES = [401, 403, 502];

const failure = (
  error: McpError,
  config: McpServerConfig,
  output: ReadonlyArray<string>,
): CheckResult => {
  const summary = [error.message, ...output].join("\n");
  const failWith = (message: string, advice: string, tenantAdvice?: string) => ({
    ...fail(summary, advice),
    forTenant: { message, advice: tenantAdvice },
  });
  if (config.command !== undefined) {
    const install = (program: string) => `Install ${program}, or correct its command and cwd.`;
    return error.message.includes("ENOENT")
      ? failWith("It cannot be started.", install(quote(config.command)), install("its program"))
      : failWith(
        NO_TOOLS,
        "Correct its command, args or env. It must speak MCP on standard input and output.",
      );
  }
  if (asksForLogin(error.message)) {
    return failWith(
      `It needs a sign-in. ${loginRequestIn(error.message)}`,
      "Run that command, with the same config and store as this one.",
    );
  }
  if (
    (config.oauth || error.unsent) && error.reason === "Http" &&
    OAUTH_STATUSES.includes(error.code ?? 0)
  ) {
    return failWith(
      "Sluice has no token that it accepts.",
      "Correct its oauth keys or allowNet, or see to the authorization server.",
    );
  }
  if (error.code !== 401 && error.code !== 403) {
    return failWith(
      NO_TOOLS,
      "Start the server, or correct its url, which often ends in /mcp or /sse.",
    );
  }
  const result = config.forwardHeaders.length > 0
    ? warn(summary, "Nothing, if callers bring the credentials: a check has no headers to forward.")
    : fail(summary, "Put credentials that the server accepts in its headers.");
  return { ...result, forTenant: { message: "It refuses Sluice's credentials." } };
};

const NO_TOOLS = "It does not answer with its tools.";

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
  // `allowedTools` may hide some of the names from a tenant.
  if (unknownTools.length === 0) return { ...ok(summary), forTenant: { message: "It works." } };
  const forTenant = {
    message: "The config names a tool that it does not have.",
    advice: "Run sluice check to see which, and correct the name.",
  };
  return { ...fail(summary, unknownTools.join("\n")), forTenant };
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
