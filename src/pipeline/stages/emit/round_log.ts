import { note, type Part } from "../../../domain/conversation/context.ts";
import { withMediaMarkers } from "../../../domain/conversation/images.ts";
import type { Exchange, RoundRecord } from "../../../domain/conversation/sealed.ts";
import { isUnsent } from "../../../domain/tools/result.ts";
import { viewToRecord } from "../../../domain/tools/model_view.ts";
import { linksToRecord } from "../../../domain/tools/spooled_result.ts";
import type { LoopEvent } from "../../events.ts";

const CUT_OFF = [note("This call was cut off, so its outcome is unknown. It may have run.")];

const UNSENT = { unsent: true } as const;

type CallEntry = Omit<Exchange, "result"> & { readonly result?: ReadonlyArray<Part> };

/** Collects a round's calls and results as the model saw them, which its items do not show. */
export class RoundLog {
  #issuer: string;
  readonly #calls = new Map<number, CallEntry>();
  readonly #clientCalls: Array<RoundRecord["clientCalls"][number]> = [];

  /** A call that has opaque data names its own issuer, which may be a fallback. */
  constructor(issuer: string) {
    this.#issuer = issuer;
  }

  read(event: LoopEvent, itemId: string): void {
    switch (event._tag) {
      case "Close":
        if (event.item._tag !== "Call") break;
        this.#issuer = event.item.issuer ?? this.#issuer;
        this.#clientCalls.push({ callId: event.item.callId, opaque: event.item.opaque });
        break;
      case "CallReady":
      case "CallRefused": {
        const { index, call: { issuer = this.#issuer, ...call }, approvalId } = event;
        this.#issuer = issuer;
        const result = event._tag === "CallRefused" ? [note(event.reason)] : undefined;
        const unsent = result && approvalId ? UNSENT : undefined;
        this.#calls.set(index, { id: itemId, approvalId, call, result, ...unsent });
        break;
      }
      case "CallStarted":
        this.#update(event.index, { result: CUT_OFF });
        break;
      case "Settled": {
        const { index, modelView, result } = event;
        this.#update(index, {
          result: viewToRecord(modelView, result),
          ...isUnsent(result) && UNSENT,
          ...result.openable && { links: linksToRecord(result) },
        });
        break;
      }
      default:
        break;
    }
  }

  #update(index: number, fields: Partial<CallEntry>): void {
    const entry = this.#calls.get(index);
    if (entry) this.#calls.set(index, { ...entry, ...fields });
  }

  endRound(): RoundRecord {
    const entries = [...this.#calls].sort(([a], [b]) => a - b).map(([, entry]) => entry);
    const exchanges = entries.flatMap(({ result, ...call }) =>
      result ? [{ ...call, result: withMediaMarkers(result) }] : []
    );
    this.#calls.clear();
    const clientCalls = this.#clientCalls.splice(0);
    return { _tag: "Memo", issuer: this.#issuer, exchanges, clientCalls };
  }
}
