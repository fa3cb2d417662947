import type { ResponseObject } from "../../domain/wire/response.ts";
import type { UnnumberedEvent } from "./wire.ts";

/** The last events of a response. OpenAI has none for a cancelled one, and its SDKs throw on any new type. */
export const terminalEvents = (response: ResponseObject): ReadonlyArray<UnnumberedEvent> => {
  const { status, error } = response;
  const phase = status === "completed" || status === "failed" ? status : "incomplete";
  const last = { type: `response.${phase}`, response } as const;
  if (error === null) return [last];
  return [
    { type: "error", code: error.code, message: error.message, param: error.param, error },
    last,
  ];
};
