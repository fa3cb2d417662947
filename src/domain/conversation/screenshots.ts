// A `computer_call_output` goes to a Responses upstream as it came, apart from its screenshot. That
// is taken out as a part, to be fitted, counted and cut like any image, and is put back to be sent.
import { asObject } from "../json.ts";
import { type Entry, type ModelContext, noteMessage, type Opaque } from "./context.ts";
import { imageUrlOf } from "./parts.ts";
import { withPlainItems } from "./plain_items.ts";

export const withScreenshotAsPart = (entry: Opaque): Opaque => {
  const { item } = entry;
  const url = item.type === "computer_call_output" ? imageUrlOf(asObject(item.output)) : "";
  if (url === "" || item.call_id == null) return entry;
  const { image_url, file_id, ...output } = asObject(item.output);
  return { ...entry, item: { ...item, output }, parts: [{ _tag: "Image", url }] };
};

/**
 * Puts each screenshot back. The item cannot do without one, so if a note has taken its place, the
 * call and its output are sent as those of a function.
 */
export const withScreenshotsInItems = (context: ModelContext): ModelContext => {
  const unseen = new Set(
    context.flatMap((entry) =>
      entry._tag === "Opaque" && entry.parts?.every(({ _tag }) => _tag !== "Image")
        ? [entry.item.call_id]
        : []
    ),
  );
  return context.flatMap((entry): ReadonlyArray<Entry> => {
    if (entry._tag !== "Opaque") return [entry];
    const { item, parts = [] } = entry;
    if (unseen.has(item.call_id)) return withPlainItems([entry]);
    const image = parts.find((part) => part._tag === "Image");
    if (image === undefined) return [entry];
    const output = { ...asObject(item.output), image_url: image.url };
    const [first, ...rest] = parts.filter((part) => part !== image);
    return [
      { _tag: "Opaque", item: { ...item, output } },
      ...first ? [noteMessage(first, rest)] : [],
    ];
  });
};
