import type { RoundRecord, Sealed } from "../../../domain/conversation/sealed.ts";
import {
  AfterToolError,
  CONTEXT_OVERFLOW,
  type GatewayError,
  isCancellation,
  toHttpError,
} from "../../../domain/errors.ts";
import type { Delta, Outcome } from "../../../domain/protocols/events.ts";
import type { Route } from "../../../domain/protocols/mod.ts";
import { type ResponseEvent, terminalEvents } from "../../../domain/responses/events.ts";
import { toSeconds } from "../../../domain/responses/fields.ts";
import type { CallUsage, ResponseObject } from "../../../domain/responses/response.ts";
import { addUsage, NO_USAGE, toWireUsage, type Usage } from "../../../domain/responses/usage.ts";
import type { LoopEvent } from "../../events.ts";
import type { PreparedRequest } from "../../job.ts";
import { EventWriter } from "./event_writer.ts";
import { addImpliedSearch } from "./implied_search.ts";
import { type OpenItem, openModelItem, type Seal } from "./model_items.ts";
import { RoundLog } from "./round_log.ts";
import {
  addApprovalRequest,
  type OpenCall,
  openCall,
  type OpenListing,
  openListing,
} from "./tool_items.ts";

/** The events that can come before the model server has accepted a call. */
const BEFORE_MODEL_ACCEPTS: ReadonlyArray<LoopEvent["_tag"]> = [
  "ListingStarted",
  "Listed",
  "Calling",
  "Shrunk",
  "Finish",
];

/** Receives what the output items stand for, so that it can be stored. */
export interface OutputListener {
  /** Gets each event but the deltas, with the id of its item if it is about a call or a cut. */
  readonly onEvent: (event: LoopEvent, itemId: string) => void;
  readonly onRoundEnd: (record: RoundRecord) => void;
}

interface EmitterOptions {
  readonly starting: ResponseObject;
  readonly listener: OutputListener;
  readonly seal: (contents: Sealed) => string;
  readonly now: () => number;
}

/** The state of one response's public events, across all of its rounds. */
export class Emitter {
  /** Until this is set the events are held, so that a refusal can still be an HTTP status. */
  underway: boolean;
  /** Set by the `Finish` event. */
  outcome: Outcome | undefined;

  #prepared: PreparedRequest;
  readonly #options: EmitterOptions;
  readonly #writer: EventWriter;
  readonly #log: RoundLog;
  readonly #listings = new Map<string, OpenListing>();
  readonly #items = new Map<number, OpenItem>();
  readonly #calls = new Map<number, OpenCall>();
  readonly #callUsage: Array<CallUsage> = [];
  #usage: Usage = NO_USAGE;
  #promptTokens = 0;
  #ranTool = false;

  constructor(prepared: PreparedRequest, options: EmitterOptions) {
    this.#prepared = prepared;
    this.#options = options;
    this.#log = new RoundLog(prepared.route.upstream);
    this.#writer = new EventWriter(prepared.idStem);
    const { starting, starting: { background } } = options;
    // Nobody waits on a background response for an HTTP status.
    this.underway = background;
    const queued = { ...starting, status: "queued" } as const;
    this.#writer.send({ type: "response.created", response: background ? queued : starting });
    if (background) this.#writer.send({ type: "response.queued", response: queued });
    this.#writer.send({ type: "response.in_progress", response: starting });
  }

  /** The events that have not been taken. */
  get pending(): ReadonlyArray<ResponseEvent> {
    return this.#writer.events;
  }

  take(): Array<ResponseEvent> {
    return this.#writer.events.splice(0);
  }

