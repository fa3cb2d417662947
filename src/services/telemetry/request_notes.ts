import { Context, Effect } from "effect";

export type Notes = Readonly<Record<string, string | number | undefined>>;

/** Collects fields for the log line of the HTTP request that is being served, if there is one. */
export class RequestNotes extends Context.Reference<RequestNotes>()("sluice/RequestNotes", {
  defaultValue: (): (notes: Notes) => void => () => undefined,
}) {}

export const noteOnRequest = (notes: Notes): Effect.Effect<void> =>
  Effect.map(RequestNotes, (add) => add(notes));
