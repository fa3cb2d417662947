// Numbers that JavaScript would change, such as a 64-bit id. Node 20's `JSON` can neither show a
// number's digits nor write given ones, so such a number passes through it as a marked string.
// The parsers that libraries offer take many times its time and memory over a long string.

let timesRounded = 0;

/**
 * A number with the digits that it was written in. To code that does not know this class,
 * `JSON.stringify` included, it is the nearest ordinary number.
 */
export class ExactNumber extends Number {
  readonly text: string;

  constructor(text: string) {
    super(text);
    this.text = text;
  }

  override toString(): string {
    return this.text;
  }

  toJSON(): number {
    timesRounded++;
    return this.valueOf();
  }
}

/** Random, so that no text from outside can pass for a marked number. */
const MARK = `#${crypto.getRandomValues(new BigUint64Array(1)).join("")}#`;
const MARKED_NUMBER = new RegExp(`"${MARK}([-+.\\deE]+)"`, "g");

/** The JSON string that stands for a number. */
export const markNumber = (text: string): string => `"${MARK}${text}"`;

/** Turns the marked strings in JSON text back into numbers. */
export const unmarkText = (json: string): string => json.replace(MARKED_NUMBER, "$1");

/** Turns the marked strings in a value that has just been parsed into `ExactNumber`s, in place. */
export const unmarkValue = <A>(value: A): A => {
  const root = { value };
  // It does not recurse, because depth is checked only after parsing.
  const holders: Array<Record<string, unknown>> = [root];
  for (let holder = holders.pop(); holder !== undefined; holder = holders.pop()) {
    for (const key of Object.keys(holder)) {
      const child = holder[key];
      if (typeof child === "string" && child.startsWith(MARK)) {
        holder[key] = new ExactNumber(child.slice(MARK.length));
      } else if (typeof child === "object" && child !== null) {
        holders.push(child as Record<string, unknown>);
      }
    }
  }
  return root.value;
};

export interface WriteOptions {
  readonly indent?: number;
  /** Like the replacer of `JSON.stringify`. It may be called twice for each value. */
  readonly replace?: (key: string, value: unknown) => unknown;
}

/** Writes JSON with each `ExactNumber` as a marked string, and says whether there was any. */
export const stringifyMarked = (
  value: unknown,
  { indent, replace }: WriteOptions = {},
): { readonly json: string; readonly isMarked: boolean } => {
  // Most values hold none, and a replacer would make them several times slower to write.
  const before = timesRounded;
  const json = JSON.stringify(value, replace, indent);
  if (timesRounded === before) return { json, isMarked: false };

  function mark(this: Record<string, unknown>, key: string, child: unknown) {
    const original = this[key];
    if (original instanceof ExactNumber) return MARK + original.text;
    return replace ? replace(key, child) : child;
  }
  return { json: JSON.stringify(value, mark, indent), isMarked: true };
};
