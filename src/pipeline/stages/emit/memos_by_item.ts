import type { Exchange, RoundRecord } from "../../../domain/conversation/memo.ts";
import { roundOfId } from "../../../domain/ids.ts";
import type { OutputItem } from "../../../domain/responses/items.ts";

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
