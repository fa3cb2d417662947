// Reads the content of a message, or a tool's output, into what the model is shown.
import { asObjects, asString, type JsonObject, withoutEmpty } from "../json.ts";
import { mediaIdOfMarker } from "../media/media.ts";
import { note, type Part, textPart } from "./context.ts";

export const toParts = (content: unknown): ReadonlyArray<Part> =>
  typeof content === "string" ? [textPart(content)] : asObjects(content).map(toPart);

/** A tool written for string outputs gives its screenshot as a data URL. */
export const outputParts = (output: unknown): ReadonlyArray<Part> =>
  typeof output === "string" && isImage(output)
    ? [{ _tag: "Image", url: output }]
    : toParts(output);

const isImage = (text: string) =>
  (/^data:image\/[\w.+-]+;base64,/.test(text) || mediaIdOfMarker(text) !== undefined) &&
  !text.includes(" ");

/** A client keeps a part in its history, so one that cannot be shown must not fail the request. */
export const leftOut = (what: string): Part => note(`${what} was here, which you cannot read.`);

const toPart = (part: JsonObject): Part => {
  switch (part.type) {
    case "input_image":
    case "computer_screenshot": {
      const [url, detail] = [asString(part.image_url), asString(part.detail) || undefined];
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
