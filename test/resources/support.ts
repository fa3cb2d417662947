import { chatOf, user } from "../support/chat.ts";
import { assistant, messagesClientOf } from "../support/messages.ts";

export const text = (text, fields) => ({ type: "text", text, ...fields });

export const link = (uri, fields) => ({ type: "resource_link", uri, name: "It", ...fields });

/** A tool that returns these blocks. */
export const returning = (...content) => () => ({ content });

/** A turn that calls `read_resource` for each URI. */
export const reading = (...uris) => ({
  calls: uris.map((uri) => ({ name: "read_resource", arguments: { uri } })),
});

/** A script in which a turn may be a function of the request. */
export const inTurn = (...turns) => (body, position) =>
  typeof turns[position] === "function" ? turns[position](body) : turns[position];

/** The options of a server whose resources all hold `content`. `reads` gets each URI that is read. */
export function serving(content = "Noon.") {
  const reads = [];
  const readResource = (uri) => (reads.push(uri), [{ uri, text: content }]);
  return { reads, readResource };
}

/** Sends each turn's output back, as `keep` leaves it. */
export const replaying = (keep, fields) => (gateway) => {
  const input = [];
  return async (content) => {
    input.push(user(content));
    input.push(...keep((await gateway.stream({ input, store: false, ...fields })).response.output));
  };
};

const chatting = (fields) => (gateway) => {
  const messages = [];
  return async (content) => {
    messages.push(user(content));
    messages.push(await chatOf(gateway).answer({ messages, ...fields }));
  };
};

/** Each gives a function that takes one turn. */
export const CLIENTS = {
  "previous_response_id": (gateway) => {
    let last;
    return async (input) => last = await gateway.create({ input, previous_response_id: last?.id });
  },
  "stored items sent back": replaying((items) => items, { store: true }),
  "sealed items sent back": replaying((items) => items),
  "only the items that Codex keeps": replaying((items) =>
    items.filter(({ type }) => !type.startsWith("mcp_"))
  ),
  "Chat Completions": chatting(),
  "stored Chat Completions": chatting({ store: true }),
  "Messages": (gateway) => {
    const messages = [];
    return async (content) => {
      messages.push(user(content));
      messages.push(assistant(await messagesClientOf(gateway).create({ messages })));
    };
  },
};

export const withoutSeals = replaying((items) => items.filter(({ type }) => type !== "reasoning"));
