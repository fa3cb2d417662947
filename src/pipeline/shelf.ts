import type { Shelve } from "../domain/fitting/cut.ts";
import { digest } from "../domain/ids.ts";

/**
 * The whole of each text that the model is shown only a part of, by the id in its note. These come
 * from the conversation itself, so they need no spool and have the same ids on every turn.
 */
export type Shelf = Map<string, string>;

export const shelveIn = (shelf: Shelf): Shelve => (text) => {
  const id = `text_${digest(text).slice(0, 24)}`;
  shelf.set(id, text);
  return id;
};
