// What encoders share: the common fields, the tools' schemas and the ids of calls.
import { Record } from "effect";
import type { Call } from "../conversation/context.ts";
import { digest } from "../ids.ts";
import { asObject, isObject, type JsonObject, withoutEmpty } from "../json.ts";
import { forwardedFields } from "../responses/request.ts";
import type { Profile } from "./profile.ts";
import type { ModelChoice, ModelRequest, Target } from "./protocol.ts";

/** Joins a protocol's own fields with the common ones. A forwarded field overrides neither. */
export const assembleBody = (
  { request }: ModelRequest,
  { model, profile }: Target,
  own: JsonObject,
): JsonObject => ({
  ...forwardedFields(request),
  ...withoutRefused(profile, {
    model,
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

/** The tools that a server is sent, and the choice among them. */
interface Offer {
  readonly functions: ReadonlyArray<JsonObject>;
  readonly hostedTools: ReadonlyArray<JsonObject>;
  readonly choice?: ModelChoice;
}

export const offeredTools = (
  { functions, hostedTools, choice, keepTools }: ModelRequest,
  profile: Profile,
): Offer => {
  if (choice === "none" && !keepTools) return { functions: [], hostedTools: [] };
  // Where a named choice is ignored, requiring the only tool on offer does the same.
  const only = typeof choice === "object" && choice._tag === "Function" && !profile.namedChoice
    ? choice.name
    : undefined;
  return {
    choice: only === undefined ? choice : "required",
    hostedTools: only === undefined ? hostedTools : [],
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

// Only these keywords hold schemas. A `default` or `enum` may look like one and must not change.
const SCHEMA_KEYWORDS = new Set(
  "items prefixItems additionalProperties anyOf oneOf allOf not if then else contains".split(" "),
);
const SCHEMA_MAP_KEYWORDS = new Set(["properties", "patternProperties", "$defs", "definitions"]);

const LENGTH_KEYWORDS = ["minLength", "maxLength", "minItems", "maxItems"];
/** llama.cpp writes out each repetition, and gives up on a grammar with more than 2,000. */
const MAX_REPETITION = 1000;

/**
 * The upstream's copy of a tool's parameters, with the `properties` and `items` that OpenAI
 * demands. With `relax`, it also does without what cannot become a grammar.
 */
const upstreamSchema = (parameters: JsonObject, relax: boolean): JsonObject => {
  const visit = (schema: unknown): unknown => {
    if (Array.isArray(schema)) return schema.map(visit);
    if (!isObject(schema)) return relax && typeof schema === "boolean" ? {} : schema;
    const copy = Record.map(relax ? relaxed(schema, parameters) : schema, (value, keyword) => {
      if (SCHEMA_MAP_KEYWORDS.has(keyword) && isObject(value)) return Record.map(value, visit);
      const isSwitch = keyword === "additionalProperties" && typeof value === "boolean";
      return SCHEMA_KEYWORDS.has(keyword) && !isSwitch ? visit(value) : value;
    });
    const types = [copy.type].flat();
    return {
      ...copy,
      ...(types.includes("object") && copy.properties == null && { properties: {} }),
      ...(types.includes("array") && copy.items == null && { items: {} }),
    };
  };
  return asObject(visit({ type: "object", properties: {}, ...parameters }));
};

const relaxed = (schema: JsonObject, root: JsonObject): JsonObject => {
  const expressible = ([keyword, value]: readonly [string, unknown]) =>
    keyword !== "pattern" &&
    !(keyword === "$ref" && !resolves(value, root)) &&
    !(LENGTH_KEYWORDS.includes(keyword) && Number(value) > MAX_REPETITION);
  return {
    // In a grammar, the empty `properties` about to be added would allow nothing but `{}`.
    ...(schema.type === "object" && schema.properties == null && { additionalProperties: true }),
    ...Object.fromEntries(Object.entries(schema).filter(expressible)),
  };
};

const resolves = (ref: unknown, root: JsonObject): boolean =>
  typeof ref === "string" && ref.startsWith("#/") &&
  isObject(ref.slice(2).split("/").reduce<unknown>(child, root));

const child = (parent: unknown, key: string): unknown =>
  Array.isArray(parent) ? parent[Number(key)] : asObject(parent)[key];

interface IdFormat {
  readonly accepts: RegExp;
  /** `position` counts the conversation's calls from 0. */
  readonly derive: (call: Call, position: number) => string;
}

const hash = ({ callId }: Call, position: number) => digest(`${position}:${callId}`);

const FORMATS: Readonly<Record<Profile["callIds"], IdFormat>> = {
  any: { accepts: /./, derive: (call, position) => `call_${hash(call, position).slice(0, 24)}` },
  nineCharacters: {
    accepts: /^[a-zA-Z0-9]{9}$/,
    derive: (call, position) => hash(call, position).slice(0, 9),
  },
  kimi: {
    accepts: /^functions\..+:\d+$/,
    derive: ({ name }, position) => `functions.${name}:${position}`,
  },
};

/**
 * Gives the id under which each call of a conversation goes upstream, when asked in order. A
 * server gets its own ids back. A foreign or repeated one is replaced, the same way every time.
 */
export const callIdMapper = (profile: Profile): (call: Call) => string => {
  const { accepts, derive } = FORMATS[profile.callIds];
  const used = new Set<string>();
  return (call) => {
    let id = accepts.test(call.callId) ? call.callId : derive(call, used.size);
    for (let position = used.size; used.has(id); position++) id = derive(call, position);
    used.add(id);
    return id;
  };
};
