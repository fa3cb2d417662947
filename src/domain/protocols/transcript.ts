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

interface UserTurn {
  readonly _tag: "User";
  readonly parts: Array<Part>;
}

export interface AssistantTurn {
  readonly _tag: "Assistant";
  /** Everything but calls. */
  readonly items: Array<Exclude<ModelItem, Call>>;
  readonly calls: Array<CallWithResult>;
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
 * A transcript never ends with the model's own message.
 */
export const toTranscript = (context: ModelContext): Transcript => {
  const system: Array<string> = [];
  const turns: Array<Turn> = [];
  const unanswered = new Map<string, Array<CallWithResult>>();
  const answered = new Map<string, readonly [CallWithResult, Turn | undefined]>();
  // A result ends the turn that made the call: what follows is the model's next one.
  let openTurn: AssistantTurn | undefined;
  let lastText = "";

  const assistant = (): AssistantTurn => {
    if (openTurn === undefined) {
      turns.push(openTurn = { _tag: "Assistant", items: [], calls: [] });
      lastText = "";
    }
    return openTurn;
  };
  const endTurn = () => {
    // Reasoning that led to nothing cannot stand as a turn.
    if (openTurn?.calls.length === 0 && openTurn.items.every(isReasoning)) turns.pop();
    openTurn = undefined;
  };
  const user = (parts: ReadonlyArray<Part>) => {
    endTurn();
    const last = turns.at(-1);
    if (last?._tag !== "User") turns.push({ _tag: "User", parts: [...parts] });
    else for (const part of parts) last.parts.push(part);
  };

  const result = ({ callId, parts }: Result) => {
    const paired = unanswered.get(callId)?.pop();
    if (paired) {
      paired.parts = [...paired.parts.slice(0, -1), ...parts];
      answered.set(callId, [paired, turns.at(-1)]);
      if (openTurn?.calls.length) openTurn = undefined;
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
      const paired = awaitingResult(entry);
      assistant().calls.push(paired);
      const sameId = unanswered.get(entry.callId);
      if (sameId) sameId.push(paired);
      else unanswered.set(entry.callId, [paired]);
    } else if (entry._tag !== "Message") {
      assistant().items.push(entry);
    } else if (entry.role === "assistant") {
      const text = textOf(entry.parts, "");
      // Each of a client's retries can leave the same text in the turn again.
      if (text === "" || (openTurn !== undefined && text === lastText)) continue;
      addMessage(assistant(), entry);
      lastText = text;
    } else if (entry.role === "system" && turns.length === 0 && entry.parts.every(isText)) {
      system.push(textOf(entry.parts));
    } else {
      user(entry.parts);
    }
  }
  // Codex retries with what the model had said so far. Servers would take that for a prefill.
  const lastItem = openTurn?.items.findLast((item) => !isReasoning(item));
  if (openTurn?.calls.length === 0 && lastItem?._tag === "Message") user([CONTINUE]);
  endTurn();
  return { system: system.filter((text) => text !== "").join("\n\n"), turns };
};

/** A server that turns Responses items back into Chat messages does not merge them. */
const addMessage = ({ items }: AssistantTurn, message: Message) => {
  const last = items.at(-1);
  if (last?._tag !== "Message" || last.phase !== message.phase) return void items.push(message);
  const text = `${textOf(last.parts, "")}\n\n${textOf(message.parts, "")}`;
  items[items.length - 1] = { ...last, parts: [textPart(text)] };
};

const isReasoning = (entry: Entry) => entry._tag === "Reasoning";

export const isText = (part: Part): boolean => part._tag === "Text";

const awaitingResult = (call: Call): CallWithResult => {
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
