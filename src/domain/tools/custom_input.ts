// A custom tool takes free text, which a function can only carry inside JSON.
import { argumentsOf, type Call } from "../conversation/context.ts";
import { asString, parseJson } from "../json.ts";

/** The one argument of the function that stands for a custom tool. */
export const INPUT = "input";

export const wrapInput = (input: string): string => JSON.stringify({ [INPUT]: input });

/** The reverse of `wrapInput`. */
export const unwrapInput = (call: Call): string => asString(argumentsOf(call)?.[INPUT]);

/**
 * The text that a model meant to give the tool `name`. Small models rename the argument, repeat
 * the tool's name beside it, forget to escape it, or write it with no JSON around it.
 */
export const recoverInput = (call: Call, name: string): string => {
  const args = argumentsOf(call);
  if (args === undefined) {
    const quoted = ONE_FIELD.exec(call.arguments)?.[1];
    if (quoted !== undefined) return unescaped(quoted);
    return (/^\s*"/.test(call.arguments) && asString(parseJson(call.arguments))) || call.arguments;
  }
  const given = args[INPUT];
  if (typeof given === "string") return given;
  if (Array.isArray(given) && given.every((line) => typeof line === "string")) {
    return given.join("\n");
  }
  if (given != null) return JSON.stringify(given);
  const values = Object.values(args).flat().filter((value) => value !== name && value !== null);
  const [only = ""] = values;
  return values.length <= 1 && typeof only === "string" ? only : call.arguments;
};

const ONE_FIELD = /^\s*\{\s*"\w+"\s*:\s*"(.*)"\s*\}\s*$/s;

/** Undoes JSON's escapes, and leaves any other backslash as it is. */
const unescaped = (text: string): string =>
  text.replace(/\\(?:u[\da-fA-F]{4}|["\\/bfnrt])/g, (escape) => asString(parseJson(`"${escape}"`)));

/** Takes off a Markdown fence that holds the whole text. */
export const withoutCodeFence = (text: string): string =>
  /^\s*```[\w-]*\r?\n(.*\n)```\s*$/s.exec(text)?.[1] ?? text;
