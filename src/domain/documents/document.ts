// What a file turns out to be, judged by its bytes and not by its name or its declared type.

export type Document = TextFile | Pdf | ImageFile | OtherFile | Unreadable;

export interface TextFile {
  readonly _tag: "Text";
  readonly text: string;
}

export interface Pdf {
  readonly _tag: "Pdf";
  readonly pages: ReadonlyArray<PdfPage>;
}

export interface PdfPage {
  readonly text: string;
  /** Whether it has little or no text but does show something, as a scan does. */
  readonly needsPicture: boolean;
}

interface ImageFile {
  readonly _tag: "Image";
}

/** A binary format that Sluice does not read, though a server that takes files may. */
interface OtherFile {
  readonly _tag: "Other";
}

export interface Unreadable {
  readonly _tag: "Unreadable";
  /** Completes "The file is not shown: …", and names the limit if it is past one. */
  readonly reason: string;
  readonly isOverLimit?: true;
}
