// Tells equal JSON values by their digests, whatever the order of their keys.
import { isLongText, type TextCache } from "./conversation/text_cache.ts";
import { digest } from "./ids.ts";
import { asArray, isObject, stringifyJson } from "./json.ts";

/** The cache changes no result. */
export const digestOfJson = (value: unknown, texts?: TextCache): string =>
  digest(canonicalText(value, texts));

/** A text that only equal values have. It is short, since a long string stands in it as a digest. */
export const canonicalText = (value: unknown, texts?: TextCache): string => {
  if (typeof value === "string") {
    return isLongText(value) ? `#${(texts?.digest ?? digest)(value)}` : `"${value.length}:${value}`;
  }
  if (Array.isArray(value)) {
    return `[${value.length}:${asArray(value).map((one) => canonicalText(one, texts)).join("")}`;
  }
  if (!isObject(value)) return `${stringifyJson(value ?? null)},`;
  const names = Object.keys(value).filter((name) => value[name] !== undefined).sort();
  const fields = names.map((name) => `${name.length}:${name}${canonicalText(value[name], texts)}`);
  return `{${names.length}:${fields.join("")}`;
};
