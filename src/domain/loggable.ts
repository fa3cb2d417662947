// What may be said of an error in a log or a trace. Its message is for the caller alone, since a
// model server's refusal or a complaint about a field can quote the prompt.
import { type GatewayError, toHttpError } from "./errors.ts";

/** An upstream chooses its own codes, and could put anything there. */
export const codeOf = (error: GatewayError): string => {
  const { code } = toHttpError(error).error;
  return /^[\w.-]{1,64}$/.test(code) ? code : "upstream_error";
};

/** The upstream failures that Sluice words itself, with nothing that the server sent. */
const IN_OUR_WORDS = ["upstream_connection_failed", "upstream_timeout", "empty_response"];

export const describeForLog = (error: GatewayError): string => {
  switch (error._tag) {
    case "AfterToolError":
      return describeForLog(error.cause);
    case "RequestError":
      return `The request was refused (${codeOf(error)}).`;
    case "UpstreamError":
      return IN_OUR_WORDS.includes(error.code)
        ? error.message
        : `The model server failed it with status ${error.status} (${codeOf(error)}).`;
    default:
      return error.message;
  }
};
