// Builds the playground's request, and the same request as a curl command.
import type { JsonObject } from "../../../../domain/json.ts";
import { urlOf } from "../client.ts";
import { formatJson } from "../format.ts";
import type { ChatSettings } from "./chat_settings.ts";

export interface Attachment {
  readonly name: string;
  readonly kind: "image" | "document";
  /** A data URL. It is absent after a reload if the browser had no room for it. */
  readonly url?: string;
}

export interface Message {
  readonly text: string;
  readonly files: ReadonlyArray<Attachment>;
}

/** The user's yes or no to each approval request, by its id. */
export type Approvals = Readonly<Record<string, boolean>>;

export const EMPTY_MESSAGE: Message = { text: "", files: [] };

export const isBlank = ({ text, files }: Message): boolean =>
  text.trim() === "" && files.length === 0;

export const lostFiles = ({ files }: Message): ReadonlyArray<Attachment> =>
  files.filter(({ url }) => url === undefined);

/** What a turn adds to the conversation, and the response that it continues. */
export interface TurnInput {
  readonly message: Message;
  /** Answers to the previous response's approval requests. */
  readonly answers: Approvals;
  readonly previous?: string;
}

interface RequestOptions {
  readonly model: string;
  readonly instructions: string | null;
  readonly tools: ReadonlyArray<JsonObject>;
}

export const optionsOf = (
  { model, instructions, servers, builtins }: ChatSettings,
): RequestOptions => ({
  model,
  instructions,
  tools: [
    ...servers.filter(({ on }) => on).map((server) => ({
      type: "mcp",
      server_label: server.label,
      server_url: server.url,
      allowed_tools: server.allowsAll ? undefined : server.allowedTools,
      require_approval: server.needsApproval ? "always" : "never",
    })),
    ...builtins.map((type) => ({ type })),
  ],
});

export const requestFor = (
  { model, instructions, tools }: RequestOptions,
  turn: TurnInput,
): JsonObject => ({
  model,
  instructions: instructions || undefined,
  previous_response_id: turn.previous,
  input: inputFor(turn),
  tools: tools.length === 0 ? undefined : tools,
  stream: true,
});

const inputFor = ({ message, answers }: TurnInput) => {
  const { text, files } = message;
  const answerItems = Object.entries(answers).map(([approval_request_id, approve]) => ({
    type: "mcp_approval_response",
    approval_request_id,
    approve,
  }));
  if (isBlank(message)) return answerItems;
  if (answerItems.length === 0 && files.length === 0) return text;
  const content = [...text === "" ? [] : [{ type: "input_text", text }], ...files.map(partFor)];
  return [...answerItems, { role: "user", content }];
};

const partFor = ({ name, kind, url }: Attachment) =>
  kind === "image"
    ? { type: "input_image", image_url: url }
    : { type: "input_file", filename: name, file_data: url };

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
