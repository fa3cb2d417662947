// The names of Sluice's own tools, and the function names under which the model sees any tool.
import type { ToolName } from "../conversation/context.ts";
import { digest } from "../ids.ts";
import type { ClientToolName } from "./client_tools.ts";

const MAX_LENGTH = 64;
const HASH_LENGTH = 8;
const LEGAL_NAME = /^[a-zA-Z_][\w-]*$/;

/** The label under which clients see the gateway's own tools. */
export const OWN_LABEL = "sluice";

export const READ_TOOL_OUTPUT: ToolName = { label: OWN_LABEL, name: "read_tool_output" };

export const READ_RESOURCE: ToolName = { label: OWN_LABEL, name: "read_resource" };

export const SEARCH_TOOLS: ToolName = { label: OWN_LABEL, name: "search_tools" };

export const isSameTool = (a: ToolName | undefined, b: ToolName): boolean =>
  a?.label === b.label && a.name === b.name;

export const isReadResource = (tool: ToolName): boolean => isSameTool(tool, READ_RESOURCE);

/**
 * The function name under which the model sees an MCP tool. Upstreams refuse names that MCP allows
 * (dots, over 64 characters), so those are cut down and told apart by a hash. An alias depends on
 * the tool and the client's own functions alone, so it is stable as other tools come and go.
 */
export const aliasOf = ({ label, name }: ToolName, clientNames: ReadonlySet<string>): string => {
  if (label === OWN_LABEL && !clientNames.has(name) && LEGAL_NAME.test(name)) return name;
  const plain = `${label}__${name}`;
  // "a__b" + "c" and "a" + "b__c" would read the same, as would "a_" + "b" and "a" + "_b".
  const ambiguous = label.includes("__") || label.endsWith("_");
  return !ambiguous && isUsable(plain, clientNames)
    ? plain
    : hashedName(`${label.slice(0, 20)}__${name}`, [label, name], clientNames);
};

/** A built-in tool goes by its own name, unless a function of the client's has taken that. */
export const builtinAlias = (name: string, clientNames: ReadonlySet<string>): string =>
  aliasOf({ label: OWN_LABEL, name }, clientNames);

/** The namespace that OpenAI's models know every plain function to be in. */
const DEFAULT_NAMESPACE = "functions";

/** The function name for a client's tool. Codex's prompts call them `NAMESPACE__NAME` too. */
export const clientAlias = (
  { name, namespace = DEFAULT_NAMESPACE }: ClientToolName,
  taken: ReadonlySet<string>,
): string => {
  const qualify = (prefix: string) => namespace === DEFAULT_NAMESPACE ? name : `${prefix}__${name}`;
  return isUsable(qualify(namespace), taken)
    ? qualify(namespace)
    : hashedName(qualify(namespace.slice(0, 20)), [namespace, name], taken);
};

const isUsable = (name: string, taken: ReadonlySet<string>): boolean =>
  name.length <= MAX_LENGTH && LEGAL_NAME.test(name) && !taken.has(name);

/** A legal name that starts like `readable`, and is told apart by a hash of `identity`. */
const hashedName = (readable: string, identity: [string, string], taken: ReadonlySet<string>) => {
  const stem = readable.slice(0, MAX_LENGTH - HASH_LENGTH - 2)
    .replace(/[^\w-]/g, "_").replace(/^(?=[\d-])/, "_");
  for (let hash = digest(JSON.stringify(identity));; hash = digest(hash)) {
    const name = `${stem}_${hash.slice(0, HASH_LENGTH)}`;
    if (!taken.has(name)) return name;
  }
};
