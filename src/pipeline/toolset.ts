import { Either } from "effect";
import type { ToolName } from "../domain/context.ts";
import { RequestError } from "../domain/errors.ts";
import { aliasOf } from "../domain/mcp/alias.ts";
import { approvalTest, offeredTools } from "../domain/mcp/policy.ts";
import type { Binding, ListedTool, Listing } from "../domain/mcp/server.ts";
import type { ModelChoice } from "../domain/model_request.ts";
import type { Typed } from "../domain/wire/fields.ts";
import type { FunctionTool } from "../domain/wire/tools.ts";
import type { Job } from "./job.ts";

/** A tool that the gateway runs. */
export interface GatewayTool extends ToolName {
  readonly binding: Binding;
  readonly listed: ListedTool;
  readonly needsApproval: boolean;
}

/** A function that the model is offered. Without `gateway` it is the client's own. */
export interface OfferedTool {
  readonly definition: FunctionTool;
  readonly gateway?: GatewayTool;
}

/** The tools of one round. */
export interface Toolset {
  readonly offered: ReadonlyArray<OfferedTool>;
  readonly hosted: ReadonlyArray<Typed>;
  readonly choice?: ModelChoice;
}

export const tooManyTools = (count: number, limit: number): RequestError =>
  new RequestError({
    code: "array_above_max_length",
    param: "tools",
    message: `The request has ${count} tools, over the limit of ${limit} (limits.tools).`,
  });

export const makeToolset = (
  { tools, limits }: Job,
  listings: ReadonlyArray<Listing>,
): Either.Either<Toolset, RequestError> => {
  const clientNames = new Set(tools.functions.map(({ name }) => name));
  const offered = [
    ...tools.functions.map((definition) => ({ definition })),
    ...listings.flatMap((listing) => offerListing(listing, clientNames)),
  ];
  return offered.length > limits.tools
    ? Either.left(tooManyTools(offered.length, limits.tools))
    : Either.right({ offered, hosted: tools.hosted });
};

const offerListing = (
  { binding, tools }: Listing,
  clientNames: ReadonlySet<string>,
): ReadonlyArray<OfferedTool> => {
  const needsApproval = approvalTest(binding);
  return offeredTools(binding, tools).map((listed, position) => {
    const name = { label: binding.label, name: listed.name };
    // Functions have no group to describe, so the server's first tool says what it is for.
    const about = position === 0 && binding.description
      ? `\n\nAbout the ${binding.label} tools: ${binding.description}`
      : "";
    return {
      definition: {
        name: aliasOf(name, clientNames),
        description: listed.description + about,
        parameters: listed.inputSchema,
        // A Responses upstream would default to strict, which few MCP schemas satisfy.
        strict: false,
      },
      gateway: { ...name, binding, listed, needsApproval: needsApproval(listed) },
    };
  });
};

/** Finds the tool that a model means by a name. */
export const toolFinder = ({ offered }: Toolset): (name: string) => OfferedTool | undefined => {
  const byName = new Map<string, OfferedTool | undefined>();
  // Small models drop the server's prefix, which is harmless unless two servers share the name.
  for (const tool of offered) {
    const bare = tool.gateway?.name;
    if (bare !== undefined) byName.set(bare, byName.has(bare) ? undefined : tool);
  }
  for (const tool of offered) byName.set(tool.definition.name, tool);
  // gpt-oss can leave a control token or its namespace attached: "functions.lookup<|channel|>…".
  return (name) =>
    byName.get(name) ?? byName.get((name.split("<|")[0] ?? "").trim().replace(/^functions\./, ""));
};
