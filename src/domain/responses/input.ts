// Input items: the schemas of those that Sluice reads, and the form in which it stores and lists
// them. Fields that a schema does not name are accepted and ignored.
import { Either, Schema } from "effect";
import { formatPath, type Path } from "../decode.ts";
import { isOwnFileId } from "../documents/uploads.ts";
import { RequestError } from "../errors.ts";
import { asArray, asObject, asObjects, asString, type JsonObject } from "../json.ts";
import { quote } from "../text.ts";
import { decodeField } from "./decode_field.ts";
import { AnyObject, maybe, Name, Typed } from "./fields.ts";

const textPartSchema = <Type extends string>(type: Type) =>
  Schema.Struct({ type: Schema.Literal(type), text: Schema.String });

const anyPartSchema = <Type extends string>(type: Type) =>
  Schema.Struct({ type: Schema.Literal(type) }, AnyObject);

const ImagePart = Schema.Struct({
  type: Schema.Literal("input_image"),
  image_url: maybe(Schema.String),
  file_id: maybe(Schema.String),
  detail: maybe(Schema.String),
});

// One literal for each member, or Schema cannot tell which member a faulty part was meant to be.
const ContentPart = Schema.Union(
  ImagePart,
  textPartSchema("input_text"),
  textPartSchema("output_text"),
  textPartSchema("text"),
  Schema.Struct({ type: Schema.Literal("refusal"), refusal: Schema.String }),
  textPartSchema("summary_text"),
  textPartSchema("reasoning_text"),
  anyPartSchema("input_file"),
  anyPartSchema("input_audio"),
  anyPartSchema("input_video_reference"),
  anyPartSchema("computer_screenshot"),
  anyPartSchema("encrypted_content"),
);

const Content = Schema.Union(
  Schema.String,
  Schema.Array(ContentPart),
);

/** The Conversations API lists messages with these roles too. */
const RARE_ROLES = ["tool", "critic", "discriminator", "unknown"] as const;

export const InputMessage = Schema.Struct({
  role: Schema.Literal("user", "assistant", "system", "developer", ...RARE_ROLES),
  content: Content,
  phase: maybe(Schema.String),
});

const Texts = maybe(Schema.Array(Schema.Struct({ text: Schema.String })));

export const InputReasoning = Schema.Struct({
  summary: Texts,
  content: Texts,
  encrypted_content: maybe(Schema.String),
});

const callFields = { call_id: Name, name: Name, namespace: maybe(Schema.String) };

export const InputFunctionCall = Schema.Struct({ ...callFields, arguments: Schema.String });

export const InputCustomCall = Schema.Struct({ ...callFields, input: Schema.String });

/** The output of a function or of a custom tool. */
export const InputFunctionOutput = Schema.Struct({
  call_id: maybe(Schema.String),
  output: Content,
});

/** An item that declares tools. */
export const InputTools = Schema.Struct({ tools: Schema.Array(Typed) });

export const InputSearchCall = Schema.Struct({ call_id: Name, arguments: Schema.Unknown });

export const InputSearchOutput = Schema.Struct({ call_id: Name, ...InputTools.fields });

export const InputMcpCall = Schema.Struct({
  id: maybe(Schema.String),
  server_label: Name,
  name: Name,
  arguments: Schema.String,
  output: maybe(Schema.String),
  error: maybe(Schema.Union(Schema.String, AnyObject)),
  status: maybe(Schema.String),
});

/** What the `error` of an `mcp_call` says. */
export const errorText = (error: string | JsonObject): string =>
  typeof error === "string" ? error : asString(error.message) || asString(error.content) ||
    asArray(error.content).map((block) => asString(asObject(block).text)).join("\n");

export const InputApprovalResponse = Schema.Struct({
  approval_request_id: Name,
  approve: Schema.Boolean,
  reason: maybe(Schema.String),
});

/** Clients may leave out the `type` of a message and of a reference. */
export const typeOfItem = ({ type, id, role, content }: JsonObject): string => {
  if (type != null) return asString(type);
  return id && role === undefined && content === undefined ? "item_reference" : "message";
};

const ITEM_SCHEMAS = new Map<string, Schema.Schema.AnyNoContext>([
  ["message", InputMessage],
  ["reasoning", InputReasoning],
  ["function_call", InputFunctionCall],
  ["function_call_output", InputFunctionOutput],
  ["mcp_call", InputMcpCall],
  ["mcp_approval_response", InputApprovalResponse],
]);

/** Checks an item for a conversation. Once stored, a malformed one would fail every request. */
export const checkItem = (item: JsonObject, index: number): Either.Either<unknown, RequestError> =>
  Either.flatMap(
    decodeField(ITEM_SCHEMAS.get(typeOfItem(item)) ?? Typed, item, ["items", index]),
    () => checkImages(item, ["items", index]),
  );

const ImageUrl = Schema.Struct({ image_url: Name });

/** Checks that each image in a new message has a URL, or an id that Sluice may have given out. */
export const checkImages = (item: JsonObject, path: Path): Either.Either<unknown, RequestError> =>
  Either.all(
    asArray(item.content).map(asObject).map((part, at) => {
      const id = asString(part.file_id);
      if (part.type !== "input_image" || isOwnFileId(id)) return Either.void;
      return id === "" || part.image_url
        ? decodeField(ImageUrl, part, [...path, "content", at])
        : Either.left(noSuchFile(id, [...path, "content", at]));
    }),
  );

export const noSuchFile = (id: string, part: Path): RequestError =>
  new RequestError({
    code: "file_not_found",
    param: formatPath([...part, "file_id"]),
    message: `File with id ${quote(id)} not found. It may have been deleted, or have expired.`,
  });

const ID_PREFIXES: Readonly<Record<string, string>> = {
  message: "msg",
  reasoning: "rs",
  function_call: "fc",
  function_call_output: "fco",
  mcp_approval_response: "mcpa",
};

/** The id for an item that came with none. `digits` are 32 of hex. */
export const assignedId = (item: JsonObject, digits: string): string => {
  const type = typeOfItem(item);
  return `${Object.hasOwn(ID_PREFIXES, type) ? ID_PREFIXES[type] ?? "" : "item"}_${digits}`;
};

export const isAssignedId = (id: unknown): boolean =>
  typeof id === "string" && /^[a-z]+_[0-9a-f]{32}$/.test(id);

/** Some input items list tools, and an MCP tool may come with its credentials. */
export const withoutCredentials = (item: JsonObject): JsonObject => {
  const tools = asObjects(item.tools);
  if (!tools.some(({ type }) => type === "mcp")) return item;
  return { ...item, tools: tools.map(({ headers, authorization, server_url, ...tool }) => tool) };
};

/** Expands an item that was sent in a short form to the full form that OpenAI lists. */
export const listedItem = (item: JsonObject): JsonObject => {
  const type = typeOfItem(item);
  if (type === "function_call" || type === "function_call_output") {
    return { ...item, status: item.status ?? "completed" };
  }
  if (type !== "message") return item;
  const textType = item.role === "assistant" ? "output_text" : "input_text";
  const parts = typeof item.content === "string"
    ? [{ type: textType, text: item.content }]
    : asObjects(item.content);
  const content = parts.map((part) =>
    part.type === "output_text" ? { ...part, annotations: part.annotations ?? [] } : part
  );
  return { ...item, type, status: item.status ?? "completed", content };
};
