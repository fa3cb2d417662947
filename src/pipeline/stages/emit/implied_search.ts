// A model may call a deferred tool without searching for it, which OpenAI's models never do. For a
// client that refuses such a call, the response first shows a search that the model did not make.
import { asObjects, type JsonObject } from "../../../domain/json.ts";
import {
  searchCallItem,
  searchOutputItem,
  toDeclarations,
} from "../../../domain/tools/search/items.ts";
import {
  asDefinition,
  type DeclaredTools,
  listedToolOf,
  type OfferedTool,
  offerFunction,
} from "../../../domain/tools/toolset.ts";
import type { LoopEvent } from "../../events.ts";
import type { EventWriter } from "./event_writer.ts";

/** The tool that an event begins a call to, if that tool is marked as deferred. */
const deferredToolOf = (event: LoopEvent, tools: DeclaredTools): OfferedTool | undefined => {
  if (event._tag === "Open" && event.item._tag === "Call" && tools.deferred.has(event.item.name)) {
    return offerFunction(tools, { name: event.item.name });
  }
  if (event._tag !== "CallOpened" && event._tag !== "ApprovalNeeded") return undefined;
  const { label, use } = event.tool;
  const listed = listedToolOf(event.tool);
  const binding = tools.bindings.find((one) => one.label === label);
  if (use || !listed || !binding?.defer) return undefined;
  return {
    definition: asDefinition(listed, listed.name),
    gateway: event.tool,
    group: { name: label, description: binding.description },
  };
};

const pathsIn = (declarations: unknown): ReadonlyArray<string> =>
  asObjects(declarations).flatMap(({ type, name, tools }) =>
    type === "namespace" ? pathsIn(tools).map((path) => `${String(name)}.${path}`) : [String(name)]
  );

/** An earlier response does not count, since a client may have only that response's id. */
export const addImpliedSearch = (
  writer: EventWriter,
  event: LoopEvent,
  declared: DeclaredTools,
): void => {
  const tool = declared.hasServerSearch ? deferredToolOf(event, declared) : undefined;
  if (tool === undefined) return;
  const tools = toDeclarations([tool]);
  const paths = pathsIn(tools);
  const loadsIt = (item: JsonObject) =>
    item.type === "tool_search_output" && pathsIn(item.tools).some((path) => paths.includes(path));
  if (writer.output.some(loadsIt)) return;

  // `implied` keeps it out of the model's history when it comes back.
  writer.addDone("tsc", (id) => searchCallItem(id, "completed", { paths, implied: true }));
  writer.addDone("tso", (id) => searchOutputItem(id, "completed", tools));
};
