// Narrows a round's tools to those that the request's `tool_choice` allows.
import { Either } from "effect";
import { RequestError } from "../errors.ts";
import type { ToolChoice, ToolReference } from "../responses/tools.ts";
import { quote } from "../text.ts";
import { OWN_LABEL } from "./names.ts";
import type { OfferedTool, Toolset } from "./toolset.ts";

const OWN_TOOLS = { type: "mcp", server_label: OWN_LABEL };

/**
 * Narrows a toolset to the request's `tool_choice`. Once the model has called a gateway tool, no
 * further call is forced, or the model could never answer.
 */
export const applyChoice = (
  all: Toolset,
  choice: ToolChoice | null | undefined,
  hasCalled: boolean,
): Either.Either<Toolset, RequestError> => {
  if (choice == null) return Either.right(all);
  if (choice === "auto" || choice === "none") return Either.right({ ...all, choice });
  const requiredMode = hasCalled ? "auto" : "required";
  if (choice === "required") return Either.right({ ...all, choice: requiredMode });
  if (choice.type === "allowed_tools") {
    const mode = choice.mode === "required" ? requiredMode : "auto";
    const references = choice.tools ?? [];
    // A model that may call a gateway tool may also read the rest of a result, and open its links.
    const mayUseOwnTools = mode === "auto" &&
      select(all, references).offered.some(({ gateway }) => gateway);
    return Either.right({
      ...select(all, mayUseOwnTools ? [...references, OWN_TOOLS] : references),
      choice: mode,
    });
  }
  if (hasCalled) return Either.right({ ...all, choice: "auto" });

  const chosen = select(all, [choice]);
  const [first] = chosen.offered;
  if (chosen.hosted.length > 0) return Either.right({ ...all, choice: { _tag: "Hosted", choice } });
  if (first === undefined) return Either.left(notOffered(choice));
  return Either.right(
    choice.type === "namespace" || (choice.type === "mcp" && choice.name == null)
      ? { ...chosen, choice: "required" }
      : { ...all, choice: { _tag: "Function", name: first.definition.name } },
  );
};

const key = (...parts: ReadonlyArray<string | null | undefined>) =>
  JSON.stringify(parts.map((part) => part ?? null));

const keyOfReference = ({ type, server_label, namespace, name }: ToolReference) =>
  key(type, server_label ?? namespace, name);

const select = (all: Toolset, references: ReadonlyArray<ToolReference>): Toolset => {
  const keys = new Set(references.map(keyOfReference));
  const types = new Set(references.map(({ type }) => type));
  const exact = new Set(all.offered.flatMap(keysOf));
  const isChosen = (tool: OfferedTool) =>
    keysOf(tool).some((name) => keys.has(name)) ||
    looseKeysOf(tool).some((name) => keys.has(name) && !exact.has(name));
  return {
    offered: all.offered.filter(isChosen),
    hosted: all.hosted.filter(({ type }) => types.has(type)),
  };
};

/** The references that pick out a tool. */
const keysOf = ({ client, gateway }: OfferedTool): ReadonlyArray<string> => {
  if (client) {
    const { type, namespace, name } = client;
    if (client.action) return [key(client.action.type, null, null)];
    if (type === "tool_search") return [key(type, null, null)];
    return [key(type, namespace, name), ...(namespace ? [key("namespace", null, namespace)] : [])];
  }
  if (gateway === undefined) return [];
  const { use, label, name } = gateway;
  return use
    ? [key(use.type, null, null), key(use.builtin.name, null, null)]
    : [key("mcp", label, name), key("mcp", label, null)];
};

/** OpenAI's `tool_choice` has no field for a namespace, so clients omit it or prefix the name. */
const looseKeysOf = ({ client }: OfferedTool): ReadonlyArray<string> => {
  if (client?.namespace === undefined) return [];
  const { type, namespace, name } = client;
  return [key(type, null, name), key(type, null, `${namespace}.${name}`)];
};

const notOffered = ({ type, server_label, namespace, name }: ToolReference) => {
  const tool = quote([type, server_label, namespace, name].filter(Boolean).join(" "));
  const message =
    `Invalid 'tool_choice': ${tool} is not among the tools that the model is offered.`;
  return new RequestError({ code: "invalid_value", param: "tool_choice", message });
};
