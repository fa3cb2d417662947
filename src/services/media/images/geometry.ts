export interface Size {
  readonly width: number;
  readonly height: number;
}

/** A band of a page's rows, which becomes one image. */
export interface Strip {
  readonly top: number;
  readonly height: number;
}

/** How a source is scaled and cut to meet the edge limit. */
export interface Layout {
  /** The whole source once scaled. */
  readonly page: Size;
  /** From the top down. There is just one unless the source is a tall page. */
  readonly strips: ReadonlyArray<Strip>;
  /** How many rows each strip shares with the next. */
  readonly overlap: number;
  /** How many of the page's rows the strips reach. */
  readonly rows: number;
}

/** Below this scale the text of a screenshot stops being readable. */
const READABLE_SCALE = 0.5;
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

/** The size to pad a sliver to. Any other size is returned as it is. */
export function padded({ width, height }: Size, maxEdge: number): Size {
  const least = Math.max(
    Math.min(MIN_EDGE, maxEdge),
    Math.ceil(Math.max(width, height) / MAX_ASPECT),
  );
  return { width: Math.max(width, least), height: Math.max(height, least) };
}

export function layOut(source: Size, maxEdge: number): Layout {
  const scale = Math.min(1, maxEdge / Math.max(source.width, source.height));
  if (scale < READABLE_SCALE && source.height > source.width * TALL_ASPECT) {
    return cutIntoStrips(scaled(source, Math.min(1, maxEdge / source.width)), maxEdge);
  }
  const page = scaled(source, scale);
  return { page, strips: [{ top: 0, height: page.height }], overlap: 0, rows: page.height };
}

function cutIntoStrips(page: Size, maxEdge: number): Layout {
  // Under a very small edge limit, the full overlap would leave a strip with no rows of its own.
  const overlap = Math.min(OVERLAP, Math.floor(maxEdge / 4));
  const step = maxEdge - overlap;
  const rows = Math.min(page.height, MAX_STRIPS * step + overlap);
  const strips = Array.from({ length: Math.ceil((rows - overlap) / step) }, (_, index) => {
    const top = index * step;
    return { top, height: Math.min(maxEdge, rows - top) };
  });
  return { page, strips, overlap, rows };
}
