// The ways in which models write a call, apart from the markers around it.
import { asString, isObject, parseJson } from "../../../json.ts";
import type { FunctionTool } from "../../../responses/tools.ts";
import { objectOf, parseLiteral, readFields, readList, readLiteral } from "./literals.ts";
import { ToolParameters } from "./parameters.ts";
import type { Reader } from "./reader.ts";

export interface WrittenCall {
  readonly name: string;
  /** A JSON object. */
  readonly arguments: string;
  /** The id that the model gave the call. Kimi and Mistral expect theirs back. */
  readonly id?: string;
}

/** The tools that text may call. `find` takes a name as a model writes it. */
export interface ToolLookup {
  readonly names: ReadonlyArray<string>;
  readonly find: (name: string) => FunctionTool | undefined;
}

export interface CallSite {
  readonly tools: ToolLookup;
  /** Whether a marker came first. If not, text is let go as soon as it is not an offered call. */
  readonly isMarked: boolean;
  /** The markers that may follow the call. */
  readonly close: ReadonlyArray<string>;
  /** Whether the model ended its text itself. */
  readonly isFinished: boolean;
}

/** Reads one call or a list of them, or gives `undefined` if the text is neither. */
export type Syntax = (reader: Reader, site: CallSite) => ReadonlyArray<WrittenCall> | undefined;

export const seesClose = (reader: Reader, { close }: CallSite): boolean =>
  reader.lookAhead(() => reader.takeOneOf(close) !== undefined);

/** Reads an object of arguments, which may be inside a JSON string. */
export const readArgumentObject = (reader: Reader): string | undefined => {
  reader.skipSpace();
  const start = reader.at;
  if (!['"', "{"].includes(reader.peek())) return undefined;
  const value = readLiteral(reader);
  if (value === undefined) return undefined;
  const isString = value.startsWith('"');
  const written = isString ? asString(parseJson(value)) : reader.text.slice(start, reader.at);
  const json = isString ? parseLiteral(written) : value;
  if (!json?.startsWith("{")) return undefined;
  // Valid JSON is handed on just as it was written.
  return isObject(parseJson(written)) ? written : json;
};

const readName = (reader: Reader, { tools, isMarked }: CallSite): string | undefined => {
  const name = isMarked ? reader.takeName() : reader.takeOneOf(tools.names);
  return name === "" ? undefined : name;
};

const callOf = (name: string | undefined, args: string | undefined, id?: string) =>
  name === undefined || args === undefined ? undefined : [{ name, arguments: args, id }];

/** What each key of a call in JSON holds. An object with any other key is not a call. */
const JSON_KEYS = new Map(
  Object.entries(
    {
      name: "name",
      tool_name: "name",
      arguments: "arguments",
      parameters: "arguments",
      args: "arguments",
      function: "call",
      type: "other",
      id: "other",
      tool_call_id: "other",
    } as const,
  ).flatMap(([key, role]) => [[`"${key}"`, role], [`'${key}'`, role]]),
);

const QUOTES = ['"', "'"];
const NO_ARGUMENTS = ["null", '""'];

const readJsonCall = (reader: Reader, site: CallSite, isOuter = true): WrittenCall | undefined => {
  let name: string | undefined;
  let args: string | undefined;
  if (!reader.take("{")) return undefined;
  // A model may double the outer braces, as a template's source does.
  if (site.isMarked && isOuter) reader.take("{");
  do {
    const role = JSON_KEYS.get(reader.takeOneOf(JSON_KEYS.keys()) ?? "");
    if (role === undefined || !reader.take(":")) return undefined;
    if (role === "arguments") {
      if (args !== undefined) return undefined;
      args = site.isMarked && reader.takeOneOf(NO_ARGUMENTS) ? "{}" : readArgumentObject(reader);
      if (args === undefined) return undefined;
    } else if (role === "call" && isOuter) {
      const inner = readJsonCall(reader, site, false);
      if (inner === undefined) return undefined;
      ({ name, arguments: args } = inner);
    } else {
      if (reader.takeOneOf(QUOTES) === undefined) return undefined;
      const word = reader.takeName();
      if (reader.takeOneOf(QUOTES) === undefined) return undefined;
      if (role !== "name") continue;
      if (name !== undefined || !(site.isMarked || site.tools.find(word))) return undefined;
      name = word;
    }
  } while (reader.take(","));

  if (site.isMarked) {
    // With the closing marker next, one brace too few or too many leaves no doubt.
    if (!reader.take("}") && !seesClose(reader, site)) return undefined;
    const hasExtra = reader.lookAhead(() => reader.take("}") && seesClose(reader, site));
    if (hasExtra) reader.take("}");
    return callOf(name, args ?? "{}")?.[0];
  }
  return reader.take("}") && !isSchema(args) ? callOf(name, args)?.[0] : undefined;
};

