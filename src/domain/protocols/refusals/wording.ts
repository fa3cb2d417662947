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
