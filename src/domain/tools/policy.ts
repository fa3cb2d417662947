import type { AllowedTools, RequireApproval, ToolFilter } from "../responses/tools.ts";
import type { Binding, ListedTool } from "./mcp_server.ts";

/** The tools of a server that a binding lets the model see. */
export const offeredTools = (
  binding: Binding,
  tools: ReadonlyArray<ListedTool>,
): ReadonlyArray<ListedTool> => {
  const filters = binding.allowed.map(allows);
  const asks = needsApprovalIn(binding);
  // A request that did not name the server does not expect to be asked about it.
  const canAsk = binding.param !== undefined;
  return tools.filter((tool) => filters.every((test) => test(tool)) && (canAsk || !asks(tool)));
};

/** Tells which of a binding's tools need approval. */
export const needsApprovalIn = ({ approval }: Binding): ToolPredicate => {
  const byConfig = requires(approval.config, false);
  const byRequest = requires(approval.request, true);
  return (tool) => byConfig(tool) || byRequest(tool);
};

/** Whether the config could ask for approval of a tool that has not been listed yet. */
export const configAsksApproval = (policy: RequireApproval, name: string): boolean =>
  [true, false].some((readOnly) => requires(policy, false)({ name, readOnly }));

type ToolPredicate = (tool: Pick<ListedTool, "name" | "readOnly">) => boolean;

export const isNameList = (allowed: AllowedTools): allowed is ReadonlyArray<string> =>
  Array.isArray(allowed);

const allows = (allowed: AllowedTools): ToolPredicate =>
  matches(isNameList(allowed) ? { tool_names: allowed } : allowed, true);

/** `otherwise` decides for the tools that a policy with only an `always` filter leaves out. */
const requires = (policy: RequireApproval, otherwise: boolean): ToolPredicate => {
  if (typeof policy === "string") return () => policy === "always";
  const always = matches(policy.always ?? {}, false);
  const never = matches(policy.never ?? {}, !otherwise);
  return (tool) => always(tool) || !never(tool);
};

/** A filter's conditions must all hold. With none, it gives `whenBlank`. */
const matches = ({ tool_names, read_only }: ToolFilter, whenBlank: boolean): ToolPredicate => {
  // OpenAI echoes `{read_only: true}` with `tool_names: []`, and clients send the echo back.
  const byName = tool_names != null && (tool_names.length > 0 || read_only == null);
  if (!byName && read_only == null) return () => whenBlank;
  const names = new Set(tool_names);
  return (tool) =>
    (!byName || names.has(tool.name)) && (read_only == null || read_only === tool.readOnly);
};
