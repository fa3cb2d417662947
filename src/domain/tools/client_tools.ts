// The tools that a client runs itself. Every model is offered them as plain functions.
import type { ClientToolSpec, CustomTool, FunctionTool } from "../responses/tools.ts";
import { abbreviate } from "../text.ts";
import { INPUT } from "./custom_input.ts";

/** A client's tool as its calls name it. */
export interface ClientToolName {
  readonly type: ClientToolSpec["type"];
  readonly name: string;
  readonly namespace?: string;
}

export const TOOL_SEARCH: ClientToolName = { type: "tool_search", name: "tool_search" };

export interface ClientTool extends ClientToolName {
  readonly spec: ClientToolSpec;
  /** The description of its namespace. */
  readonly about?: string;
}

/** The same for two mentions of one tool. Functions and custom tools share their names. */
export const identityOf = ({ type, name, namespace }: ClientToolName): string =>
  type === "tool_search" ? type : JSON.stringify([namespace ?? null, name]);

export const isDeferred = ({ spec }: ClientTool): boolean =>
  spec.type !== "tool_search" && spec.defer_loading === true;

/** A Responses upstream would default to strict, which few schemas satisfy. */
export const NOT_STRICT = { strict: false };

const QUERY = { type: "object", properties: { query: { type: "string" } }, required: ["query"] };

/** The function that stands for a tool. `remarks` are paragraphs to add to its description. */
export const asFunction = (
  { spec }: ClientTool,
  name: string,
  remarks: ReadonlyArray<string>,
): FunctionTool => {
  const described = (...paragraphs: ReadonlyArray<string | null | undefined>) =>
    [...paragraphs, ...remarks].filter(Boolean).join("\n\n") || spec.description;
  switch (spec.type) {
    case "function": {
      const { description, parameters, strict } = spec;
      return { name, description: described(description), parameters, strict };
    }
    case "custom":
      return {
        name,
        description: described(spec.description, CALLING_CUSTOM, grammarOf(spec)),
        parameters: {
          type: "object",
          properties: { [INPUT]: { type: "string", description: "The tool's whole input." } },
          required: [INPUT],
          additionalProperties: false,
        },
        ...NOT_STRICT,
      };
    case "tool_search":
      return {
        name,
        description: described(spec.description ?? "Finds more tools and makes them callable."),
        parameters: spec.parameters ?? QUERY,
        ...NOT_STRICT,
      };
  }
};

// Codex's own descriptions tell the model to write no JSON.
const CALLING_CUSTOM =
  "Here this tool is a function, so its arguments are JSON like any other's: " +
  `put the raw text that it takes in the string "${INPUT}".`;

const grammarOf = ({ format }: CustomTool): string | undefined =>
  format?.type === "grammar"
    ? `That text must match this ${format.syntax} grammar:\n${format.definition.trim()}`
    : undefined;

/** Functions have no group to describe, so a group's first tool says what it is for. */
export const aboutGroup = (group: string, description: string): string =>
  `About the ${group} tools: ${description}`;

export const aboutDeferred = (names: ReadonlyArray<string>): string =>
  `The tools that it can load include: ${abbreviate(names.join(", "), 2000)}`;
