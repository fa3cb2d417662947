// The conversation as the model sees it, before it is encoded for a protocol.
import { isObject, type JsonObject, parseJsonWithin } from "../json.ts";

export type ModelContext = ReadonlyArray<Entry>;

export type Entry = ModelItem | Result;

/** What a model can produce. */
export type ModelItem = Message | Reasoning | Call | Opaque;

export interface Message {
  readonly _tag: "Message";
  readonly role: "system" | "user" | "assistant";
  readonly parts: ReadonlyArray<Part>;
  readonly phase?: string;
  /** Marks a message that the gateway wrote, whatever its role, and says what kind it is. */
  readonly aside?: "note" | "summary";
}

export type Part = TextPart | ImagePart | FilePart;

export interface TextPart {
  readonly _tag: "Text";
  readonly text: string;
  /** @internal Set on a document's text, and on a note that only says how to read more of one. */
  readonly document?: DocumentName & { readonly shown: "all" | "some" | "none" };
  /** @internal Set on the notes that go with the picture of a page. */
  readonly page?: PagePicture;
  /** @internal Set on a note that tells of something which Sluice left out or changed. */
  readonly marksChange?: true;
}

/** @internal A file, by the id that `read_tool_output` takes. */
export interface DocumentName {
  readonly id: string;
  readonly name: string;
}

/** @internal */
export interface PagePicture extends DocumentName {
  /** From 1. */
  readonly number: number;
  /** How many pictures of the same document come before it. */
  readonly index: number;
}

export interface ImagePart {
  readonly _tag: "Image";
  /** A data URL, whose base64 may be a placeholder, or an address for the upstream to fetch. */
  readonly url: string;
  readonly detail?: string;
  /** Known once the image has been fitted. */
  readonly pixels?: number;
  /** The id of these bytes in the spool, if they came from a tool. */
  readonly mediaId?: string;
  /** @internal Set if it shows a page of a PDF. */
  readonly page?: PagePicture;
}

export interface FilePart {
  readonly _tag: "File";
  /** The fields of OpenAI's `input_file`, without `type`. */
  readonly file: JsonObject;
  /** @internal The id of these bytes in the spool, if they came from a tool. */
  readonly mediaId?: string;
  /** @internal Set if Sluice has the file's bytes, and has read them. */
  readonly read?: {
    /** What to send if the file cannot be sent whole after all. */
    readonly asText: ReadonlyArray<Part>;
    /** An estimate of what the server makes of it. */
    readonly tokens: number;
    readonly pages: number;
    /** The length of its base64. */
    readonly size: number;
  };
}

/** Where reasoning came from, and what that upstream needs in order to accept it back. */
export interface ReasoningOrigin {
  /** The upstream's name. Only that upstream is sent `opaque`. */
  readonly issuer: string;
  /** The Chat field that the text came in. */
  readonly field?: string;
  /** Fields to send back unchanged: signatures, encrypted content, the item's id. */
  readonly opaque?: JsonObject;
}

export interface Reasoning {
  readonly _tag: "Reasoning";
  readonly text: string;
  readonly summary: ReadonlyArray<string>;
  readonly origin?: ReasoningOrigin;
}

/** Names a gateway tool as clients know it. */
export interface ToolName {
  readonly label: string;
  readonly name: string;
}

export interface Call {
  readonly _tag: "Call";
  /** Empty when the upstream gave none, until `intercept` makes one. */
  readonly callId: string;
  /** The name that the model used. */
  readonly name: string;
  readonly arguments: string;
  /** As a Responses upstream gave it. `intercept` folds it into `name`. */
  readonly namespace?: string;
  /** Set when the call is to a gateway tool. */
  readonly target?: ToolName;
  /** Fields that the upstream wants back on the call, such as a thought signature. */
  readonly opaque?: JsonObject;
  /** @internal The name of the upstream that `opaque` came from. */
  readonly issuer?: string;
}

export interface Result {
  readonly _tag: "Result";
  readonly callId: string;
  readonly parts: ReadonlyArray<Part>;
}

/** An item that only a Responses upstream understands, such as a search that it ran itself. */
export interface Opaque {
  readonly _tag: "Opaque";
  readonly item: JsonObject & { readonly type: string };
  /** @internal The item's screenshot, while it is taken out. */
  readonly parts?: ReadonlyArray<Part>;
}

export const textPart = (text: string): TextPart => ({ _tag: "Text", text });

/** Text from the gateway. Brackets set it apart from what a user or a tool wrote. */
export const note = (text: string): TextPart => textPart(`[${text}]`);

/** A note on something that the model is not sent as it was. The console lists these. */
export const changeNote = (text: string): TextPart => ({ ...note(text), marksChange: true });

/** A message from the gateway. It has the user's role, which every template allows anywhere. */
export const noteMessage = (first: Part, rest: ReadonlyArray<Part> = []): Message => ({
  _tag: "Message",
  role: "user",
  aside: "note",
  parts: [first, ...rest],
});

export const partsOf = (entry: Entry): ReadonlyArray<Part> =>
  entry._tag === "Reasoning" || entry._tag === "Call" ? [] : entry.parts ?? [];

/** A context with some parts replaced. Entries that do not change are not copied. */
export const replaceParts = (
  context: ModelContext,
  replacement: (part: Part) => ReadonlyArray<Part> | undefined,
): ModelContext =>
  context.map((entry) => {
    const parts = partsOf(entry);
    const replaced = parts.map((part) => replacement(part));
    return replaced.some(Boolean)
      ? { ...entry, parts: parts.flatMap((part, at) => replaced[at] ?? [part]) }
      : entry;
  });

export const textOf = (parts: ReadonlyArray<Part>, separator = "\n"): string =>
  parts.flatMap((part) => part._tag === "Text" ? [part.text] : []).join(separator);

/** Whether an opaque item is a call that the client must answer. */
export const awaitsClient = ({ item }: Opaque): boolean =>
  typeof item.call_id === "string" && item.type.endsWith("_call");

/** Far past any real call, and far below what overflows `JSON.stringify`. */
const MAX_ARGUMENT_DEPTH = 512;

/** A call's arguments, or `undefined` when they are not a JSON object. */
export const argumentsOf = (call: Call): JsonObject | undefined => parseArguments(call.arguments);

export const parseArguments = (text: string): JsonObject | undefined => {
  const value = parseJsonWithin(text, MAX_ARGUMENT_DEPTH);
  return isObject(value) ? value : undefined;
};

/** A stored call, whose record names its issuer. */
export const withIssuer = (
  { call, issuer }: { readonly call: Call; readonly issuer: string },
): Call => call.opaque ? { ...call, issuer } : call;

/** A context as `upstream` may see it. Only the upstream that made a call gets its `opaque`. */
export const forUpstream = (context: ModelContext, upstream: string): ModelContext =>
  context.map((entry) => {
    if (entry._tag !== "Call" || entry.issuer === undefined) return entry;
    const { issuer, opaque, ...call } = entry;
    return issuer === upstream ? { ...call, opaque } : call;
  });
