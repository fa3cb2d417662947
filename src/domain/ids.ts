// An id is a prefix and 48 hex digits: 16 for its thread, 8 for its round and 24 of its own. A
// client that keeps no state with us hands the first two back simply by replaying items.
import { createHash, randomUUID } from "node:crypto";

const ITEM_ID = /^([a-z]+)_([0-9a-f]{16})([0-9a-f]{8})[0-9a-f]{24}$/;

export const digest = (text: string): string => createHash("sha256").update(text).digest("hex");

/** The digits of a UUID that hold no version or variant. */
const randomHex = (length: number): string => {
  const uuid = randomUUID();
  return (uuid.slice(0, 8) + uuid.slice(9, 13) + uuid.slice(24)).slice(0, length);
};

/** What all ids of one conversation share. */
export const newThread = (): string => randomHex(16);

/** What the ids of one round's items share. */
export const newRoundTag = (): string => randomHex(8);

/** Mints an id such as `msg_…` for the given prefix. */
export type NewId = (prefix: string, round?: string) => string;

export const idsOfThread = (thread: string): NewId => (prefix, round = newRoundTag()) =>
  `${prefix}_${thread}${round}${randomHex(24)}`;

/** For a call that its upstream gave no usable id. Some servers allow only 40 characters. */
export const newCallId = (): string => `call_${randomHex(24)}`;

/** The thread of an item that the gateway ran. Other items may have come from elsewhere. */
export const threadOfId = (id: string): string | undefined => {
  const [, prefix = "", thread] = ITEM_ID.exec(id) ?? [];
  return ["msg", "rs", "fc"].includes(prefix) ? undefined : thread;
};

export const roundOfId = (id: string): string | undefined => ITEM_ID.exec(id)?.[3];
