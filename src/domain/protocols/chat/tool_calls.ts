import { isDeepStrictEqual } from "node:util";
import type { Call } from "../../conversation/context.ts";
import { asNumber, asObject, asString, isObject, type JsonObject, parseJson } from "../../json.ts";
import { type Draft, type ItemWriter, readArguments } from "../decode.ts";

interface Fragment {
  readonly index: number | undefined;
  readonly id: string;
  readonly name: string;
  readonly args: string;
}

interface StreamedCall {
  id: string;
  name: string;
  readonly args: CallArguments;
  opaque?: JsonObject;
  /** Opened with the first of the arguments, by when the name is whole. */
  draft?: Draft;
}

/**
 * The tool calls of a Chat stream. Servers omit, repeat and blank the `index` and `id` that should
 * tell calls apart, and may interleave calls, so each stays open until the round ends.
 */
export class ChatCalls {
  readonly #writer: ItemWriter;
  readonly #calls: Array<StreamedCall> = [];
  readonly #byKey = new Map<string, StreamedCall>();
  /** How many calls, from the first, are known to be open. */
  #opened = 0;

  constructor(writer: ItemWriter) {
    this.#writer = writer;
  }

  read(delta: JsonObject): void {
    const { name, arguments: args } = asObject(delta.function);
    const fragment = {
      index: asNumber(delta.index),
      id: asString(delta.id),
      name: asString(name),
      args: readArguments(args),
    };
    const known = this.#find(fragment);
    if (known && isRepeat(known, fragment)) return;
    const call = known && continues(known, fragment) ? known : this.#start(fragment);
    if (call === undefined) return;

    this.#byKey.set(keyOf(fragment.index, ""), call).set(keyOf(fragment.index, fragment.id), call);
    call.id ||= fragment.id;
    if (!call.draft && fragment.name !== call.name) call.name += fragment.name;
    // Gemini's thought signature.
    if (isObject(delta.extra_content)) call.opaque = { extra_content: delta.extra_content };
    call.args.append(fragment.args);
    if (call.draft) {
      call.draft.head = headOf(call);
      this.#writer.append(call.draft, "arguments", fragment.args);
    } else if (call.name !== "" && call.args.text !== "") this.#openThrough(call);
  }

  allComplete(): boolean {
    return this.#calls.every(isComplete);
  }

  flush(): void {
    this.#openThrough(undefined);
  }

  #find({ index, id }: Fragment): StreamedCall | undefined {
    const latest = index === undefined ? this.#calls.at(-1) : this.#byKey.get(keyOf(index, ""));
    return (id === "" ? undefined : this.#byKey.get(keyOf(index, id))) ?? latest;
  }

  #start({ id, name, args }: Fragment): StreamedCall | undefined {
    if (id + name + args === "") return undefined;
    const call = { id: "", name: "", args: new CallArguments() };
    this.#calls.push(call);
    return call;
  }

  /** Opens the calls up to `last`, so that they keep the model's order. */
  #openThrough(last: StreamedCall | undefined): void {
    for (const call of this.#calls.slice(this.#opened)) {
      this.#opened++;
      call.draft = this.#writer.open(headOf(call));
      this.#writer.append(call.draft, "arguments", call.args.text);
      if (call === last) return;
    }
  }
}

const keyOf = (index: number | undefined, id: string) => `${index ?? ""}:${id}`;

const isComplete = ({ args }: StreamedCall) => args.parsed() !== undefined;

/** Some servers end by sending the whole call again. Taken as a new call, it would run twice. */
const isRepeat = (call: StreamedCall, { id, name, args }: Fragment): boolean =>
  id !== "" && id === call.id && name === call.name && args.startsWith("{") && isComplete(call) &&
  isDeepStrictEqual(call.args.parsed(), parseJson(args));

const continues = (call: StreamedCall, { index, id, name, args }: Fragment): boolean => {
  if (name === "" || call.name === "") return true;
  if (id !== "" && call.id !== "" && id !== call.id) return false;
  // Before the arguments, another name under the same index is the rest of the name.
  if (name !== call.name) return index !== undefined && call.args.text === "" && id === "";
  return !(args.startsWith("{") && isComplete(call));
};

const headOf = ({ id, name, opaque }: StreamedCall): Call => ({
  _tag: "Call",
  callId: id,
  name,
  arguments: "",
  opaque,
});

/** A call's arguments as they arrive. It tracks their nesting, so as not to parse each piece. */
class CallArguments {
  text = "";

  #depth = 0;
  #inString = false;
  #escaped = false;

  append(piece: string): void {
    this.text += piece;
    for (const char of piece) {
      if (this.#escaped) this.#escaped = false;
      else if (char === '"') this.#inString = !this.#inString;
      else if (this.#inString) this.#escaped = char === "\\";
      else if (char === "{") this.#depth++;
      else if (char === "}") this.#depth--;
    }
  }

  /** The arguments, if they are by now a whole JSON object. */
  parsed(): object | undefined {
    const value = this.#depth === 0 ? parseJson(this.text) : undefined;
    return isObject(value) ? value : undefined;
  }
}
