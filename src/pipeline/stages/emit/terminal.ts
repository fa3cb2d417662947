import type { ResponseObject, WireError } from "../../../domain/responses/response.ts";
import type { UnnumberedEvent } from "./event_writer.ts";

/** The last events of a response. OpenAI has none for a cancelled one, and its SDKs throw on any new type. */
export const terminalEvents = (response: ResponseObject): ReadonlyArray<UnnumberedEvent> => {
  const { status, error } = response;
  const phase = status === "completed" || status === "failed" ? status : "incomplete";
  const last = { type: `response.${phase}`, response } as const;
  return error === null ? [last] : [errorEvent(error), last];
};

export const errorEvent = (error: WireError): UnnumberedEvent => {
  const { code, message, param } = error;
  return { type: "error", code, message, param, error };
};
