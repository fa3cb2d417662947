import { Context, Effect } from "effect";

export type LogFields = Readonly<Record<string, string | number | undefined>>;

/** Collects fields for the log line of the HTTP request that is being served, if there is one. */
export class RequestLog extends Context.Reference<RequestLog>()("sluice/RequestNotes", {
  defaultValue: (): (notes: LogFields) => void => () => undefined,
}) {}

export const addToRequestLog = (notes: LogFields): Effect.Effect<void> =>
  Effect.map(RequestLog, (add) => add(notes));
