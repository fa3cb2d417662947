import { formatDimensions, type Layout, sameSize, scaled, type Size } from "./geometry.ts";
import type { Header } from "./header.ts";
import type { Rung } from "./ladder.ts";
import type { Format } from "./source.ts";

/** How a source became the images that are sent. */
interface Change {
  readonly format: Format;
  readonly header: Header;
  readonly layout: Layout;
  readonly rung: Rung;
  readonly images: ReadonlyArray<Size>;
}

/** Says what was done to a source. The sizes are always given, so that the model can scale by them. */
export function describeChange({ format, header, layout, rung, images }: Change): string {
  const page = scaled(layout.page, rung.scale);
  const [first = page] = images;
  const rowsShown = Math.floor(header.height * layout.rows / layout.page.height);
  const cut = images.length > 1;
  return [
    sameSize(header, page)
      ? `re-encoded at ${formatDimensions(page)}`
      : `resized from ${formatDimensions(header)} to ${formatDimensions(page)}`,
    format !== rung.format && `converted from ${format} to ${rung.format}`,
    !header.upright && "turned upright",
    !header.still && `only the first ${format === "TIFF" ? "page" : "frame"} is shown`,
    cut &&
    `cut from top to bottom into ${images.length} strips that overlap by ${
      Math.round(layout.overlap * rung.scale)
    } px`,
    rowsShown < header.height &&
    `rows ${rowsShown + 1} to ${header.height} of the original are left out`,
    first.width > page.width && `padded on the right to a width of ${first.width} px`,
    first.height > page.height && `padded below to a height of ${first.height} px`,
  ].filter((phrase) => phrase !== false).join("; ");
}
