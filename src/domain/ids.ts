// An id is a prefix and 48 hex digits: 16 for its thread (the conversation that it belongs to), 12
// for its response, 4 for its round and 16 of its own. So the items that a stateless client sends
// back tell where each of them came from.
import { hash, randomUUID } from "node:crypto";

const ID = /^([a-z]+)_([0-9a-f]{16})([0-9a-f]{12})([0-9a-f]{4})[0-9a-f]{16}$/;

/** What all ids of one conversation share. The same `name` gives the same thread. */
export const newThread = (name?: string): string =>
  name === undefined ? randomHex(16) : digest(name).slice(0, 16);

const ROUTING_KEY_LENGTH = 4;

/**
 * A thread for a conversation that nothing names. It starts with a hash of the conversation's
 * `opening`, so later turns have the same routing key whether they bring back ids or only content.
 */
export const threadOpeningWith = (opening: string | undefined): string =>
  newThread(opening).slice(0, ROUTING_KEY_LENGTH) + randomHex(16 - ROUTING_KEY_LENGTH);

/** What keeps a conversation on one replica, from its thread or the stem of its ids. */
export const routingKeyOf = (stem: string): string => stem.slice(0, ROUTING_KEY_LENGTH);

/** What the ids of a new response and of its items have in common. */
export const newIdStem = (thread: string): string => thread + randomHex(12);

/** An id such as `msg_…`, for something in a round of the response that has this stem. */
export const newId = (prefix: string, stem: string, round = 0): string =>
  `${prefix}_${stem}${(round % 0x10000).toString(16).padStart(4, "0")}${randomHex(16)}`;

/** An id for a call that came with no usable one. Some servers allow only 40 characters. */
export const newCallId = (): string => `call_${randomHex(24)}`;

/** A call id for a call rebuilt from an item. The item's own id is too long for some servers. */
export const callIdOfItem = (itemId: string): string => `call_${digest(itemId).slice(0, 24)}`;

/** The thread in an id. Model items give none, since they may be from another conversation. */
export const threadOfId = (id: string): string | undefined => {
  const [, prefix = "", thread] = ID.exec(id) ?? [];
  return ["msg", "rs", "fc"].includes(prefix) ? undefined : thread;
};

/** The response that an id is from, and its round in that response, counting from 0. */
export const roundOfId = (id: string): { response: string; round: number } | undefined => {
  const [, , , response, round = ""] = ID.exec(id) ?? [];
  return response === undefined ? undefined : { response, round: parseInt(round, 16) };
};

/** Whether a client's text could be the id of anything stored. */
export const isPlainId = (id: unknown): id is string =>
  typeof id === "string" && /^[\w.:-]{1,128}$/.test(id);

export const digest = (data: string | Uint8Array): string => hash("sha256", data);

/** Takes the digits from a UUID, skipping its version and variant, which are not random. */
const randomHex = (length: number): string => {
  const uuid = randomUUID();
  return (uuid.slice(0, 8) + uuid.slice(9, 13) + uuid.slice(24)).slice(0, length);
};
