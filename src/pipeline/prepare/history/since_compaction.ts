import { Array, pipe } from "effect";
import { isInstruction } from "../../../domain/conversation/blocks.ts";
import type { Entry } from "../../../domain/conversation/context.ts";
import type { Sealed } from "../../../domain/conversation/sealed.ts";
import { asArray, asObject, asString } from "../../../domain/json.ts";
import { forUpstream } from "./asked_call.ts";
import type { InputItem } from "./load.ts";

export interface Remainder {
  /** Instructions that the client has put before the compaction. */
  readonly preamble: ReadonlyArray<InputItem>;
  /** What the compaction holds. */
  readonly entries: ReadonlyArray<Entry>;
  readonly items: ReadonlyArray<InputItem>;
}

/**
 * The last `compaction` item stands for all that came before it, so it reads the same whether or
 * not the client sends that again. Only the client's instructions beat the item's own.
 */
export const sinceCompaction = (
  items: ReadonlyArray<InputItem>,
  open: (blob: string) => Sealed | undefined,
  upstream: string,
): Remainder => {
  const contents = ({ item }: InputItem) =>
    item.type === "compaction" ? open(asString(item.encrypted_content)) : undefined;
  const at = items.findLastIndex((item) => contents(item)?._tag === "Compaction");
  const compaction = items[at] && contents(items[at]);
  if (compaction?._tag !== "Compaction") return { preamble: [], entries: [], items };

  const given = preambleOf(items);
  // The user's messages, which come back with the item, may hold a part of the instructions.
  const isPartial = given.every(({ item }) => item.role === "user") &&
    compaction.head.some((entry) => entry._tag === "Message" && entry.role === "system");
  const preamble = isPartial ? [] : given;
  const entries = [...preamble.length > 0 ? [] : compaction.head, ...compaction.entries];
  return {
    preamble,
    entries: entries.map((entry) =>
      entry._tag === "Call"
        ? forUpstream({ call: entry, issuer: compaction.issuer }, upstream)
        : entry
    ),
    items: items.slice(at + 1),
  };
};

/** The first run of instructions. Codex sends it after the user's earlier messages. */
const preambleOf = (items: ReadonlyArray<InputItem>): ReadonlyArray<InputItem> =>
  pipe(
    items.filter(({ item }) => item.type !== "additional_tools"),
    Array.dropWhile((given) => given.item.role === "user" && !instructs(given)),
    Array.takeWhile(instructs),
  );

const instructs = ({ item: { role, content } }: InputItem) =>
  isInstruction(role, asString(content) || asString(asObject(asArray(content)[0]).text));
