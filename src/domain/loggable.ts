// What may be said of an error in a log or a trace. Its message is for the caller alone, since a
// model server's refusal or a complaint about a field can quote the prompt.
import { type GatewayError, toRefusal } from "./errors.ts";

/** An upstream chooses its own codes, and could put anything there. */
export const codeOf = (error: GatewayError): string => {
  const { code } = toRefusal(error).error;
  return /^[\w.-]{1,64}$/.test(code) ? code : "upstream_error";
};
