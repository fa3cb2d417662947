// Finds the client's own tools in a request and its input items, and offers them as functions.
import { Array, Either } from "effect";
import { formatPath, type Path } from "../../../domain/decode.ts";
import { eitherFn, type EitherGen } from "../../../domain/either.ts";
import type { RequestError } from "../../../domain/errors.ts";
import { asArray, type JsonObject } from "../../../domain/json.ts";
import { decodeField } from "../../../domain/responses/decode_field.ts";
import type { Typed } from "../../../domain/responses/fields.ts";
import { InputTools } from "../../../domain/responses/input.ts";
import { ClientToolSpec, NamespaceTool } from "../../../domain/responses/tools.ts";
import { quote } from "../../../domain/text.ts";
import { actionToolOf } from "../../../domain/tools/action_tools.ts";
import {
  actionAsFunction,
  asFunction,
  type ClientTool,
  type ClientToolName,
  describeDeferredTools,
  describeToolGroup,
  identityOf,
  isDeferred,
  TOOL_SEARCH,
} from "../../../domain/tools/client_tools.ts";
import { clientAlias } from "../../../domain/tools/names.ts";
import { type DeclaredTools, tooManyTools } from "../../../domain/tools/toolset.ts";
import { invalidParam } from "../request.ts";

/** One declaration of a tool. */
export interface Declaration<Tool = Typed> {
  readonly tool: Tool;
  /** The request's `tools`, an `additional_tools` item, or the output of a tool search. */
  readonly source: "request" | "item" | "search";
  readonly path: Path;
}

type Checked<A> = Either.Either<ReadonlyArray<A>, RequestError>;

export const isClientTool = (tool: Typed): boolean =>
  ["function", "custom", "namespace", "tool_search"].includes(tool.type) ||
  actionToolOf(tool) !== undefined;

/** Whether a tool search, or an item of one, is the client's to run. */
export const runsOnClient = ({ execution, call_id }: JsonObject): boolean =>
  execution == null ? call_id != null : execution === "client";

/** The tools that input items declare. A server's search only finds what is declared elsewhere. */
export const declarationsInItems = eitherFn(function* (
  items: ReadonlyArray<JsonObject>,
  limit: number,
): EitherGen<ReadonlyArray<Declaration>, RequestError> {
  const declarations: Array<Declaration> = [];
  for (const [position, item] of items.entries()) {
    const found = item.type === "tool_search_output" && runsOnClient(item);
    if (!found && item.type !== "additional_tools") continue;
    yield* withinLimit(asArray(item.tools).length, limit);
    const { tools } = yield* decodeField(InputTools, item, ["input", position]);
    for (const [at, tool] of tools.entries()) {
      const path = ["input", position, "tools", at];
      declarations.push({ tool, source: found ? "search" : "item", path });
    }
  }
  return declarations;
});

/** Flattens namespaces and checks each tool. Only an input item may declare a tool again. */
export const readClientTools = eitherFn(function* (
  declarations: ReadonlyArray<Declaration>,
  limit: number,
): EitherGen<ReadonlyArray<Declaration<ClientTool>>, RequestError> {
  const read: Array<Declaration<ClientTool>> = [];
  const identities = new Set<string>();
  for (const { tool: declared, source, path } of declarations) {
    if (declared.type === "namespace") yield* withinLimit(asArray(declared.tools).length, limit);
    for (const [at, tool] of (yield* clientToolsIn(declared, path)).entries()) {
      const toolPath = tool.namespace === undefined ? path : [...path, "tools", at];
      const identity = identityOf(tool);
      if (source === "request" && identities.has(identity)) {
        yield* Either.left(repeated(tool, toolPath));
      }
      yield* withinLimit(identities.add(identity).size, limit);
      read.push({ tool, source, path: toolPath });
    }
  }
  return read;
});

/** The client's tools in one declaration: none, itself, or those of a namespace. */
export const clientToolsIn = (tool: Typed, path: Path): Checked<ClientTool> => {
  if (!isClientTool(tool) || (tool.type === "tool_search" && !runsOnClient(tool))) {
    return Either.right([]);
  }
  const action = actionToolOf(tool);
  if (action) return Either.right([actionAsFunction(action, tool)]);
  if (tool.type !== "namespace") {
    return Either.map(decodeField(ClientToolSpec, tool, path), (spec) => [named(spec)]);
  }
  return Either.map(
    decodeField(NamespaceTool, tool, path),
    ({ name: namespace, description, tools }) =>
      tools.map((spec) => ({ ...named(spec), namespace, about: description ?? undefined })),
  );
};

