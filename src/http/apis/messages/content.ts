// Reads the blocks of a user's message, or of a tool's result, as Responses content parts.
import { Either, Schema } from "effect";
import { note } from "../../../domain/conversation/context.ts";
import { formatPath, type Path } from "../../../domain/decode.ts";
import { RequestError } from "../../../domain/errors.ts";
import { asObject, type JsonObject } from "../../../domain/json.ts";
import { decodeField } from "../../../domain/responses/decode_field.ts";
import { maybe, Name, Typed } from "../../../domain/responses/fields.ts";
import { quote } from "../../../domain/text.ts";

export type Checked<A> = Either.Either<A, RequestError>;

export const Content = Schema.Union(Schema.String, Schema.Array(Typed));
export type Content = typeof Content.Type;

/** Claude Code changes between the two forms from turn to turn. */
export const blocksOf = (content: Content | null | undefined): ReadonlyArray<Typed> =>
  typeof content === "string" ? [{ type: "text", text: content }] : content ?? [];

export const unsupported = (path: Path, why: string): Checked<never> => {
  const param = formatPath(path);
  const message = `Unsupported '${param}': ${why}`;
  return Either.left(new RequestError({ code: "unsupported_value", param, message }));
};

export const TextBlock = Schema.Struct({ type: Schema.Literal("text"), text: Schema.String });

const ENCODED_SOURCES = [
  Schema.Struct({ type: Schema.Literal("base64"), media_type: Name, data: Schema.String }),
  Schema.Struct({ type: Schema.Literal("url"), url: Name }),
  Schema.Struct({ type: Schema.Literal("file"), file_id: Name }),
] as const;

const ImageBlock = Schema.Struct({ source: Schema.Union(...ENCODED_SOURCES) });

const DocumentBlock = Schema.Struct({
  source: Schema.Union(
    ...ENCODED_SOURCES,
    Schema.Struct({ type: Schema.Literal("text"), data: Schema.String }),
    Schema.Struct({ type: Schema.Literal("content"), content: Content }),
  ),
  title: maybe(Schema.String),
  context: maybe(Schema.String),
});

const SearchResultBlock = Schema.Struct({
  source: Schema.String,
  title: Schema.String,
  content: Schema.Array(TextBlock),
});

export const ToolReference = Schema.Struct({ tool_name: Name });

type Parts = ReadonlyArray<JsonObject>;

export const inputText = ({ text }: { readonly text: string }): JsonObject => ({
  type: "input_text",
  text,
});

/**
 * A user can correct a message, so what cannot be honoured in one is refused. In a tool's result
 * it is left out, since that would fail every later turn.
 */
type Place = "message" | "result";

export const readParts = (content: Content, path: Path, place: Place): Checked<Parts> =>
  Either.all(blocksOf(content).map((block, at) => readPart(block, [...path, at], place)))
    .pipe(Either.map((parts) => parts.flat()));

export const readPart = (block: Typed, path: Path, place: Place): Checked<Parts> => {
  if (place === "message" && asObject(block.citations).enabled === true) {
    return unsupported([...path, "citations"], "only Anthropic's models write citations.");
  }
  switch (block.type) {
    case "text":
      return Either.map(decodeField(TextBlock, block, path), (text) => [inputText(text)]);
    case "image":
      return Either.map(decodeField(ImageBlock, block, path), (image) => [imagePart(image)]);
    case "document":
      return Either.flatMap(
        decodeField(DocumentBlock, block, path),
        (document) => documentParts(document, path, place),
      );
    case "search_result":
      return Either.map(
        decodeField(SearchResultBlock, block, path),
        ({ title, source, content }) =>
          [note(`A search result, "${title}", from ${source}:`), ...content].map(inputText),
      );
    default:
      if (place === "message") return unknownBlock(block, path);
      return block.type === "tool_reference"
        ? Either.map(
          decodeField(ToolReference, block, path),
          ({ tool_name }) => [inputText(note(`You can now call the tool ${tool_name}.`))],
        )
        : Either.right([inputText(note(`A ${quote(block.type)} block is left out here.`))]);
  }
};

export const unknownBlock = ({ type }: Typed, path: Path): Checked<never> =>
  unsupported([...path, "type"], `Sluice cannot read a ${quote(type)} block here.`);

const imagePart = ({ source }: typeof ImageBlock.Type): JsonObject => {
  const type = "input_image";
  if (source.type === "file") return { type, file_id: source.file_id };
  return { type, image_url: source.type === "url" ? source.url : dataUrl(source) };
};

const dataUrl = ({ media_type, data }: { readonly media_type: string; readonly data: string }) =>
  `data:${media_type};base64,${data}`;

const documentParts = (
  { source, title, context }: typeof DocumentBlock.Type,
  path: Path,
  place: Place,
): Checked<Parts> => {
  const about = context ? [inputText(note(`About the next document: ${context}`))] : [];
  const file = (fields: JsonObject, name?: string) =>
    Either.right([...about, { type: "input_file", filename: title || name, ...fields }]);
  switch (source.type) {
    case "base64":
      return file({ file_data: dataUrl(source) }, "document.pdf");
    case "text": {
      const data = Buffer.from(source.data).toString("base64");
      return file({ file_data: dataUrl({ media_type: "text/plain", data }) }, "document.txt");
    }
    case "url":
      return file({ file_url: source.url });
    case "file":
      return file({ file_id: source.file_id });
    case "content": {
      const heading = title ? [inputText(note(`The document "${title}":`))] : [];
      return Either.map(
        readParts(source.content, [...path, "source", "content"], place),
        (parts) => [...about, ...heading, ...parts],
      );
    }
  }
};
