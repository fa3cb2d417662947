/**
 * Refers to bytes in the spool, so that the bytes need not travel through the pipeline.
 *
 * @example
 * ```ts
 * const isImage = (ref: MediaRef) => ref.mimeType.startsWith("image/");
 * ```
 */
export interface MediaRef {
  /** Must be unguessable, because it is the only secret in a media link. */
  readonly id: string;
  readonly mimeType: string;
  readonly size: number;
}

/**
 * What an upstream accepts of one image.
 *
 * @example
 * ```ts
 * const smaller = (limits: ImageLimits): ImageLimits => ({ ...limits, maxEdge: 512 });
 * ```
 */
export interface ImageLimits {
  /** The longest edge, in pixels. */
  readonly maxEdge: number;
  /** The length of the image's base64, which is what providers measure. */
  readonly maxSize: number;
  /** Whether WebP may be sent as well as PNG and JPEG. */
  readonly webp: boolean;
}

/** What an upstream accepts of all the images in one request. */
export interface RequestImageLimits extends ImageLimits {
  /** 0 for a model that cannot see. */
  readonly maxCount: number;
  /** The length of their base64 together. */
  readonly maxTotalSize: number;
}

/** What an upstream that takes files itself accepts of them in one request. */
export interface FileLimits {
  /** The length of their base64 together. */
  readonly maxTotalSize: number;
  readonly maxPages: number;
  readonly onlyPdf: boolean;
}

/** An image that is safe to send to the model. */
export interface FittedImage {
  readonly mimeType: string;
  readonly base64: string;
  readonly width: number;
  readonly height: number;
  /** Set once it is in the spool. */
  readonly id?: string;
}

/**
 * What became of one source image.
 *
 * @example
 * ```ts
 * const refused: ImageFit = { _tag: "Omitted", reason: "images are turned off" };
 * ```
 */
export type ImageFit =
  | {
    readonly _tag: "Fitted";
    /** One image, or the strips of a tall page from top to bottom. */
    readonly images: ReadonlyArray<FittedImage>;
    /** Tells the model what changed. Absent when the source is sent unchanged. */
    readonly change?: string;
  }
  | { readonly _tag: "Omitted"; readonly reason: string };

const MARKER_PREFIX = "sluice-media:";

/** What is stored in place of a data URL. It names media that is loaded only when needed. */
export const mediaMarker = (id: string): string => MARKER_PREFIX + id;

export const mediaIdOfMarker = (url: string): string | undefined =>
  url.startsWith(MARKER_PREFIX) ? url.slice(MARKER_PREFIX.length) : undefined;

export const toBase64 = (bytes: Uint8Array): string => asBuffer(bytes).toString("base64");

/** A multiple of 3, so that slices join without padding, and small enough to be cheap garbage. */
const BASE64_SLICE = 48 * 1024;

/** Base64 that is ready for a socket. */
export const toBase64Bytes = (bytes: Uint8Array): Uint8Array => {
  const base64 = Buffer.allocUnsafeSlow(base64Length(bytes.length));
  for (let at = 0; at < bytes.length; at += BASE64_SLICE) {
    base64.write(toBase64(bytes.subarray(at, at + BASE64_SLICE)), base64Length(at), "latin1");
  }
  return base64;
};

/** Whether `text` is exactly the base64 of `bytes`. It makes no second copy of a large text. */
export const isBase64Of = (bytes: Uint8Array, text: string): boolean => {
  if (text.length !== base64Length(bytes.length)) return false;
  for (let at = 0; at < bytes.length; at += BASE64_SLICE) {
    const expected = text.slice(base64Length(at), base64Length(at + BASE64_SLICE));
    if (toBase64(bytes.subarray(at, at + BASE64_SLICE)) !== expected) return false;
  }
  return true;
};

/** The length of the base64 of `size` bytes. */
export const base64Length = (size: number): number => Math.ceil(size / 3) * 4;

/** The same bytes with a Buffer's methods. `Buffer.from(bytes)` would copy them. */
export const asBuffer = ({ buffer, byteOffset, length }: Uint8Array): Buffer =>
  Buffer.from(buffer, byteOffset, length);
