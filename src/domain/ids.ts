import { createHash, randomUUID } from "node:crypto";

const THREAD_LENGTH = 16;
const ITEM_ID = /^mcp[lr]?_([0-9a-f]{16})[0-9a-f]{32}$/;

const randomHex = (): string => randomUUID().replaceAll("-", "");

export const digest = (text: string): string => createHash("sha256").update(text).digest("hex");

/** Mints an id such as `msg_…` for the given prefix. */
export type NewId = (prefix: string) => string;

/**
 * Every id of a conversation starts with the same digits, its thread. A client that keeps no state
 * with us hands the thread back simply by replaying items.
 */
export const newThread = (): string => digest(randomHex()).slice(0, THREAD_LENGTH);

export const idsOfThread = (thread: string): NewId => (prefix) =>
  `${prefix}_${thread}${randomHex()}`;

export const threadOfId = (id: string): string | undefined => ITEM_ID.exec(id)?.[1];
