// A server may stop in the middle of a call to ask its user something, which MCP calls elicitation.
// Sluice has nobody to ask. Servers report that in several ways, and the model is told the same.
import { asObject, asString, type JsonObject } from "../../../domain/json.ts";
import type { ToolResult } from "../../../domain/tools/result.ts";
import { McpError, ServerCode } from "./connection.ts";

const NEEDS_PERSON = "This call needs a person's answer, and nobody can give one here, so it did " +
  "not finish. Tell the user, and do not repeat the same call.";

export const isQuestion = ({ method }: JsonObject): boolean => method === "elicitation/create";

/** The error for an answer or a task that asks for input. */
export const inputRequired = ({ inputRequests, statusMessage }: JsonObject): McpError => {
  const requests = Object.values(asObject(inputRequests)).map(asObject);
  const other = requests.find((request) => !isQuestion(request));
  const questions = requests.map(({ params }) => asObject(params))
    .flatMap(({ message, url }) => [message, url]);
  const asked = [...questions, statusMessage].map(asString).filter(Boolean).join(" ");
  const message = other
    ? `This call needs ${asString(other.method)} from its client, which Sluice does not offer.`
    : `${NEEDS_PERSON}${asked && ` The server says: ${asked}`}`;
  return new McpError({ reason: "Rpc", code: ServerCode.missingCapability, message });
};

/** What the official SDKs make a tool say when its client has not offered to answer questions. */
const LACKS_ELICITATION =
  /not support.{0,20}elicitation|elicitation(.{0,20}not supported| required|.{0,80}did not declare)/i;

/** Adds the note to a JSON-RPC error that has this cause. */
export const explainError = (error: McpError): McpError => {
  const { reason, code, message } = error;
  const needsPerson = code === ServerCode.urlElicitationRequired ||
    (code === ServerCode.missingCapability ? /elicitation/ : LACKS_ELICITATION).test(message);
  return reason === "Rpc" && needsPerson && !message.includes(NEEDS_PERSON)
    ? new McpError({ reason, code, message: `${NEEDS_PERSON} The server says: ${message}` })
    : error;
};

/** A stateless server cannot match Sluice's refusal to its question, and waits for ever. */
export const explainTimeout = ({ reason, message }: McpError): McpError =>
  new McpError({ reason, message: `${message} ${NEEDS_PERSON}` });

/** Adds the note to a result in which a tool reports this cause. */
export const explainResult = (result: ToolResult): ToolResult =>
  result.failure &&
    result.blocks.some((block) => block._tag === "Text" && LACKS_ELICITATION.test(block.text))
    ? { ...result, blocks: [{ _tag: "Text", text: NEEDS_PERSON }, ...result.blocks] }
    : result;
