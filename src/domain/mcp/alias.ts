import type { ToolName } from "../context.ts";
import { digest } from "../ids.ts";

const MAX_LENGTH = 64;
const HASH_LENGTH = 8;
const LEGAL = /^[a-zA-Z_][\w-]*$/;

/** The gateway's own tool, as clients see it. */
export const READER: ToolName = { label: "sluice", name: "read_tool_output" };

/**
 * The function name under which the model sees an MCP tool. Upstreams refuse names that MCP allows
 * (dots, over 64 characters), so those are cut down and told apart by a hash. An alias depends on
 * the tool and the client's own functions alone, so it holds as other tools come and go.
 */
export const aliasOf = ({ label, name }: ToolName, clientNames: ReadonlySet<string>): string => {
  if (label === READER.label && !clientNames.has(name) && LEGAL.test(name)) return name;
  const plain = `${label}__${name}`;
  // "a__b" + "c" and "a" + "b__c" would read the same, as would "a_" + "b" and "a" + "_b".
  const ambiguous = label.includes("__") || label.endsWith("_");
  if (plain.length <= MAX_LENGTH && LEGAL.test(plain) && !ambiguous && !clientNames.has(plain)) {
    return plain;
  }
  const stem = `${label.slice(0, 20)}__${name}`.slice(0, MAX_LENGTH - HASH_LENGTH - 2)
    .replace(/[^\w-]/g, "_").replace(/^(?=[\d-])/, "_");
  return `${stem}_${digest(JSON.stringify([label, name])).slice(0, HASH_LENGTH)}`;
};

/** A built-in tool goes by its own name, unless a function of the client's has taken that. */
export const builtinAlias = (name: string, clientNames: ReadonlySet<string>): string =>
  aliasOf({ label: READER.label, name }, clientNames);
