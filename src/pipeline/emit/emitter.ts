import {
  AfterToolError,
  CONTEXT_OVERFLOW,
  type GatewayError,
  toRefusal,
} from "../../domain/errors.ts";
import { addUsage, NO_USAGE, toWireUsage, type Usage } from "../../domain/usage.ts";
import type { ResponseEvent } from "../../domain/wire/events.ts";
import type { ResponseObject, WireError } from "../../domain/wire/response.ts";
import type { LoopEvent, Outcome } from "../events.ts";
import type { Job } from "../job.ts";
import { openBuiltinCall } from "./builtin_items.ts";
import { startingResponse, toSeconds } from "./envelope.ts";
import {
  addApprovalRequest,
  type OpenCall,
  type OpenListing,
  openListing,
  openMcpCall,
} from "./mcp_items.ts";
import { type OpenItem, openModelItem, type Seal } from "./model_items.ts";
import { Wire } from "./wire.ts";

/** The state of one response's public events, across all of its rounds. */
export class Emitter {
  /** Until this is set the events are held, so that a refusal can still be an HTTP status. */
  underway = false;
  /** From `Finish`. */
  outcome: Outcome | undefined;

  readonly #job: Job;
  readonly #seal: Seal;
  readonly #wire: Wire;
  readonly #response: ResponseObject;
  readonly #listings = new Map<string, OpenListing>();
  readonly #items = new Map<number, OpenItem>();
  readonly #calls = new Map<number, OpenCall>();
  #usage: Usage = NO_USAGE;
  #ranTool = false;

  constructor(job: Job, seal: Seal) {
    this.#job = job;
    this.#seal = seal;
    this.#wire = new Wire(job.newId);
    this.#response = startingResponse(job);
    this.#wire.send({ type: "response.created", response: this.#response });
    this.#wire.send({ type: "response.in_progress", response: this.#response });
  }

  /** The events that are ready to send. */
  take(): Array<ResponseEvent> {
    return this.underway ? this.#wire.events.splice(0) : [];
  }

  read(event: LoopEvent): void {
    this.underway ||= event._tag !== "ListingStarted" && event._tag !== "Listed";
    switch (event._tag) {
      case "Delta":
        this.#items.get(event.index)?.append(event);
        break;
      case "Open":
        this.#items.set(event.index, openModelItem(this.#wire, event.item, this.#job, this.#seal));
        break;
      case "Close":
        remove(this.#items, event.index)?.close(event);
        break;
      case "ListingStarted":
        this.#listings.set(event.label, openListing(this.#wire, event.label));
        break;
      case "Listed":
        remove(this.#listings, event.label)?.close(event.tools);
        break;
      case "CallOpened":
        this.#calls.set(
          event.index,
          event.tool.use
            ? openBuiltinCall(this.#wire, event.tool.use, this.#job)
            : openMcpCall(this.#wire, event.tool, this.#job.baseUrl),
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
        addApprovalRequest(this.#wire, event.tool, event.call.arguments);
        break;
      case "ModelDone":
        if (event.usage === undefined) break;
        this.#usage = addUsage(
          this.#job.client.usage === "sum" ? this.#usage : NO_USAGE,
          event.usage,
        );
        break;
      case "Next":
        this.#closeOpenItems();
        this.#wire.nextRound();
        break;
      case "Finish":
        this.outcome = event.outcome;
        break;
      case "CallRefused":
      case "Underway":
        break;
    }
  }

  /** Closes whatever is open and sends the terminal event. */
  finish(outcome: Outcome, now: number): void {
    this.underway = true;
    this.#closeOpenItems();
    const output = this.#wire.output;
    const response = { ...this.#response, output, usage: toWireUsage(this.#usage) };
    const end = (status: "completed" | "incomplete" | "failed", fields: Partial<ResponseObject>) =>
      this.#wire.send({ type: `response.${status}`, response: { ...response, status, ...fields } });

    if (outcome._tag === "Completed") end("completed", { completed_at: toSeconds(now) });
    else if (outcome._tag === "Incomplete") {
      end("incomplete", { incomplete_details: { reason: outcome.reason } });
    } else {
      const error = this.#wireError(outcome.error);
      const { code, message, param } = error;
      this.#wire.send({ type: "error", code, message, param, error });
      end("failed", { error });
    }
  }

  /** The error in a form that a client will not retry, if a retry could repeat a tool. */
  reportable(cause: GatewayError): GatewayError {
    return this.#ranTool ? new AfterToolError({ responseId: this.#job.id, cause }) : cause;
  }

  #wireError(cause: GatewayError): WireError {
    const { error } = toRefusal(this.reportable(cause));
    const { noRetryCode } = this.#job.client;
    // A client reacts to an overflow by compacting, which it must still do.
    const keepsCode = !this.#ranTool || error.code === CONTEXT_OVERFLOW;
    return keepsCode || noRetryCode === undefined ? error : { ...error, code: noRetryCode };
  }

  #closeOpenItems(): void {
    for (const open of [this.#listings, this.#items, this.#calls]) {
      for (const item of open.values()) item.close();
      open.clear();
    }
  }
}

const remove = <K, V>(map: Map<K, V>, key: K): V | undefined => {
  const value = map.get(key);
  map.delete(key);
  return value;
};
