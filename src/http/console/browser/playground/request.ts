// Builds the playground's request, and the same request as a curl command.
import type { JsonObject } from "../../../../domain/json.ts";
import { urlOf } from "../client.ts";
import { formatJson } from "../format.ts";

export interface ServerChoice {
  readonly label: string;
  /** Set for a server that is not in the config. */
  readonly url?: string;
  /** Set for a server that the config adds to every request. */
  readonly attached?: boolean;
  readonly on: boolean;
  readonly needsApproval: boolean;
}

export interface ChatSettings {
  readonly model: string;
  readonly instructions: string;
  readonly servers: ReadonlyArray<ServerChoice>;
  readonly builtins: ReadonlyArray<string>;
}

export interface Attachment {
  readonly name: string;
  /** A data URL. */
  readonly url: string;
}

export interface Message {
  readonly text: string;
  readonly images: ReadonlyArray<Attachment>;
}

/** The user's yes or no to each approval request, by its id. */
export type Approvals = Readonly<Record<string, boolean>>;

export const EMPTY_MESSAGE: Message = { text: "", images: [] };

export const isBlank = ({ text, images }: Message): boolean =>
  text.trim() === "" && images.length === 0;

export const requestFor = (
  { model, instructions, servers, builtins }: ChatSettings,
  previous: string | undefined,
  message: Message,
  approvals: Approvals,
): JsonObject => {
  const tools = [
    ...servers.filter(({ on }) => on).map(({ label, url, needsApproval }) => ({
      type: "mcp",
      server_label: label,
      server_url: url,
      require_approval: needsApproval ? "always" : "never",
    })),
    ...builtins.map((type) => ({ type })),
  ];
  return {
    model,
    instructions: instructions === "" ? undefined : instructions,
    previous_response_id: previous,
    input: inputFor(message, approvals),
    tools: tools.length === 0 ? undefined : tools,
    stream: true,
  };
};

const inputFor = (message: Message, approvals: Approvals) => {
  const { text, images } = message;
  const approvalItems = Object.entries(approvals).map(([approval_request_id, approve]) => ({
    type: "mcp_approval_response",
    approval_request_id,
    approve,
  }));
  if (approvalItems.length === 0 && images.length === 0) return text;
  const content = [
    ...text === "" ? [] : [{ type: "input_text", text }],
    ...images.map(({ url }) => ({ type: "input_image", image_url: url })),
  ];
  return isBlank(message) ? approvalItems : [...approvalItems, { role: "user", content }];
};

const quoted = (text: string) => `'${text.replaceAll("'", `'\\''`)}'`;

/** JSON leaves these as they are, and a terminal would act on them. */
const escapeControls = (json: string) =>
  json.replace(/[\x7f-\x9f]/g, (char) => `\\u00${char.charCodeAt(0).toString(16)}`);

/**
 * A request as a command for a POSIX shell. The body is a quoted here-document: nothing in it is
 * expanded, no line of JSON can end it, and an image may be longer than an argument can be.
 */
export const curlFor = (request: JsonObject, needsKey: boolean): string =>
  [
    `curl --no-buffer ${quoted(urlOf("v1/responses"))} \\`,
    ...needsKey ? [`  -H "Authorization: Bearer $SLUICE_KEY" \\`] : [],
    "  -H 'Content-Type: application/json' \\",
    "  --data-binary @- <<'JSON'",
    escapeControls(formatJson(request)),
    "JSON\n",
  ].join("\n");
