// What the worker is asked, and what it answers. The worker's own files are JavaScript, checked
// through their comments, because a thread on Node 20 cannot start from TypeScript.
import type { PdfPage } from "../../../../domain/documents/document.ts";

/** Comes before `Read` and `Draw`. A worker holds one PDF in its life. */
interface Open {
  readonly _tag: "Open";
  /** The compiled WebAssembly module. */
  readonly pdfium: object;
  readonly bytes: Uint8Array<ArrayBuffer>;
  /** What PDFium may allocate, beside its copy of the file. */
  readonly maxHeap: number;
  readonly maxMillis: number;
}

export type Request =
  | { readonly _tag: "Detect"; readonly bytes: Uint8Array<ArrayBuffer> }
  | Open
  | { readonly _tag: "Read"; readonly maxLength: number }
  | { readonly _tag: "Draw"; readonly page: number; readonly maxEdge: number };

export interface Answers {
  /** Undefined if the bytes are not text. */
  readonly Detect: { readonly encoding: string | undefined };
  readonly Open: { readonly pageCount: number };
  readonly Read: ReadonlyArray<PdfPage>;
  readonly Draw: Bitmap;
}

export interface Bitmap {
  readonly width: number;
  readonly height: number;
  /** Red, green, blue and an unused byte for each pixel. */
  readonly pixels: Uint8Array<ArrayBuffer>;
}

export type Problem =
  | { readonly _tag: "Cut" | "Encrypted" | "OutOfMemory" | "TooMuchText" }
  | { readonly _tag: "Corrupt"; readonly page?: number };

export type Reply<A> = { readonly answer: A } | { readonly problem: Problem };