const named = (spec: ClientToolSpec): ClientTool =>
  spec.type === "tool_search"
    ? { ...TOOL_SEARCH, spec }
    : { type: spec.type, name: spec.name, spec };

const withinLimit = (count: number, limit: number) =>
  count > limit ? Either.left(tooManyTools(count, limit)) : Either.void;

const repeated = ({ type, name, action }: ClientTool, path: Path) => {
  const param = formatPath([...path, type === "tool_search" || action ? "type" : "name"]);
  const kind = type === "function" && !action ? type : "tool";
  return invalidParam(param, `another ${kind} is also named ${quote(name)}.`);
};

/** The model's name for a tool of the client's, whether or not it is on offer. */
export type NameFor = (tool: ClientToolName) => string;

interface ClientTools extends Pick<DeclaredTools, "functions" | "clientTools" | "deferred"> {
  readonly nameFor: NameFor;
}

/**
 * The functions that stand for the client's tools. They are named and ordered as the conversation
 * declares them, so that a later tool does not change the earlier ones.
 */
export const offerClientTools = (
  declarations: ReadonlyArray<Declaration<ClientTool>>,
  hasServerSearch: boolean,
): ClientTools => {
  const nameFor = nameTools(declarations);
  const hasClientSearch = declarations.some(({ tool }) => tool.type === TOOL_SEARCH.type);
  const clientTools = new Map<string, ClientTool>();
  const withheld = new Set<string>();
  const loaded = new Set<string>();
  const current = new Set<string>();
  for (const { tool, source } of declarations) {
    const name = nameFor(tool);
    const awaitsSearch = source !== "search" && isDeferred(tool);
    if (!awaitsSearch) loaded.add(name);
    if (hasClientSearch && awaitsSearch) withheld.add(name);
    else if (!current.has(name)) clientTools.set(name, tool);
    // The history may hold an older definition than the request's.
    if (source === "request" && clientTools.has(name)) current.add(name);
  }

  const introduced = new Set<string | undefined>();
  const notesFor = ({ type, namespace, about }: ClientTool): ReadonlyArray<string> => {
    if (type === TOOL_SEARCH.type) {
      return withheld.size > 0 ? [describeDeferredTools([...withheld])] : [];
    }
    if (namespace === undefined || !about || introduced.has(namespace)) return [];
    introduced.add(namespace);
    return [describeToolGroup(namespace, about)];
  };
  const functions = [...clientTools].map(([name, tool]) => asFunction(tool, name, notesFor(tool)));
  // A client that has declared no search gets all of its tools offered.
  const deferred = hasServerSearch
    ? [...clientTools.keys()].filter((name) => !loaded.has(name))
    : [];
  return { functions, clientTools, deferred: new Set(deferred), nameFor };
};

const nameTools = (declarations: ReadonlyArray<Declaration<ClientTool>>): NameFor => {
  const names = new Map<string, string>();
  const taken = new Set<string>();
  const nameFor = (tool: ClientToolName) => names.get(identityOf(tool)) ?? clientAlias(tool, taken);
  // The request's plain functions come first, since they always keep their own names.
  const [others, plain] = Array.partition(
    declarations,
    ({ tool, source }) => source === "request" && isPlain(tool),
  );
  for (const { tool } of [...plain, ...others]) {
    const name = isPlain(tool) && !taken.has(tool.name) ? tool.name : nameFor(tool);
    names.set(identityOf(tool), name);
    taken.add(name);
  }
  return (called) => {
    // OpenAI calls a deferred function that has no namespace in one of the function's own name.
    const isLone = called.namespace === called.name && !names.has(identityOf(called));
    const tool = isLone ? { ...called, namespace: undefined } : called;
    // A call in the history may be to a tool that is no longer declared.
    return isPlain(tool) ? names.get(identityOf(tool)) ?? tool.name : nameFor(tool);
  };
};

const isPlain = ({ type, namespace, action }: ClientToolName) =>
  type === "function" && namespace === undefined && action === undefined;
