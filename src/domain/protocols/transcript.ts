import {
  argumentsOf,
  type Call,
  type Entry,
  type Message,
  type ModelContext,
  type ModelItem,
  note,
  type Part,
  type Result,
  textOf,
  textPart,
} from "../conversation/context.ts";
import { toWellFormedJson } from "../json.ts";

/** A call with its result. Its arguments are valid JSON, as servers demand of history. */
export interface CallWithResult {
  readonly call: Call;
  parts: Array<Part>;
}

export interface UserTurn {
  readonly _tag: "User";
  readonly parts: Array<Part>;
}

export interface AssistantTurn {
  readonly _tag: "Assistant";
  /** Everything but calls. */
  readonly items: Array<Exclude<ModelItem, Call>>;
  readonly exchanges: Array<CallWithResult>;
}

export type Turn = UserTurn | AssistantTurn;

/** A conversation in the one shape that every chat template takes. */
export interface Transcript {
  readonly system: string;
  readonly turns: ReadonlyArray<Turn>;
}

const NO_RESULT = note("This call has no result.");
const CONTINUE = note("Go on from where you stopped, without repeating yourself.");
const BAD_ARGUMENTS = note("The arguments sent with this call were not a valid JSON object.");

/**
 * Merges the leading system messages and turns later ones into user text in place, which keeps the
 * cached prefix. Neighbours with one role are merged, and each call is paired with its result.
 * The model never has the last word.
 */
export const toTranscript = (context: ModelContext): Transcript => {
  const system: Array<string> = [];
  const turns: Array<Turn> = [];
  const unanswered = new Map<string, Array<CallWithResult>>();
  const answered = new Map<string, readonly [CallWithResult, Turn | undefined]>();
  // A result ends the turn that made the call: what follows is the model's next one.
  let speaking: AssistantTurn | undefined;
  let lastWords = "";

  const assistant = (): AssistantTurn => {
    if (speaking === undefined) {
      turns.push(speaking = { _tag: "Assistant", items: [], exchanges: [] });
      lastWords = "";
    }
    return speaking;
  };
  const endTurn = () => {
    // Reasoning that led to nothing cannot stand as a turn.
    if (speaking?.exchanges.length === 0 && speaking.items.every(isReasoning)) turns.pop();
    speaking = undefined;
  };
  const user = (parts: ReadonlyArray<Part>) => {
    endTurn();
    const last = turns.at(-1);
    if (last?._tag !== "User") turns.push({ _tag: "User", parts: [...parts] });
    else for (const part of parts) last.parts.push(part);
  };

  const result = ({ callId, parts }: Result) => {
    const exchange = unanswered.get(callId)?.pop();
    if (exchange) {
      exchange.parts = [...exchange.parts.slice(0, -1), ...parts];
      answered.set(callId, [exchange, turns.at(-1)]);
      if (speaking?.exchanges.length) speaking = undefined;
      return;
    }
    // A script that Codex runs can report more than once, even after the model has moved on.
    const [earlier, turn] = answered.get(callId) ?? [];
    if (earlier === undefined) return;
    if (turn === turns.at(-1)) { for (const part of parts) earlier.parts.push(part); }
    else user([note(`More from ${earlier.call.name}:`), ...parts]);
  };

  for (const entry of context) {
    if (entry._tag === "Result") {
      result(entry);
    } else if (entry._tag === "Call") {
      const exchange = toExchange(entry);
      assistant().exchanges.push(exchange);
      const sameId = unanswered.get(entry.callId);
      if (sameId) sameId.push(exchange);
      else unanswered.set(entry.callId, [exchange]);
    } else if (entry._tag !== "Message") {
      assistant().items.push(entry);
    } else if (entry.role === "assistant") {
      const text = textOf(entry.parts, "");
      // Each of a client's retries can leave the same words in the turn again.
      if (text === "" || (speaking !== undefined && text === lastWords)) continue;
      addWords(assistant(), entry);
      lastWords = text;
    } else if (entry.role === "system" && turns.length === 0 && entry.parts.every(isText)) {
      system.push(textOf(entry.parts));
    } else {
      user(entry.parts);
    }
  }
  // Codex retries with what the model had said so far. Servers would take that for a prefill.
  const lastSaid = speaking?.items.findLast((item) => !isReasoning(item));
  if (speaking?.exchanges.length === 0 && lastSaid?._tag === "Message") user([CONTINUE]);
  endTurn();
  return { system: system.filter((text) => text !== "").join("\n\n"), turns };
};

/** A server that turns Responses items back into Chat messages does not merge them. */
const addWords = ({ items }: AssistantTurn, message: Message) => {
  const last = items.at(-1);
  if (last?._tag !== "Message" || last.phase !== message.phase) return void items.push(message);
  const text = `${textOf(last.parts, "")}\n\n${textOf(message.parts, "")}`;
  items[items.length - 1] = { ...last, parts: [textPart(text)] };
};

const isReasoning = (entry: Entry) => entry._tag === "Reasoning";

export const isText = (part: Part): boolean => part._tag === "Text";

const toExchange = (call: Call): CallWithResult => {
  const args = argumentsOf(call);
  if (args === undefined) {
    const parts = call.arguments.trim() === "" ? [NO_RESULT] : [BAD_ARGUMENTS, NO_RESULT];
    return { call: { ...call, arguments: "{}" }, parts };
  }
  // Servers parse the arguments in turn, so half a surrogate pair is as fatal inside them.
  const suspect = /\\ud[89a-f]/i.test(call.arguments);
  return {
    call: suspect ? { ...call, arguments: toWellFormedJson(args) } : call,
    parts: [NO_RESULT],
  };
};
