import { Redacted } from "effect";
import { expect } from "vitest";
import { decodeConfig } from "../../src/domain/config/decode.ts";
import { RoundParser } from "../../src/domain/protocols/round_parser.ts";
import { makeTextRepair } from "../../src/domain/repair/text/mod.ts";
import { encodeAnswer } from "../../src/testing/scripted_upstream.ts";

export const TIDES = {
  type: "object",
  properties: {
    port: { type: "string" },
    days: { type: "integer" },
    exact: { type: "boolean" },
    depth: { $ref: "#/$defs/depth" },
    note: { anyOf: [{ type: "string" }, { type: "null" }] },
    times: { type: "array" },
  },
  required: ["port"],
  $defs: { depth: { type: "number" } },
};

const OFFERED = [
  { definition: { name: "tides", parameters: TIDES } },
  { definition: { name: "clock", parameters: { type: "object", properties: {} } } },
];

const { limits } = decodeConfig({}).right;

/** A round's parser and its repair. `feed` takes bytes, and gives the events that they release. */
export function startRound({ api = "chat", offered = OFFERED, format, ...settings } = {}) {
  const route = { upstream: "local", api, secrets: Redacted.make([]), ...settings };
  const repairs = [];
  const parser = new RoundParser(route, limits);
  const repair = makeTextRepair({ route, offered, format, onRepair: (made) => repairs.push(made) });
  const feed = (bytes) => {
    parser.feed(Buffer.from(bytes));
    return repair(parser.take());
  };
  return { feed, repairs };
}

/** What comes of a scripted turn, or of a text. It checks that the events are well formed. */
export function repaired(turn, options = {}) {
  const { feed, repairs } = startRound(options);
  const answer = typeof turn === "string" ? { text: turn } : turn;
  const events = feed(answer.body ?? encodeAnswer(options.api ?? "chat", answer));
  const items = itemsIn(events);
  const all = (tag) => items.filter(({ _tag }) => _tag === tag);
  return {
    events,
    repairs,
    items,
    summary: {
      reasoning: all("Reasoning").map(contentOf).join(""),
      text: all("Message").map(contentOf).join(""),
      calls: all("Call").map(({ name, arguments: args }) => `${name} ${args}`),
    },
  };
}

const contentOf = (item) =>
  item.arguments ?? item.text ?? item.parts.map(({ text }) => text).join("");

function itemsIn(events) {
  const streamed = new Map();
  const closed = new Map();
  expect(events.at(-1)._tag).toBe("End");
  for (const { _tag, index, item, text } of events.slice(0, -1)) {
    if (closed.has(index) || streamed.has(index) === (_tag === "Open")) {
      throw new Error(`${_tag} ${index} is out of place.`);
    }
    if (_tag === "Close") {
      expect(contentOf(item)).toBe(streamed.get(index));
      closed.set(index, item);
    } else streamed.set(index, (streamed.get(index) ?? "") + (text ?? ""));
  }
  expect(closed.size).toBe(streamed.size);
  return [...closed].sort(([a], [b]) => a - b).map(([, item]) => item);
}

export const inPieces = (text, size) => text.match(new RegExp(`[^]{1,${size}}`, "gu")) ?? [];

/** The summary of a text, which must be the same whole and one character at a time. */
export function summaryOf(text, options, turn = {}) {
  const { summary } = repaired({ text, ...turn }, options);
  expect(repaired({ text: inPieces(text, 1), ...turn }, options).summary).toEqual(summary);
  return summary;
}
