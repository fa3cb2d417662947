import { Schema } from "effect";
import { HeaderName, HeaderRecord, HttpUrl } from "../headers.ts";
import { Name } from "../responses/fields.ts";
import { AllowedTools, RequireApproval } from "../responses/tools.ts";
import { Flag, optional, withDefault } from "./fields.ts";
import { Timeout } from "./quantities.ts";

/** People write `8080` and `true` without quotes, where a process wants text. */
const Scalar = Schema.transform(
  Schema.Union(Schema.String, Schema.Number, Schema.Boolean),
  Schema.String,
  { decode: (word) => String(word), encode: (word) => word },
);

export const McpServerKeys = Schema.Struct({
  type: optional(Schema.String, "Editors write it. The transport is found without it."),
  command: optional(Name, "The program of a server on stdio."),
  args: withDefault(Schema.Array(Scalar), [], "The command's arguments."),
  env: optional(
    Schema.Redacted(Schema.Record({ key: Schema.String, value: Scalar })),
    "The command's variables. It inherits only a few, such as PATH and HOME.",
  ),
  cwd: optional(Name, "The folder in which the command runs."),
  url: optional(HttpUrl, "The address of a server on streamable HTTP or SSE."),
  headers: optional(Schema.Redacted(HeaderRecord), "Headers to send to the url."),
  forwardHeaders: withDefault(Schema.Array(HeaderName), [], "The caller's headers to pass on."),
  attach: withDefault(Flag, false, "Offers the server's tools to every request."),
  // Not nullable: a key left empty by mistake must not open the server to everyone.
  tenants: Schema.optional(
    Schema.Array(Name).annotations({
      description: "The tenants for which the server exists. By default all.",
    }),
  ),
  allowedTools: optional(AllowedTools, "The tools that may be used. By default all."),
  requireApproval: withDefault(RequireApproval, "never", "The tools whose calls need approval."),
  isolation: withDefault(
    Schema.Literal("tenant", "shared", "conversation"),
    "tenant",
    "Who shares a connection.",
  ),
  parallel: withDefault(Flag, false, "Lets calls that may write run at the same time."),
  timeout: optional(Timeout, "How long a call may go with no result or progress."),
});

export const McpServerConfig = McpServerKeys.pipe(
  Schema.filter(({ command, url }) => (command === undefined) !== (url === undefined), {
    description: "either a 'command' or a 'url'",
  }),
  Schema.filter(
    ({ url, headers, forwardHeaders }) =>
      url !== undefined || (headers === undefined && forwardHeaders.length === 0),
    { description: "a 'url', since a command cannot be sent headers" },
  ),
);
export type McpServerConfig = typeof McpServerConfig.Type;
