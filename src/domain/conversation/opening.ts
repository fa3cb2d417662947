// A conversation's opening is all that the client sent before the model first answered. Every later
// turn repeats it, so it tells conversations apart when the client keeps no ids.
import { asObjects, asString, type JsonObject } from "../json.ts";

/** Of a longer text or file, only this much at each end is read. */
const SAMPLE_LENGTH = 2048;

/** The same text for the same opening, however a client words its messages as items. */
export const openingOf = (
  instructions: string | null | undefined,
  items: ReadonlyArray<JsonObject>,
): string => {
  const texts = [sample(instructions ?? "")];
  let hasUser = false;
  for (const { role, content } of items) {
    // What comes before the user's first message, such as a fixed greeting, is no answer.
    if (hasUser && (role === undefined || role === "assistant")) break;
    hasUser ||= role === "user";
    const parts = typeof content === "string" ? [content] : asObjects(content).map(contentOf);
    for (const part of parts) texts.push(sample(part));
  }
  // Clients trim texts, and join a message's parts in their own ways.
  return texts.join("").replaceAll(/\s+/g, "");
};

const contentOf = ({ text, image_url, file_id, file_data, file_url }: JsonObject): string =>
  asString(text ?? image_url ?? file_id ?? file_data ?? file_url);

const sample = (text: string): string =>
  text.length > 2 * SAMPLE_LENGTH
    ? text.slice(0, SAMPLE_LENGTH) + text.slice(-SAMPLE_LENGTH)
    : text;
