// Calls that look like XML, with a tag around each argument. They are not XML: nothing in a value
// is escaped, so only what follows a closing tag shows whether it is one.
import { type CallSite, readArgumentObject, seesClose, type Syntax } from "./calls.ts";
import { type Fields, objectOf, parseLiteral } from "./literals.ts";
import { ToolParameters } from "./parameters.ts";
import type { Reader } from "./reader.ts";

export interface Tags {
  /** What comes before the tool's name. It is empty if only the wrapper does. */
  readonly call: string;
  readonly callEnd: string;
  /** What comes before an argument's name. */
  readonly key: string;
  /** What ends a name and its attributes. */
  readonly nameEnd: string;
  /** What comes before a value, in a format that has a tag for it. */
  readonly value?: string;
  readonly valueEnd: string;
  /** Whether the template puts each value on a line of its own. */
  readonly padsValues?: boolean;
}

const KEY = /[^<>"'\n]*/y;
const TOOL_NAME = /[\w.:-]*/y;
const ATTRIBUTES = /[\w ="'-]*/y;
const QUOTES = ['"', "'"];

export const tagged = (tags: Tags): Syntax => (reader, site) => {
  const name = readToolName(reader, tags, site);
  if (name === undefined || name === "") return undefined;
  const tool = site.tools.find(name);
  const parameters = new ToolParameters(tool?.parameters);
  const fields: Fields = new Map();

  // Llama always has JSON in place of the arguments' tags, and other families do at times.
  const json = reader.lookAhead(() => reader.take("{")) ? readArgumentObject(reader) : "";
  if (json === undefined) return undefined;
  if (json !== "") reader.takeOneOf([">", "}"]);

  while (json === "" && (tool ? takeKeyTag(reader, tags) : reader.take(tags.key))) {
    const [key, attributes] = readTag(reader, KEY);
    if (!reader.take(tags.nameEnd) || fields.has(key)) return undefined;
    if (tags.value !== undefined) reader.takeAll([tags.nameEnd, tags.value]);
    const isNewKey = (next: string) => next !== key && !fields.has(next) && parameters.has(next);
    const text = readValue(reader, tags, site, isNewKey);
    if (text === undefined) return undefined;
    fields.set(key, declaredValue(attributes, text) ?? parameters.toJson(key, text));
  }

  // A server may use the tag that ends a call as a stop string, which it then leaves out.
  const endsAtStop = () =>
    site.isFinished && reader.isAtEnd() && tags.call === "" && fields.size > 0 &&
    parameters.required().every((key) => fields.has(key));
  const isWhole = reader.take(tags.callEnd) || seesClose(reader, site) || json !== "" ||
    endsAtStop();
  return isWhole ? [{ name, arguments: json || objectOf(fields) }] : undefined;
};

const readToolName = (reader: Reader, tags: Tags, site: CallSite): string | undefined => {
  if (tags.call === "") {
    if (site.isMarked) return readUntaggedName(reader, tags, site);
    const name = reader.takeOneOf(site.tools.names);
    return name && reader.lookAhead(() => reader.take(tags.key)) ? name : undefined;
  }
  if (!reader.take(tags.call)) return undefined;
  const [name] = readTag(reader, TOOL_NAME);
  if (reader.take(tags.nameEnd)) return name;
  // Llama often writes `=` in place of the tag's end, or nothing.
  reader.take("=");
  return reader.lookAhead(() => reader.take("{")) ? name : undefined;
};

/** When GLM leaves out the tag before its first key, the key runs on from the tool's name. */
const readUntaggedName = (reader: Reader, tags: Tags, { tools }: CallSite): string | undefined => {
  const word = reader.takeName();
  if (!reader.sees(tags.nameEnd)) return word;
  const [name, another] = tools.names.filter((name) =>
    word.startsWith(name) &&
    new ToolParameters(tools.find(name)?.parameters).has(word.slice(name.length))
  );
  if (name === undefined || another !== undefined) return undefined;
  reader.at -= word.length - name.length;
  return name;
};

/** The tag that opens a call. */
const callTag = (tags: Tags): string => tags.call || tags.callEnd.replace("/", "");

/** Reads the tag before a key. GLM may repeat it, leave it out, or write the call's in its place. */
const takeKeyTag = (reader: Reader, tags: Tags): boolean => {
  if (tags.value === undefined) return reader.take(tags.key);
  if (reader.takeAll([tags.key])) return true;
  const hasKey = reader.lookAhead(() => {
    reader.take(callTag(tags));
    return reader.takeName() !== "" && reader.sees(tags.nameEnd);
  });
  if (hasKey) reader.take(callTag(tags));
  return hasKey;
};

/** Reads a name, which may be in quotation marks, and the attributes after it. */
const readTag = (reader: Reader, name: RegExp): [name: string, attributes: string] => {
  const quote = reader.takeOneOf(QUOTES);
  const found = reader.takeRun(name).trim();
  return [found, quote !== undefined && reader.take(quote) ? reader.takeRun(ATTRIBUTES) : ""];
};

/** DeepSeek and Kimi say in the tag whether a value is a string. */
const declaredValue = (attributes: string, text: string): string | undefined => {
  if (/string="true"|type="string"/.test(attributes)) return JSON.stringify(text);
  return /string=|type=/.test(attributes) ? parseLiteral(text) : undefined;
};

/** Reads a value and its closing tag, which models sometimes leave out. */
const readValue = (
  reader: Reader,
  tags: Tags,
  site: CallSite,
  isNewKey: (key: string) => boolean,
): string | undefined => {
  const start = reader.at;
  const callEnds = () => {
    const hasTag = reader.take(tags.callEnd);
    return seesClose(reader, site) || (hasTag && (tags.call === "" || reader.isAtEnd()));
  };
  const goesOn = () =>
    takeKeyTag(reader, tags) || reader.take(tags.callEnd) || seesClose(reader, site) ||
    reader.isAtEnd();
  const startsKey = () => reader.take(tags.key) && isNewKey(readTag(reader, KEY)[0]);

  // A value may hold whole calls, as when the model writes a file about them.
  const nestedCall = callTag(tags);
  const nestedValue = tags.valueEnd.replace("/", "").slice(0, -1);
  let depth = 0;
  let hasNestedValue = false;
  let hasPassedEnd = false;
  /** A second closing tag is a slip, unless the first one closes something or is in a sentence. */
  const takeEnd = () => {
    const mayRepeat = !hasNestedValue && reader.text[reader.at - 1] !== " ";
    reader.take(tags.valueEnd);
    if (mayRepeat) reader.take(tags.valueEnd);
  };
  const textUpTo = (end: number) => {
    const text = reader.text.slice(start, end);
    return tags.padsValues ? text.replace(/^\r?\n/, "").replace(/\r?\n$/, "") : text;
  };

  for (; reader.skipTo("<"); reader.at++) {
    const end = reader.at;
    if (reader.sees(nestedCall) && (end === start || reader.text[end - 1] === "\n")) depth++;
    else if (depth > 0) {
      if (!reader.sees(tags.callEnd)) continue;
      depth--;
      reader.at += tags.callEnd.length;
      reader.takeAll(site.close);
      reader.at--;
    } else if (reader.sees(tags.valueEnd)) {
      takeEnd();
      if (reader.lookAhead(goesOn)) return textUpTo(end);
      hasPassedEnd = true;
      reader.at = end;
    } else if (
      (reader.lookAhead(startsKey) || reader.lookAhead(callEnds)) && !closesLater(reader, tags)
    ) {
      // The value may have ended at the tag that was passed, with stray text after it.
      return hasPassedEnd ? undefined : textUpTo(end);
    } else hasNestedValue ||= reader.sees(nestedValue);
  }
  return undefined;
};

/** Whether the next tag closes the value, so that the tag here is only a part of it. */
const closesLater = (reader: Reader, tags: Tags): boolean =>
  !reader.sees(tags.key) && reader.lookAhead(() => {
    reader.at++;
    return reader.skipTo("<") && reader.sees(tags.valueEnd);
  });
