import { Schema } from "effect";
import { maybe, Name } from "./fields.ts";

/** An `mcp_approval_response` item. */
export const ApprovalAnswer = Schema.Struct({
  approval_request_id: Name,
  approve: Schema.Boolean,
  reason: maybe(Schema.String),
});
