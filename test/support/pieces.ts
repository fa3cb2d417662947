// Answers in exactly the pieces that a server might send, for either protocol.
import { callChunk, chunk, raw } from "./model.ts";

const ITEMS = {
  text: {
    delta: "output_text",
    item: (text) => ({ type: "message", content: [{ type: "output_text", text }] }),
  },
  reasoning: {
    delta: "reasoning_text",
    item: (text) => ({ type: "reasoning", content: [{ type: "reasoning_text", text }] }),
  },
  args: {
    delta: "function_call_arguments",
    item: (text, name) => ({ type: "function_call", call_id: "c", name, arguments: text }),
  },
};

/** The events of one Responses item. `fields` go on the finished item. */
export const itemEvents = (output_index, { name, fields, ...piece }) => {
  const [[kind, given]] = Object.entries(piece);
  const { delta, item } = ITEMS[kind];
  const deltas = [given].flat();
  const id = `item_${output_index}`;
  const whole = { id, ...item(deltas.join(""), name), ...fields };
  return [
    {
      type: "response.output_item.added",
      output_index,
      item: { id, ...item("", name), ...fields },
    },
    ...deltas.map((text) => ({ type: `response.${delta}.delta`, output_index, delta: text })),
    { type: "response.output_item.done", output_index, item: whole },
  ];
};

export const ending = (response = {}, type = "response.completed") => ({ type, response });

const chunksOf = ({ text, reasoning, name, args }, index) =>
  name === undefined
    ? [text ?? reasoning].flat().map((piece) => chunk({ [text ? "content" : "reasoning"]: piece }))
    : [
      callChunk({ index, id: `call_${index}`, name }),
      ...[args].flat().map((piece) => callChunk({ index, args: piece })),
    ];

/**
 * A turn made of `{ text }`, `{ reasoning }` and `{ name, args }`, each with one delta or a list of
 * them. A Responses server makes an item of each.
 */
export const inPieces = (api, pieces, { isCutOff = false } = {}) => {
  if (api === "chat") {
    return raw(...pieces.flatMap(chunksOf), chunk({}, isCutOff ? "length" : "stop"), "[DONE]");
  }
  const events = pieces.flatMap((piece, index) => itemEvents(index, piece));
  return isCutOff
    ? raw(...events.slice(0, -1), ending({}, "response.incomplete"))
    : raw(...events, ending());
};

/** Cuts `text` at each of the positions, taken modulo its length. */
export const splitAt = (text, cuts) => {
  const ends = [...cuts.map((cut) => cut % text.length).sort((a, b) => a - b), text.length];
  return ends.map((end, at) => text.slice(ends[at - 1] ?? 0, end)).filter(Boolean);
};
