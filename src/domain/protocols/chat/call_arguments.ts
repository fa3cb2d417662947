import { isObject, parseJson } from "../../json.ts";

/** A call's arguments as they arrive. It follows their nesting, so that asking is cheap. */
export class CallArguments {
  text = "";

  #depth = 0;
  #inString = false;
  #escaped = false;

  append(piece: string): void {
    this.text += piece;
    for (const char of piece) {
      if (this.#escaped) this.#escaped = false;
      else if (char === '"') this.#inString = !this.#inString;
      else if (this.#inString) this.#escaped = char === "\\";
      else if (char === "{") this.#depth++;
      else if (char === "}") this.#depth--;
    }
  }

  /** The arguments, if they are by now a whole JSON object. */
  whole(): object | undefined {
    const value = this.#depth === 0 ? parseJson(this.text) : undefined;
    return isObject(value) ? value : undefined;
  }
}
