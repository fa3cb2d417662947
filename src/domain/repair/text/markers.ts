import { escape } from "effect/RegExp";

interface Found {
  readonly at: number;
  /** Absent when the text ends in what may yet become a marker. */
  readonly marker?: string;
}

/** Finds the first of a set of markers in text that may still be growing. */
export class Markers {
  readonly #first: RegExp;
  readonly #whole: RegExp;
  readonly #prefixes = new Set<string>();
  readonly #longest: number;

  /** A marker that starts with a letter counts only after a character that `beforeWord` matches. */
  constructor(markers: ReadonlyArray<string>, beforeWord = "[^]") {
    const sorted = markers.toSorted((a, b) => b.length - a.length);
    const firsts = new Set(
      markers.map((marker) => marker.charAt(0)).map((char) =>
        /\w/.test(char) ? `${char}(?<=(?:^|${beforeWord}).)` : escape(char)
      ),
    );
    this.#first = new RegExp([...firsts].join("|") || "[]", "g");
    this.#whole = new RegExp(sorted.map(escape).join("|"), "y");
    this.#longest = sorted[0]?.length ?? 0;
    for (const marker of markers) {
      for (let end = 1; end < marker.length; end++) this.#prefixes.add(marker.slice(0, end));
    }
  }

  find(text: string, from: number, isWhole: boolean): Found | undefined {
    for (this.#first.lastIndex = from; this.#first.test(text);) {
      const at = this.#first.lastIndex - 1;
      const isNearEnd = !isWhole && text.length - at < this.#longest;
      if (isNearEnd && this.#prefixes.has(text.slice(at))) return { at };
      this.#whole.lastIndex = at;
      const marker = this.#whole.exec(text)?.[0];
      if (marker !== undefined) return { at, marker };
    }
    return undefined;
  }
}
