// The files that a client uploads, and then names by `file_id`.
import { randomBytes } from "node:crypto";

/** Its bytes are stored media under the same id. Times are in milliseconds since the epoch. */
export interface Upload {
  readonly id: string;
  readonly filename: string;
  readonly purpose: string;
  readonly size: number;
  readonly createdAt: number;
  readonly expiresAt?: number;
}

let last = { time: 0, count: 0 };

const hex = (value: number, digits: number) => value.toString(16).padStart(digits, "0");

/**
 * An id holds the time of its upload, so that a list can go on after a file that has been deleted.
 * A count follows it, which keeps the files of one millisecond in order.
 */
export const newFileId = (time: number = Date.now()): string => {
  last = { time, count: time === last.time ? (last.count + 1) % 0x100 : 0 };
  return `file-${hex(time, 12)}${hex(last.count, 2)}${randomBytes(9).toString("hex")}`;
};

export const timeOfFileId = (id: string): number => parseInt(id.slice(5, 17), 16);

/** Any other id may be that of a file which the client has uploaded to the model server itself. */
export const isOwnFileId = (id: string): boolean => /^file-[0-9a-f]{32}$/.test(id);
