// Offers the gateway's tools to the model as functions.
import type { ToolName } from "../../domain/conversation/context.ts";
import type { FunctionTool } from "../../domain/responses/tools.ts";
import { describeToolGroup, NOT_STRICT } from "../../domain/tools/client_tools.ts";
import { type ListedTool, needsApprovalIn, type ToolRules } from "../../domain/tools/mcp_server.ts";
import { aliasOf } from "../../domain/tools/names.ts";
import { asDefinition, type GatewayTool, type OfferedTool } from "../../domain/tools/toolset.ts";

/** Offers one of Sluice's own tools. */
export const offerOwnTool = (
  tool: ToolName,
  definition: Pick<FunctionTool, "description" | "parameters">,
  clientNames: ReadonlySet<string>,
): OfferedTool => ({
  definition: { name: aliasOf(tool, clientNames), ...definition, ...NOT_STRICT },
  gateway: { ...tool, needsApproval: false },
});

/** Offers the tools of one label. `locate` says where each of them runs. */
export const offerUnderLabel = <Listed extends ListedTool>(
  rules: ToolRules,
  tools: ReadonlyArray<Listed>,
  clientNames: ReadonlySet<string>,
  locate: (tool: Listed) => Pick<GatewayTool, "server" | "app">,
): ReadonlyArray<OfferedTool> => {
  const { label, description } = rules;
  const needsApproval = needsApprovalIn(rules);
  return tools.map((listed, position) => {
    const name = { label, name: listed.name };
    const plain = definitionOf(listed, aliasOf(name, clientNames));
    const about = position === 0 && description && describeToolGroup(label, description);
    return {
      definition: about ? { ...plain, description: `${listed.description}\n\n${about}` } : plain,
      gateway: { ...name, ...locate(listed), needsApproval: needsApproval(listed) },
      group: { name: label, description },
      defer: rules.deferByTool?.get(listed.name) ?? rules.defer,
    };
  });
};

/** Tokens are counted once for each object, so every round is given the same definition. */
const definitions = new WeakMap<ListedTool, FunctionTool>();

const definitionOf = (listed: ListedTool, name: string): FunctionTool => {
  const [cached, definition] = [definitions.get(listed), asDefinition(listed, name)];
  const isSame = cached?.name === name && cached.description === definition.description &&
    cached.parameters === definition.parameters;
  if (isSame) return cached;
  definitions.set(listed, definition);
  return definition;
};
