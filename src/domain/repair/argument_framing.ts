// Finds the arguments that a model meant in a call whose framing is odd. Nothing inside the
// arguments is ever changed, and nothing is added to arguments that were cut off.
import { isDeepStrictEqual } from "node:util";
import { parseArguments } from "../conversation/context.ts";
import { asString, parseJson } from "../json.ts";
import { ValueScanner } from "../json_text.ts";
import { repair, type Workaround } from "../workarounds.ts";

const REPEATED = repair(
  "repeated_arguments",
  "The server sent a call's arguments more than once, or sent empty ones too. They were taken once.",
);

const WRAPPED = repair(
  "wrapped_arguments",
  "A call's arguments came in a string, a list or a code fence, or beside stray tokens. They were " +
    "taken out.",
);

interface Repaired {
  readonly text: string;
  readonly repair: Workaround;
}

/**
 * A call's arguments on their way to the client. What has been sent cannot be taken back, so only
 * the first object is sent as it comes, and whatever a repair could remove waits for the end.
 */
export class ArgumentStream {
  readonly #pieces: Array<string> = [];
  readonly #held: Array<string> = [];
  readonly #scanner = new ValueScanner();
  #sent = "";
  /** The text so far without white space, until it shows whether an object with a key begins. */
  #start = "";
  #state: "starting" | "streaming" | "holding" = "starting";

  /** Gives the pieces that can be sent now. */
  push(piece: string): ReadonlyArray<string> {
    this.#pieces.push(piece);
    this.#held.push(piece);
    if (this.#state === "starting") {
      this.#start += piece.replace(/\s/g, "").slice(0, 2);
      // All arguments begin with a brace, whatever repair they need.
      if (piece === "{" && this.#pieces.length === 1) return this.#release();
      if (this.#start === "" || this.#start === "{") return [];
      this.#state = this.#start.startsWith('{"') ? "streaming" : "holding";
    } else if (this.#state === "streaming" && piece[0] === "{" && piece.startsWith(this.#sent)) {
      // Only the end shows whether this is a repeat, or an inner object with the same start.
      this.#state = "holding";
    }
    return this.#state === "streaming" ? this.#release() : [];
  }

  /** The arguments without their odd framing, if they have one and leave no doubt. */
  repaired(): Repaired | undefined {
    const repaired = repairArguments(this.#pieces);
    if (repaired === undefined) return undefined;
    // White space that came before the object has been sent with it.
    const start = this.#sent.trimStart();
    return repaired.text.startsWith(start)
      ? { ...repaired, text: this.#sent + repaired.text.slice(start.length) }
      : undefined;
  }

  /** Gives what has not been sent: of `repaired`, or else of the pieces as they came. */
  rest(repaired: Repaired | undefined): ReadonlyArray<string> {
    const rest = repaired ? [repaired.text.slice(this.#sent.length)] : this.#held;
    return rest.filter((piece) => piece !== "");
  }

  #release(): ReadonlyArray<string> {
    const released = this.#held.splice(0);
    // Only the last piece can hold the end: those before it are white space and the first brace.
    for (const [at, piece] of released.entries()) {
      const end = this.#scanner.endIn(piece);
      if (end !== -1) this.#state = "holding";
      if (end !== -1 && end < piece.length) this.#held.push(piece.slice(end));
      released[at] = end === -1 ? piece : piece.slice(0, end);
      this.#sent += released[at];
    }
    return released;
  }
}

/** Gives nothing for arguments that are well formed, or that cannot be told for certain. */
export const repairArguments = (pieces: ReadonlyArray<string>): Repaired | undefined => {
  const text = pieces.join("");
  if (parseArguments(text)) return undefined;
  const last = lastRepeat(pieces);
  if (last === undefined) return unwrap(text);
  return parseArguments(last) ? { text: last.trim(), repair: REPEATED } : unwrap(last);
};

/**
 * The last piece, if it begins with all that came before. Qianfan repeats everything in each
 * piece, and some of vLLM's parsers follow a part of the arguments with the whole.
 */
const lastRepeat = (pieces: ReadonlyArray<string>): string | undefined => {
  const given = isEmptyObject(pieces[0] ?? "") ? pieces.slice(1) : pieces;
  const text = given.reduce((all, piece) => piece.startsWith(all) ? piece : all + piece, "");
  return given.length > 1 && text === given.at(-1) ? text : undefined;
};

export const isEmptyObject = (text: string): boolean => /^\s*\{\s*\}\s*$/.test(text);

/** What may stand around the arguments, and holds nothing that could be one of them. */
const FRAMING = new RegExp(
  [
    /[\s}\]]+/, // A stray closing brace, or the end of a list of calls
    /null\b|""/, // What a proxy writes for arguments that have not come yet
    /`+|json[5c]?\b|javascript\b|js\b/, // A code fence and its language
    /<[|｜][^<>]{1,40}>/, // <|call|>, <|tool_call_end|>, <｜tool▁call▁end｜>
    /<\/?[a-z_:]{1,30}\|?>/, // </tool_call>, </function>, </s>, <end_of_turn>
    /\[\/?(?:TOOL_CALLS|ARGS)\]/, // Mistral
  ].map(({ source }) => source).join("|"),
  "iy",
);

/** How models and servers say that a call has no arguments. */
const NO_ARGUMENTS = /^(?:null|""|\[\s*\])$/;

const MAX_WRAPPERS = 3;

/** Takes the one object out of the text. Copies of it and empty objects may stand beside it. */
const unwrap = (text: string, wrappers = 0): Repaired | undefined => {
  if (NO_ARGUMENTS.test(text.trim())) return { text: "{}", repair: WRAPPED };
  const objects: Array<string> = [];
  for (let at = 0; at < text.length;) {
    FRAMING.lastIndex = at;
    if (FRAMING.test(text)) {
      at = FRAMING.lastIndex;
      continue;
    }
    const end = '{["'.includes(text.charAt(at)) ? new ValueScanner().endIn(text, at) : -1;
    const object = end === -1 ? undefined : objectIn(text.slice(at, end), wrappers);
    if (object === undefined) return undefined;
    objects.push(object);
    at = end;
  }
  const filled = objects.filter((object) => !isEmptyObject(object));
  const [first = objects[0], ...copies] = filled;
  const meant = parseArguments(first ?? "");
  if (first === undefined || meant === undefined) return undefined;
  if (!copies.every((copy) => isDeepStrictEqual(parseArguments(copy), meant))) return undefined;
  return { text: first, repair: objects.length > 1 ? REPEATED : WRAPPED };
};

/** The text of the object that a JSON value is, or that it holds as a string or a list. */
const objectIn = (value: string, wrappers: number): string | undefined => {
  if (value.startsWith("{")) return value;
  if (wrappers === MAX_WRAPPERS) return undefined;
  const inner = value.startsWith("[") ? value.slice(1, -1) : asString(parseJson(value));
  return unwrap(inner, wrappers + 1)?.text;
};
