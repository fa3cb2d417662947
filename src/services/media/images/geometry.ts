// The arithmetic of scaling, padding and cutting an image to meet the limit on its longest edge.

export interface Size {
  readonly width: number;
  readonly height: number;
}

/** A horizontal strip of the scaled image, which is sent as an image of its own. */
export interface Strip {
  readonly top: number;
  readonly height: number;
}

export interface ResizePlan {
  /** The size of the whole image after scaling. */
  readonly size: Size;
  /** From top to bottom. Only a very tall image has more than one. */
  readonly strips: ReadonlyArray<Strip>;
  /** How many rows each strip shares with the next. */
  readonly overlap: number;
  /** How many rows of the scaled image the strips cover. The rest are left out. */
  readonly rows: number;
}

/** Below this scale the text in a screenshot is no longer readable. */
const MIN_READABLE_SCALE = 0.5;
const TALL_ASPECT = 3;
const MAX_STRIPS = 8;
const OVERLAP = 64;

/** Qwen-style image processors throw on anything thinner than these allow. */
const MIN_EDGE = 32;
const MAX_ASPECT = 200;

export const formatDimensions = ({ width, height }: Size): string => `${width}×${height}`;

export const sameSize = (a: Size, b: Size): boolean => a.width === b.width && a.height === b.height;

export const scaled = ({ width, height }: Size, scale: number): Size => ({
  width: Math.max(1, Math.round(width * scale)),
  height: Math.max(1, Math.round(height * scale)),
});

/** The size to pad an image to if it is too small or too thin, and otherwise its own size. */
export function padded({ width, height }: Size, maxEdge: number): Size {
  const minEdge = Math.max(
    Math.min(MIN_EDGE, maxEdge),
    Math.ceil(Math.max(width, height) / MAX_ASPECT),
  );
  return { width: Math.max(width, minEdge), height: Math.max(height, minEdge) };
}

/** Scales an image down to `maxEdge`, or cuts it into strips if it is too tall to stay readable. */
export function planResize(source: Size, maxEdge: number): ResizePlan {
  const scale = Math.min(1, maxEdge / Math.max(source.width, source.height));
  if (scale < MIN_READABLE_SCALE && source.height > source.width * TALL_ASPECT) {
    return cutIntoStrips(scaled(source, Math.min(1, maxEdge / source.width)), maxEdge);
  }
  const size = scaled(source, scale);
  return { size, strips: [{ top: 0, height: size.height }], overlap: 0, rows: size.height };
}

function cutIntoStrips(size: Size, maxEdge: number): ResizePlan {
  // Under a very small edge limit, the full overlap would leave a strip with no rows of its own.
  const overlap = Math.min(OVERLAP, Math.floor(maxEdge / 4));
  const stride = maxEdge - overlap;
  const rows = Math.min(size.height, MAX_STRIPS * stride + overlap);
  const strips = Array.from({ length: Math.ceil((rows - overlap) / stride) }, (_, index) => {
    const top = index * stride;
    return { top, height: Math.min(maxEdge, rows - top) };
  });
  return { size, strips, overlap, rows };
}
