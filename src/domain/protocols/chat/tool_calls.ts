import { isDeepStrictEqual } from "node:util";
import { type Call, parseArguments } from "../../conversation/context.ts";
import { asNumber, asObject, asString, isObject, type JsonObject } from "../../json.ts";
import { ValueScanner } from "../../json_text.ts";
import { isEmptyObject, repairArguments } from "../../repair/argument_framing.ts";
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

    // A repeat at the end may have the id alone.
    for (const index of [fragment.index, undefined]) {
      this.#byKey.set(keyOf(index, ""), call).set(keyOf(index, fragment.id), call);
    }
    call.id ||= fragment.id;
    if (!call.draft && fragment.name !== call.name) call.name += fragment.name;
    // Gemini's thought signature.
    if (isObject(delta.extra_content)) call.opaque = { extra_content: delta.extra_content };
    call.args.append(fragment.args);
    if (call.draft) {
      call.draft.head = headOf(call);
      this.#writer.append(call.draft, "arguments", fragment.args);
    } else if (call.name !== "" && call.args.text !== "") this.#openThrough(call);
    else this.#writer.limiter?.addData(fragment.name.length + fragment.args.length);
  }

  isEmpty(): boolean {
    return this.#calls.length === 0;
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
    // Calls with no arguments are opened only at the end, so they are counted as they pile up.
    if (this.#opened < this.#calls.length) this.#writer.limiter?.addItem();
    const call = { id: "", name: "", args: new CallArguments() };
    this.#calls.push(call);
    return call;
  }

  /** Opens the calls up to `last`, so that they keep the model's order. */
  #openThrough(last: StreamedCall | undefined): void {
    for (const call of this.#calls.slice(this.#opened)) {
      this.#opened++;
      call.draft = this.#writer.open(headOf(call));
      for (const piece of call.args.pieces) this.#writer.append(call.draft, "arguments", piece);
      if (call === last) return;
    }
  }
}

const keyOf = (index: number | undefined, id: string) => `${index ?? ""}:${id}`;

const isComplete = ({ args }: StreamedCall): boolean =>
  (args.whole ?? repairArguments(args.pieces)) !== undefined;

/** Whether a fragment that names the call's tool also has its id, or failing that its index. */
const isSameCall = (call: StreamedCall, { index, id, name }: Fragment): boolean =>
  name === call.name && (id === "" ? index !== undefined : id === call.id);

/** Some servers end by sending the whole call again. Taken as a new call, it would run twice. */
const isRepeat = (call: StreamedCall, fragment: Fragment): boolean =>
  call.args.whole !== undefined && isSameCall(call, fragment) &&
  isDeepStrictEqual(call.args.whole.value, parseArguments(fragment.args));

const continues = (call: StreamedCall, fragment: Fragment): boolean => {
  const { index, id, name, args } = fragment;
  if (name === "" || call.name === "") return true;
  if (id !== "" && call.id !== "" && id !== call.id) return false;
  // Before the arguments, another name under the same index is the rest of the name.
  if (name !== call.name) return index !== undefined && call.args.text === "" && id === "";
  const { whole } = call.args;
  if (whole === undefined || !args.startsWith("{")) return true;
  // A second object is a new call, unless one of the two is empty or it begins a repeat.
  return isSameCall(call, fragment) &&
    (isEmptyObject(whole.text) || isEmptyObject(args) || whole.text.startsWith(args));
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
  readonly pieces: Array<string> = [];
  /** The first object in the text, once it is whole. */
  whole: { readonly text: string; readonly value: JsonObject } | undefined;

  /** Absent once the first value has ended. */
  #scanner: ValueScanner | undefined = new ValueScanner();

  append(piece: string): void {
    if (piece === "") return;
    const end = this.#scanner?.endIn(piece) ?? -1;
    if (end !== -1) {
      const text = this.text + piece.slice(0, end);
      const value = parseArguments(text);
      this.whole = value && { text, value };
      this.#scanner = undefined;
    }
    this.text += piece;
    this.pieces.push(piece);
  }
}
