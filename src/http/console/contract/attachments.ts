// What the console's routes say of files to attach. The page ships with them, so it is not public.

/** In bytes. */
export interface AttachmentLimits {
  readonly fileSize: number;
  readonly requestSize: number;
}

export type FileCheck =
  /** The type is what the bytes show. It is absent for text, and for a format that is not read. */
  | { readonly kind: "image" | "document"; readonly mimeType?: string }
  | { readonly kind: "unusable"; readonly reason: string };
