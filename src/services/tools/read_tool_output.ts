// `read_tool_output`, with which a model reads the part of a result or a file that it was not shown.
import { Effect, Either } from "effect";
import { documentText, pagesIn, pdfIdAt } from "../../domain/documents/pages.ts";
import type { GatewayError } from "../../domain/errors.ts";
import { asString, type JsonObject } from "../../domain/json.ts";
import { toBase64 } from "../../domain/media/media.ts";
import { counted, quote } from "../../domain/text.ts";
import { TEXT_ID_PREFIX } from "../../domain/tools/long_text.ts";
import { isSameTool, OWN_LABEL, READ_TOOL_OUTPUT } from "../../domain/tools/names.ts";
import { readLongText, wholeNumberIn } from "../../domain/tools/read_text.ts";
import { reportedFailure, textResult, type ToolResult } from "../../domain/tools/result.ts";
import type { OfferedTool } from "../../domain/tools/toolset.ts";
import { offerOwnTool } from "./offer.ts";
import type { ToolCallOptions, ToolSource } from "./source.ts";

const DEFINITION = {
  description: "Reads more of a tool result or a file that was too long to show whole. Give the " +
    "id from its note, and an offset, a text to search for or a page of a PDF.",
  parameters: {
    type: "object",
    properties: {
      id: { type: "string" },
      offset: { type: "integer", description: "The character to start at. 0 by default." },
      search: { type: "string", description: "Shows each place where this text occurs." },
      page: { type: "integer" },
      picture: { type: "boolean", description: "Shows the page as an image." },
    },
    required: ["id"],
  },
};

export const offerReadToolOutput = (clientNames: ReadonlySet<string>): OfferedTool =>
  offerOwnTool(READ_TOOL_OUTPUT, DEFINITION, clientNames);

export const longOutputSource: ToolSource = {
  list: ({ earlier, clientNames }) =>
    earlier.length === 0 ? [] : [offerReadToolOutput(clientNames)],
  handlerFor: (tool) =>
    isSameTool(tool, READ_TOOL_OUTPUT)
      // One call at a time, since each holds a whole text in memory.
      ? { queue: OWN_LABEL, exclusive: true, call: readToolOutput }
      : undefined,
};

const readToolOutput = Effect.fnUntraced(
  function* (
    args: JsonObject,
    options: ToolCallOptions,
  ): Effect.fn.Return<ToolResult, GatewayError> {
    const id = asString(args.id).trim();
    const found = yield* findText(id, options);
    if (Either.isLeft(found)) return reportedFailure(found.left);
    const text = found.right;
    const pages = pagesIn(text);
    const wantsPicture = String(args.picture) === "true";
    const number = wholeNumberIn(args.page) || Number(wantsPicture);
    // Some models fill in every argument, whether or not it applies.
    if (number === 0 || (pages.length === 0 && number === 1 && !wantsPicture)) {
      return textResult(readLongText(text, args, options.textBudget));
    }
    const page = pages.find((one) => one.number === number);
    if (page === undefined) {
      const has = pages.length === 0 ? "is no PDF" : `has ${counted(pages.length, "page")}`;
      return reportedFailure(`There is no page ${number}: ${quote(id)} ${has}.`);
    }
    return wantsPicture
      ? yield* showPage(pdfIdAt(text, page) ?? id, number, options)
      : textResult(readLongText(text, args, options.textBudget, page));
  },
  Effect.catchAll((error) =>
    error._tag === "StoreError" ? error : Effect.succeed(reportedFailure(error.message))
  ),
);

const notFound = (id: string) =>
  `There is no text with the id ${quote(id)}. It may have expired, or not be an id from a note.`;

/** The text that has this id, or why there is none. */
const findText = Effect.fnUntraced(function* (
  id: string,
  { truncatedTexts, documents }: ToolCallOptions,
): Effect.fn.Return<Either.Either<string, string>, GatewayError> {
  if (id.startsWith(TEXT_ID_PREFIX)) {
    return Either.fromNullable(yield* truncatedTexts.findFullText(id), () => notFound(id));
  }
  const document = yield* documents.read(id);
  if (document === undefined) return Either.left(notFound(id));
  if (document._tag === "Text" || document._tag === "Pdf") {
    return Either.right(documentText(document));
  }
  const reason = document._tag === "Unreadable" ? document.reason : "it holds no text";
  return Either.left(`${quote(id)} cannot be read: ${reason}.`);
});

/** `budget` fits the picture like any image, or says that the model cannot see it. */
const showPage = Effect.fnUntraced(function* (
  id: string,
  page: number,
  { documents }: ToolCallOptions,
): Effect.fn.Return<ToolResult, GatewayError> {
  const [picture = Either.left(notFound(id))] = (yield* documents.draw(id, [page])) ?? [];
  return Either.match(picture, {
    onLeft: (reason) => reportedFailure(`Page ${page} cannot be shown: ${reason}`),
    onRight: (bytes): ToolResult => ({
      blocks: [
        { _tag: "Text", text: `[Page ${page}:]` },
        { _tag: "Blob", base64: toBase64(bytes), mimeType: "", image: true },
      ],
    }),
  });
});
