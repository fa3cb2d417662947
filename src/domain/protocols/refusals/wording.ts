/** One server's words for one kind of refusal. Each kind has a table of these in this folder. */
export interface Wording {
  /** The server, and its version or the date of the report that the words come from. */
  readonly source: string;
  readonly pattern: RegExp;
}

/** A server's own words, without the upstream's name and the model's, which could be any words. */
export const wordingOf = ({ message }: Error, model: string): string => {
  const wording = message.replace(/^Upstream '.*?' answered HTTP \d+[^:]*: /, "");
  // A name that is an ordinary word may be a part of the wording.
  return /[\d/:_-]/.test(model) ? wording.replaceAll(model, "NAME") : wording;
};

/** Some servers give the cause only as a code, so a pattern may match that as well. */
export const matchesError = ({ pattern }: Wording, message: string, code: string): boolean =>
  pattern.test(message) || pattern.test(code);

/** A number of at least four digits that is not part of a name, a date or an id. */
const SIZE = /(?<![\w.,/-])(\d{1,3}(,\d{3}){1,2}|[1-9]\d{3,8})(?![\w/-]|[.,:]\d)/g;

/** The different numbers in a wording that could be counts of tokens. */
export const sizesIn = (wording: string): ReadonlyArray<number> => [
  ...new Set(wording.match(SIZE)?.map((size) => Number(size.replaceAll(",", "")))),
];
