// The files that a client uploads, and then names by `file_id`.
import { randomBytes } from "node:crypto";

/** Its bytes are stored media under the same id. */
export interface Upload {
  readonly id: string;
  readonly filename: string;
}

export const newFileId = (): string => `file-${randomBytes(16).toString("hex")}`;

/** Any other id may be that of a file which the client has uploaded to the model server itself. */
export const isOwnFileId = (id: string): boolean => /^file-[0-9a-f]{32}$/.test(id);