  read(event: LoopEvent): void {
    if (event._tag === "Delta") return this.#items.get(event.index)?.append(event);
    this.underway ||= !BEFORE_MODEL_ACCEPTS.includes(event._tag);
    const { client, tools } = this.#prepared;
    if (client.needsSearchFirst) addImpliedSearch(this.#writer, event, tools);
    const itemId = this.#write(event) ?? "";
    this.#log.read(event, itemId);
    this.#options.listener.onEvent(event, itemId);
  }

  /** Writes the public events for one event. For a call or a cut, it gives the item's id. */
  #write(event: Exclude<LoopEvent, Delta>): string | undefined {
    switch (event._tag) {
      case "Open": {
        const seal: Seal = (origin) => this.#options.seal({ ...origin, _tag: "Origin" });
        this.#items.set(event.index, openModelItem(this.#writer, event.item, this.#prepared, seal));
        break;
      }
      case "Close":
        remove(this.#items, event.index)?.close(event);
        break;
      case "ListingStarted":
        this.#listings.set(event.label, openListing(this.#writer, event.label));
        break;
      case "Listed":
        remove(this.#listings, event.label)?.close(event.tools, event.error);
        break;
      case "CallOpened":
        this.#calls.set(event.index, openCall(this.#writer, event, this.#prepared));
        break;
      case "CallReady":
        this.#calls.get(event.index)?.ready(event.call);
        return this.#callId(event.index);
      case "CallRefused":
        return this.#callId(event.index);
      case "CallStarted":
        this.#ranTool ||= !this.#calls.get(event.index)?.isSearch;
        this.#calls.get(event.index)?.started?.();
        return this.#callId(event.index);
      case "Preview":
        this.#calls.get(event.index)?.preview?.(event.preview);
        break;
      case "Settled": {
        const id = this.#callId(event.index);
        remove(this.#calls, event.index)?.close(event);
        return id;
      }
      case "ApprovalNeeded":
        return addApprovalRequest(this.#writer, event);
      case "ModelDone": {
        const usage = event.usage ?? this.#usageAtStop(event.outcome);
        if (usage === undefined) break;
        if (this.#prepared.client.usage !== "sum") this.#usage = NO_USAGE;
        this.#usage = addUsage(this.#usage, usage);
        this.#callUsage.push({ usage: toWireUsage(usage) });
        break;
      }
      case "Shrunk": {
        const add = event.contents._tag === "Cut" ? addSeal : addCompaction;
        this.#usage = addUsage(this.#usage, event.usage);
        if (event.usage.input > 0) {
          this.#callUsage.push({ usage: toWireUsage(event.usage), isSummary: true });
        }
        return add(this.#writer, this.#options.seal(event.contents));
      }
      case "Next":
        this.#endRound();
        break;
      case "Finish":
        this.outcome = event.outcome;
        break;
      case "Calling":
        this.#promptTokens = event.context?.size ?? 0;
        if (event.route?.standIn) this.#useFallback(event.route, event.tools);
        break;
      case "Underway":
        break;
    }
    return undefined;
  }

  /** The response names the model that serves it, also in any events that are still held. */
  #useFallback(route: Route, tools = this.#prepared.tools): void {
    this.#prepared = { ...this.#prepared, route, tools };
    const { events } = this.#writer;
    events.forEach((event, at) => {
      if ("response" in event) events[at] = { ...event, response: this.#withModel(event.response) };
    });
  }

  #withModel(response: ResponseObject): ResponseObject {
    return { ...response, model: this.#prepared.route.standIn ?? response.model };
  }

  /** A server reports its usage last, which is after a stop sequence has ended the call. */
  #usageAtStop(outcome: Outcome): Usage | undefined {
    const stop = outcome._tag === "Completed" ? outcome.stop : undefined;
    return stop && { ...NO_USAGE, input: this.#promptTokens, output: stop.outputTokens };
  }

  /** A refused call has no item, but is stored under an id all the same. */
  #callId(index: number): string {
    return this.#calls.get(index)?.id ?? this.#writer.newId("mcp");
  }

  /** Closes whatever is open, and gives the response as it would end. */
  conclude(outcome: Outcome): ResponseObject {
    this.#endRound();
    return {
      ...this.#withModel(this.#options.starting),
      output: this.#writer.output,
      usage: toWireUsage(this.#usage),
      ...this.#prepared.client.listsUsage && { call_usage: this.#callUsage },
      ...this.#finalFields(outcome),
    };
  }

  #finalFields(outcome: Outcome): Partial<ResponseObject> {
    switch (outcome._tag) {
      case "Completed":
        return {
          status: "completed",
          completed_at: toSeconds(this.#options.now()),
          ...outcome.stop && { stop_sequence: outcome.stop.sequence },
        };
      case "Incomplete": {
        const { reason } = outcome;
        const isKnown = this.#prepared.client.incompleteReasons?.includes(reason) ?? true;
        return { status: "incomplete", incomplete_details: isKnown ? { reason } : null };
      }
      case "Failed": {
        if (isCancellation(outcome.error)) return { status: "cancelled" };
        const { error } = toHttpError(this.errorForCaller(outcome.error));
        const { noRetryCode: code } = this.#prepared.client;
        // An overflow keeps its code, since that is what makes a client compact.
        const keepsCode = code === undefined || !this.#ranTool || error.code === CONTEXT_OVERFLOW;
        return { status: "failed", error: keepsCode ? error : { ...error, code } };
      }
    }
  }

  sendTerminalEvent(response: ResponseObject): void {
    for (const event of terminalEvents(response)) this.#writer.send(event);
  }

  /** Wraps the error if a tool has run, so that a client does not retry and run it again. */
  errorForCaller(cause: GatewayError): GatewayError {
    return this.#ranTool ? new AfterToolError({ responseId: this.#prepared.id, cause }) : cause;
  }

  #endRound(): void {
    for (const open of [this.#listings, this.#items, this.#calls]) {
      for (const item of open.values()) item.close();
      open.clear();
    }
    const record = this.#log.endRound();
    this.#options.listener.onRoundEnd(record);
    // A stored gateway call is found again by its id, and needs no seal. A client's call may come
    // back without its id, so its opaque data is always sealed.
    const needsSeal = (!this.#prepared.stored && record.exchanges.length > 0) ||
      record.clientCalls.some(({ opaque }) => opaque);
    if (needsSeal) addSeal(this.#writer, this.#options.seal(record));
    this.#writer.nextRound();
  }
}

const remove = <K, V>(map: Map<K, V>, key: K): V | undefined => {
  const value = map.get(key);
  map.delete(key);
  return value;
};

/** Carries sealed data in an empty reasoning item, the one kind that every client sends back. */
const addSeal = (writer: EventWriter, encrypted_content: string): string =>
  writer.addDone("rs", (id) => ({ id, type: "reasoning", summary: [], content: [] }), {
    encrypted_content,
  });

const addCompaction = (writer: EventWriter, encrypted_content: string): string =>
  writer.addDone("cmp", (id) => ({ id, type: "compaction", encrypted_content }));