/** A tool's definition has a name and parameters too, and a model may be asked to show it. */
const isSchema = (args = ""): boolean => {
  const value = parseJson(args);
  return isObject(value) && value.type === "object" && isObject(value.properties);
};

/** `{"name": "tides", "arguments": {...}}`, or a list of those. */
export const json: Syntax = (reader, site) => {
  const readCall = () => readJsonCall(reader, site);
  const read = () => {
    if (reader.take("[")) return readList(reader, "]", readCall);
    const call = readCall();
    return call && [call];
  };
  return site.isMarked ? inFence(reader, read) : read();
};

/** Reads something that may be in a Markdown fence. */
const inFence = <A>(reader: Reader, read: () => A | undefined): A | undefined => {
  const isFenced = reader.takeOneOf(["```json", "```"]) !== undefined;
  const value = read();
  if (isFenced && value !== undefined) reader.take("```");
  return value;
};

/** `[tides(port="Leith"), ...]`. Only after a marker may the brackets be left out. */
export const python: Syntax = (reader, site) => {
  const readCall = () => {
    // Llama calls its built-in tools as `NAME.call(...)`.
    const name = readName(reader, site)?.replace(/\.call$/, "");
    if (name === undefined || !reader.take("(")) return undefined;
    const fields = readFields(reader, ")", () => readLiteral(reader));
    return fields && { name, arguments: objectOf(fields) };
  };
  if (reader.take("[")) return readList(reader, "]", readCall);
  const call = site.isMarked ? readCall() : undefined;
  return call && [call];
};

/** `tides[CALL_ID]a1b2c3d4e[ARGS]{...}`. The server may have stripped the markers. */
export const mistral: Syntax = (reader, site) => {
  const name = readName(reader, site);
  if (name === undefined) return undefined;
  const id = reader.take("[CALL_ID]") ? reader.takeName() : undefined;
  const hasArguments = reader.take("[ARGS]") || site.isMarked || reader.sees("{");
  return hasArguments ? callOf(name, readArgumentObject(reader), id) : undefined;
};

/** `functions.tides:0<|tool_call_argument_begin|>{...}` */
export const kimi: Syntax = (reader, site) => {
  const hasPrefix = reader.take("functions.");
  const name = readName(reader, { ...site, isMarked: site.isMarked || hasPrefix });
  if (name === undefined) return undefined;
  const number = reader.take(":") ? reader.takeName() : "";
  const isCall = reader.take("<|tool_call_argument_begin|>") || (hasPrefix && number !== "");
  const id = number === "" ? undefined : `functions.${name}:${number}`;
  return isCall ? callOf(name, readArgumentObject(reader), id) : undefined;
};

const DEEPSEEK_SEPARATORS = ["<｜tool▁sep｜>", "<|tool▁sep|>"];

/** `tides<｜tool▁sep｜>{...}`, or before V3.1, `function<｜tool▁sep｜>tides` and fenced JSON. */
export const deepSeek: Syntax = (reader) => {
  const first = reader.takeName();
  if (reader.takeOneOf(DEEPSEEK_SEPARATORS) === undefined) return undefined;
  const name = (first === "function" && reader.takeName()) || first;
  return callOf(name, inFence(reader, () => readArgumentObject(reader)));
};

const HARMONY_HEADER = [
  "<|channel|>",
  "<|constrain|>",
  "<|message|>",
  "commentary",
  "analysis",
  "json",
  "code",
];

/** `to=functions.tides <|constrain|>json<|message|>{...}` */
export const harmony: Syntax = (reader, { tools }) => {
  reader.takeOneOf(["commentary", "assistant"]);
  if (!reader.take("to=")) return undefined;
  const recipient = reader.takeName().replace(/^functions\./, "");
  // With the markers stripped, the rest of the header runs on from the name.
  const name = tools.find(recipient) ? recipient : recipient.replace(/(?:json|commentary)$/, "");
  reader.takeAll(HARMONY_HEADER);
  return callOf(name, readArgumentObject(reader));
};

const UNQUOTED = /[^,{}[\]<"'\n]*/y;

/** `call:tides{port:<|"|>Leith<|"|>}`. The server may have stripped the quotation marks. */
export const gemma: Syntax = (reader, site) => {
  const name = reader.take("call:") ? readName(reader, site) : undefined;
  const open = name === undefined ? undefined : reader.takeOneOf(["{", "("]);
  if (name === undefined || open === undefined) return undefined;
  const parameters = new ToolParameters(site.tools.find(name)?.parameters);
  const fields = readFields(reader, open === "{" ? "}" : ")", (key) => {
    reader.skipSpace();
    const unquoted = open === "{" ? reader.takeRun(UNQUOTED).trimEnd() : "";
    if (unquoted === "") return readLiteral(reader);
    // A key that the tool lacks may be the rest of a string with a comma in it.
    return parameters.has(key) ? parameters.toJson(key, unquoted) : parseLiteral(unquoted);
  });
  return callOf(name, fields && objectOf(fields));
};
