// Reads the content of a message, or a tool's output, into what the model is shown.
import { isOwnFileId } from "../documents/uploads.ts";
import { asObjects, asString, type JsonObject, withoutEmpty } from "../json.ts";
import { mediaIdOfMarker, mediaMarker } from "../media/media.ts";
import { changeNote, type Part, textPart } from "./context.ts";

export const toParts = (content: unknown): ReadonlyArray<Part> =>
  typeof content === "string" ? [textPart(content)] : asObjects(content).map(toPart);

/** A tool written for string outputs gives its screenshot or its PDF as a data URL. */
export const outputParts = (output: unknown): ReadonlyArray<Part> => {
  if (typeof output !== "string") return toParts(output);
  if (isImage(output)) return [{ _tag: "Image", url: output }];
  return output.startsWith("data:application/pdf;base64,") && !output.includes(" ")
    ? [{ _tag: "File", file: { filename: "output.pdf", file_data: output } }]
    : [textPart(output)];
};

/** An uploaded image is stored media. The URL is empty if the part names no image. */
export const imageUrlOf = ({ image_url, file_id }: JsonObject): string =>
  asString(image_url) || (isOwnFileId(asString(file_id)) ? mediaMarker(asString(file_id)) : "");

const isImage = (text: string) =>
  (/^data:image\/[\w.+-]+;base64,/.test(text) || mediaIdOfMarker(text) !== undefined) &&
  !text.includes(" ");

/** A client keeps a part in its history, so one that cannot be shown must not fail the request. */
export const leftOut = (what: string): Part =>
  changeNote(`${what} was here, which you cannot read.`);

const toPart = (part: JsonObject): Part => {
  switch (part.type) {
    case "input_image":
    case "computer_screenshot": {
      const [url, detail] = [imageUrlOf(part), asString(part.detail) || undefined];
      return url === "" ? leftOut("An image") : { _tag: "Image", url, detail };
    }
    case "input_file":
      return { _tag: "File", file: withoutEmpty({ ...part, type: null }) };
    case "input_audio":
      return leftOut("Audio");
    case "input_video_reference":
      return leftOut(`The video ${asString(part.video_id ?? part.file_id)}`);
    case "encrypted_content":
      return leftOut("Encrypted text");
    case "refusal":
      return textPart(asString(part.refusal));
    default:
      return textPart(asString(part.text));
  }
};
