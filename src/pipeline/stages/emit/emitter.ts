import type { Sealed } from "../../../domain/conversation/sealed.ts";
import type { GatewayError } from "../../../domain/errors.ts";
import type { Outcome } from "../../../domain/protocols/events.ts";
import { type ResponseEvent, terminalEvents } from "../../../domain/responses/events.ts";
import type { ResponseObject } from "../../../domain/responses/response.ts";
import { addUsage, NO_USAGE, toWireUsage, type Usage } from "../../../domain/responses/usage.ts";
import type { LoopEvent } from "../../events.ts";
import type { Job } from "../../job.ts";
import { EventWriter } from "./event_writer.ts";
import { type OpenItem, openModelItem } from "./model_items.ts";
import { finalFields, markIfToolRan, startingResponse } from "./response.ts";
import { RoundLog } from "./round_log.ts";
import {
  addApprovalRequest,
  openBuiltinCall,
  type OpenCall,
  type OpenListing,
  openListing,
  openMcpCall,
} from "./tool_items.ts";

const BEFORE_ACCEPTANCE: ReadonlyArray<LoopEvent["_tag"]> = [
  "ListingStarted",
  "Listed",
  "Calling",
  "Shrunk",
  "Finish",
];

export interface EmitterNeeds {
  readonly seal: (contents: Sealed) => string;
  readonly now: () => number;
}

/** The state of one response's public events, across all of its rounds. */
export class Emitter {
  /** Until this is set the events are held, so that a refusal can still be an HTTP status. */
  underway = false;
  /** From `Finish`. */
  outcome: Outcome | undefined;
  readonly starting: ResponseObject;
  readonly log: RoundLog;

  readonly #job: Job;
  readonly #needs: EmitterNeeds;
  readonly #writer: EventWriter;
  readonly #listings = new Map<string, OpenListing>();
  readonly #items = new Map<number, OpenItem>();
  readonly #calls = new Map<number, OpenCall>();
  #usage: Usage = NO_USAGE;
  #ranTool = false;

  constructor(job: Job, needs: EmitterNeeds) {
    this.#job = job;
    this.#needs = needs;
    this.log = new RoundLog(job.route.upstream, needs.now);
    this.#writer = new EventWriter(job.newId);
    this.starting = startingResponse(job);
    const queued = { ...this.starting, status: "queued" } as const;
    const { background } = this.starting;
    this.#writer.send({ type: "response.created", response: background ? queued : this.starting });
    if (background) this.#writer.send({ type: "response.queued", response: queued });
    this.#writer.send({ type: "response.in_progress", response: this.starting });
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
    this.underway ||= !BEFORE_ACCEPTANCE.includes(event._tag);
    this.log.read(event, (index) => this.#calls.get(index)?.id ?? this.#writer.newId("mcp"));
    switch (event._tag) {
      case "Open":
        this.#items.set(
          event.index,
          openModelItem(
            this.#writer,
            event.item,
            this.#job,
            (origin) => this.#needs.seal({ ...origin, _tag: "Origin" }),
          ),
        );
        break;
      case "Close":
        remove(this.#items, event.index)?.close(event);
        break;
      case "ListingStarted":
        this.#listings.set(event.label, openListing(this.#writer, event.label));
        break;
      case "Listed":
        remove(this.#listings, event.label)?.close(event.tools);
        break;
      case "CallOpened":
        this.#calls.set(
          event.index,
          event.tool.use
            ? openBuiltinCall(this.#writer, event.tool.use, this.#job)
            : openMcpCall(this.#writer, event.tool, this.#job.baseUrl, event.approvalId),
        );
        break;
      case "CallReady":
        this.#calls.get(event.index)?.ready(event.call);
        break;
      case "CallStarted":
        this.#ranTool = true;
        this.#calls.get(event.index)?.started?.();
        break;
      case "Preview":
        this.#calls.get(event.index)?.preview?.(event.preview);
        break;
      case "Settled":
        remove(this.#calls, event.index)?.close(event);
        break;
      case "ApprovalNeeded":
        this.log.asked(addApprovalRequest(this.#writer, event.tool, event.call.arguments), event);
        break;
      case "ModelDone":
        if (event.usage === undefined) break;
        this.#usage = addUsage(
          this.#job.client.usage === "sum" ? this.#usage : NO_USAGE,
          event.usage,
        );
        break;
      case "Shrunk": {
        const add = event.contents._tag === "Cut" ? addSeal : addCompaction;
        this.log.holds(add(this.#writer, this.#needs.seal(event.contents)), event.media);
        this.#usage = addUsage(this.#usage, event.usage);
        break;
      }
      case "Next":
        this.#endRound();
        break;
      case "Finish":
        this.outcome = event.outcome;
        break;
      case "Calling":
      case "CallRefused":
      case "Underway":
        break;
    }
  }

  /** Closes whatever is open, and gives the response as it would end. */
  conclude(ending: Outcome): ResponseObject {
    this.#endRound();
    return {
      ...this.starting,
      output: this.#writer.output,
      usage: toWireUsage(this.#usage),
      ...finalFields(this.#job, ending, { ranTool: this.#ranTool, now: this.#needs.now() }),
    };
  }

  /** Sends the terminal event. */
  announce(response: ResponseObject): void {
    for (const event of terminalEvents(response)) this.#writer.send(event);
  }

  reportable(cause: GatewayError): GatewayError {
    return markIfToolRan(this.#job, cause, this.#ranTool);
  }

  #endRound(): void {
    for (const open of [this.#listings, this.#items, this.#calls]) {
      for (const item of open.values()) item.close();
      open.clear();
    }
    const memo = this.log.endRound();
    // A stored call is found again by its id. A client's own call may come back without one.
    const needsSeal = (!this.#job.stored && memo.exchanges.length > 0) ||
      memo.clientCalls.some(({ opaque }) => opaque);
    if (needsSeal) addSeal(this.#writer, this.#needs.seal(memo));
    this.#writer.nextRound();
  }
}

const remove = <K, V>(map: Map<K, V>, key: K): V | undefined => {
  const value = map.get(key);
  map.delete(key);
  return value;
};

// The items in which a client carries what only the model sees. Each function gives the item's id.

/** A reasoning item with nothing to show, which is the one kind that every client sends back. */
export const addSeal = (writer: EventWriter, encrypted_content: string): string => {
  const item = (id: string) => ({ id, type: "reasoning", summary: [], content: [] }) as const;
  const place = writer.add("rs", item);
  writer.finish(place, { ...item(place.item_id), encrypted_content });
  return place.item_id;
};

export const addCompaction = (writer: EventWriter, encrypted_content: string): string => {
  const item = (id: string) => ({ id, type: "compaction", encrypted_content }) as const;
  const place = writer.add("cmp", item);
  writer.finish(place, item(place.item_id));
  return place.item_id;
};
