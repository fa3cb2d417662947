import { Array } from "effect";
import {
  aboutDeferred,
  aboutGroup,
  asFunction,
  type ClientTool,
  type ClientToolName,
  identityOf,
  isDeferred,
  TOOL_SEARCH,
} from "../../../domain/tools/client_tools.ts";
import type { DeclaredTools } from "../../../domain/tools/declared_tools.ts";
import { clientAlias } from "../../../domain/tools/names.ts";
import type { Declaration } from "../tool_mentions.ts";

export type ClientTools = Pick<DeclaredTools, "functions" | "clientTools" | "nameFor">;

/**
 * The functions that stand for the client's tools. Names and places are given in the order of the
 * conversation, so a tool that comes later changes nothing about those before it.
 */
export const offerClientTools = (mentions: ReadonlyArray<Declaration<ClientTool>>): ClientTools => {
  const nameFor = nameTools(mentions);
  const searchable = mentions.some(({ tool }) => tool.type === TOOL_SEARCH.type);
  const clientTools = new Map<string, ClientTool>();
  const deferred = new Set<string>();
  const current = new Set<string>();
  for (const { tool, source } of mentions) {
    const name = nameFor(tool);
    // With no search for the client to run, a deferred tool could never be loaded.
    if (searchable && source !== "search" && isDeferred(tool)) deferred.add(name);
    else if (!current.has(name)) clientTools.set(name, tool);
    // The history may hold an older definition than the request's.
    if (source === "request" && clientTools.has(name)) current.add(name);
  }

  const introduced = new Set<string | undefined>();
  const remarksOn = ({ type, namespace, about }: ClientTool): ReadonlyArray<string> => {
    if (type === TOOL_SEARCH.type) return deferred.size > 0 ? [aboutDeferred([...deferred])] : [];
    if (namespace === undefined || !about || introduced.has(namespace)) return [];
    introduced.add(namespace);
    return [aboutGroup(namespace, about)];
  };
  const functions = [...clientTools].map(([name, tool]) => asFunction(tool, name, remarksOn(tool)));
  return { functions, clientTools, nameFor };
};

const nameTools = (mentions: ReadonlyArray<Declaration<ClientTool>>): ClientTools["nameFor"] => {
  const names = new Map<string, string>();
  const taken = new Set<string>();
  const nameFor = (tool: ClientToolName) => names.get(identityOf(tool)) ?? clientAlias(tool, taken);
  // The request's plain functions come first, since they always keep their own names.
  const [others, plain] = Array.partition(
    mentions,
    ({ tool, source }) => source === "request" && isPlain(tool),
  );
  for (const { tool } of [...plain, ...others]) {
    const name = isPlain(tool) && !taken.has(tool.name) ? tool.name : nameFor(tool);
    names.set(identityOf(tool), name);
    taken.add(name);
  }
  // A call in the history may be to a tool that is no longer declared.
  return (tool) => isPlain(tool) ? names.get(identityOf(tool)) ?? tool.name : nameFor(tool);
};

const isPlain = ({ type, namespace }: ClientToolName) =>
  type === "function" && namespace === undefined;
