import { type Call, note, type Part } from "../../../domain/conversation/context.ts";
import type { ApprovalRequest, HistoryItem } from "../../../domain/conversation/history.ts";
import type { RoundReport } from "../../../domain/conversation/round_report.ts";
import type { Exchange, RoundRecord } from "../../../domain/conversation/sealed.ts";
import { roundOfId } from "../../../domain/ids.ts";
import { mediaMarker } from "../../../domain/media/media.ts";
import type { OutputItem } from "../../../domain/responses/items.ts";
import { serverDigest } from "../../../domain/tools/mcp_server.ts";
import { mediaIdsOf } from "../../../domain/tools/views.ts";
import type { GatewayCall, LoopEvent } from "../../events.ts";
import { RoundReporter } from "../../persist/round_reporter.ts";

const CUT_OFF = [note("This call was cut off, so its outcome is unknown. It may have run.")];

interface CallEntry {
  readonly id: string;
  readonly approvalId?: string;
  readonly call: Call;
  result?: ReadonlyArray<Part>;
}

/** What must be in the store before the client hears of it. */
export interface Due {
  readonly media: Array<string>;
  readonly approvals: Array<ApprovalRequest>;
  /** The approved calls that have returned. */
  readonly outcomes: Array<Exchange>;
}

/** Notes what a response's events leave out: what the model saw, and how each round went. */
export class RoundLog {
  readonly due: Due = { media: [], approvals: [], outcomes: [] };

  readonly #issuer: string;
  readonly #reporter: RoundReporter;
  readonly #memos: Array<RoundRecord> = [];
  readonly #media = new Map<string, ReadonlyArray<string>>();
  readonly #calls = new Map<number, CallEntry>();
  #clientCalls: Array<RoundRecord["clientCalls"][number]> = [];

  constructor(issuer: string, now: () => number) {
    this.#issuer = issuer;
    this.#reporter = new RoundReporter(now);
  }

  get rounds(): ReadonlyArray<RoundReport> {
    return this.#reporter.reports;
  }

  /** `idAt` gives the id of the item at an index of the round, or a new one if it has no item. */
  read(event: LoopEvent, idAt: (index: number) => string): void {
    this.#reporter.read(event, idAt);
    switch (event._tag) {
      case "Close":
        if (event.item._tag !== "Call") break;
        this.#clientCalls.push({ callId: event.item.callId, opaque: event.item.opaque });
        break;
      case "CallReady":
      case "CallRefused": {
        const { index, call, approvalId } = event;
        const result = event._tag === "CallRefused" ? [note(event.reason)] : undefined;
        this.#calls.set(index, { id: idAt(index), approvalId, call, result });
        break;
      }
      case "CallStarted":
        this.#setResult(event.index, CUT_OFF);
        break;
      case "Settled": {
        const entry = this.#setResult(event.index, event.modelView);
        if (entry?.approvalId) this.due.outcomes.push(...toExchange(entry));
        this.holds(idAt(event.index), mediaIdsOf(event.result));
        break;
      }
      default:
        break;
    }
  }

  /** Notes the media that an item needs. */
  holds(id: string, media: ReadonlyArray<string>): void {
    this.#media.set(id, media);
    this.due.media.push(...media);
  }

  asked(id: string, { tool: { label, name, server }, call }: GatewayCall): void {
    const place = server ? serverDigest(server.binding) : "";
    this.due.approvals.push({ id, label, name, place, issuer: this.#issuer, call });
  }

  /** Gives what the round's items cannot say for themselves. */
  endRound(): RoundRecord {
    this.#reporter.endRound();
    const calls = [...this.#calls].sort(([a], [b]) => a - b).map(([, entry]) => entry);
    const memo: RoundRecord = {
      _tag: "Memo",
      issuer: this.#issuer,
      exchanges: calls.flatMap(toExchange),
      clientCalls: this.#clientCalls,
    };
    this.#memos.push(memo);
    this.#calls.clear();
    this.#clientCalls = [];
    return memo;
  }

  /** The response's items as the store keeps them. */
  annotate(output: ReadonlyArray<OutputItem>): ReadonlyArray<HistoryItem> {
    const carried = recordsByItem(this.#memos, output);
    return output.map((item) => ({
      item,
      memo: carried.get(item.id),
      media: this.#media.get(item.id),
    }));
  }

  #setResult(index: number, result: ReadonlyArray<Part>): CallEntry | undefined {
    const entry = this.#calls.get(index);
    return entry && Object.assign(entry, { result });
  }
}

const toExchange = ({ id, approvalId, call, result }: CallEntry): ReadonlyArray<Exchange> =>
  result === undefined ? [] : [{
    id,
    approvalId,
    call,
    result: result.map((part) =>
      part._tag === "Image" ? { _tag: "Image", url: mediaMarker(part.mediaId ?? "") } : part
    ),
  }];

/** Shares the rounds' memos out among their items. A refused call rides on a neighbour. */
export const recordsByItem = (
  memos: ReadonlyArray<RoundRecord>,
  output: ReadonlyArray<OutputItem>,
): ReadonlyMap<string | undefined, RoundRecord> => {
  const ids = new Set(output.map(({ id }) => id));
  const carried = new Map<
    string | undefined,
    RoundRecord & { readonly exchanges: Array<Exchange> }
  >();
  for (const memo of memos) {
    const round = roundOfId(memo.exchanges[0]?.id ?? "")?.round ?? Infinity;
    let carrier = memo.exchanges.find(({ id }) => ids.has(id))?.id ??
      output.find(({ id, type }) =>
        type !== "mcp_list_tools" && (roundOfId(id)?.round ?? 0) >= round
      )?.id;
    for (const exchange of memo.exchanges) {
      if (ids.has(exchange.id)) carrier = exchange.id;
      const exchanges: Array<Exchange> = carried.get(carrier)?.exchanges ?? [];
      exchanges.push(exchange);
      carried.set(carrier, { ...memo, exchanges });
    }
  }
  return carried;
};
