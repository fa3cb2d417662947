// What the bodies of both dialects have in common.
import { type JsonObject, withoutEmpty } from "../json.ts";
import { forwardedFields } from "../responses/request.ts";
import type { Profile } from "./profile.ts";
import type { ModelChoice, ModelRequest, Route } from "./request.ts";
import { upstreamSchema } from "./tool_schema.ts";

/** Joins a dialect's own fields with the common ones. A forwarded field overrides neither. */
export const assembleBody = (
  { request }: ModelRequest,
  route: Route,
  profile: Profile,
  own: JsonObject,
): JsonObject => ({
  ...forwardedFields(request),
  ...withoutRefused(profile, {
    model: route.model,
    ...own,
    temperature: request.temperature,
    top_p: request.top_p,
    presence_penalty: request.presence_penalty,
    frequency_penalty: request.frequency_penalty,
    top_logprobs: request.top_logprobs || undefined,
    user: request.user,
    stream: true,
  }),
});

export const withoutRefused = ({ refuses }: Profile, fields: JsonObject): JsonObject =>
  withoutEmpty({ ...fields, ...Object.fromEntries(refuses.map((field) => [field, null])) });

export interface OfferedFunctions {
  readonly functions: ReadonlyArray<JsonObject>;
  readonly choice?: ModelChoice;
}

export const offeredFunctions = (
  { functions, choice }: ModelRequest,
  profile: Profile,
): OfferedFunctions => {
  // Where a named choice is ignored, requiring the only tool on offer does the same.
  const only = typeof choice === "object" && choice._tag === "Function" && !profile.namedChoice
    ? choice.name
    : undefined;
  return {
    choice: only === undefined ? choice : "required",
    functions: functions.filter(({ name }) => only === undefined || name === only).map((tool) =>
      withoutEmpty({
        name: tool.name,
        description: tool.description,
        parameters: upstreamSchema(tool.parameters ?? {}, profile.relaxSchemas),
        strict: tool.strict,
      })
    ),
  };
};
