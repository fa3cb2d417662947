// A server may echo the credentials that it was given. They are redacted from all that it sends,
// before the model, a client or the store sees it.
import { Effect, Record, Redacted } from "effect";
import { queryValuesOf, splitPair } from "../../../domain/headers.ts";
import { asObject, isObject } from "../../../domain/json.ts";
import { decodeBase64 } from "../../../domain/media/base64.ts";
import { asBuffer } from "../../../domain/media/media.ts";
import { redact } from "../../../domain/text.ts";
import type {
  Binding,
  HttpEndpoint,
  ListedTool,
  StdioEndpoint,
} from "../../../domain/tools/mcp_server.ts";
import type { ContentBlock, ToolResult } from "../../../domain/tools/result.ts";
import { McpError } from "./connection.ts";

/** Each list is sorted longest first, so that a secret is redacted before any part of it. */
export interface Secrets {
  /** Every value that the server was given. These are redacted from connection errors. */
  readonly all: ReadonlyArray<string>;
  /** These are redacted from a result in which a tool reports an error. */
  readonly inFailures: ReadonlyArray<string>;
  /** These are redacted everywhere, since ordinary text does not contain them by chance. */
  readonly credentials: ReadonlyArray<string>;
}

/** A header, query parameter or environment variable. */
type Entry = readonly [name: string, value: string];

const CREDENTIAL_NAME =
  /authorization|(auth|key)(?![a-z])|token|secret|passw|credential|signature/i;

/** Headers that describe a request and do not identify its sender. */
const DESCRIPTIVE_HEADER =
  /^(accept(-.*)?|content-.*|cache-control|user-agent|mcp-protocol-version)$/;

/** A password such as "postgres" is also an ordinary word, which results must keep. */
const isDistinctive = (value: string) => value.length >= 8 && !/^[a-z]{1,11}$/.test(value);

const looksRandom = (value: string) =>
  value.length >= 16 && /\d/.test(value) && /[a-z]/i.test(value);

const isNamedCredential = ([name, value]: Entry) =>
  CREDENTIAL_NAME.test(name) && isDistinctive(value);

/** The parts of a header that a server may echo on their own, such as a bearer token. */
const headerParts = ([name, value]: Entry): ReadonlyArray<Entry> => {
  if (name === "cookie") return value.split(";").map((pair) => splitPair(pair.trim()));
  const token = value.replace(/^\w+ +/, "");
  if (!/^basic /i.test(value)) return [[name, token]];
  const login = Buffer.from(token, "base64").toString();
  return [token, login, login.slice(login.indexOf(":") + 1)].map((part) => [name, part]);
};

/** Each value as it is, escaped for JSON, and escaped for a URL. */
const encodings = (entries: ReadonlyArray<Entry>): ReadonlyArray<string> => {
  const encoded = entries.flatMap(([, value]) => [
    value,
    JSON.stringify(value).slice(1, -1),
    new URLSearchParams({ "": value }).toString().slice(1),
  ]);
  return [...new Set(encoded)].sort((a, b) => b.length - a.length);
};

const httpSecrets = ({ headers, url }: HttpEndpoint): Secrets => {
  const entries = [
    ...Object.entries(Redacted.value(headers)).flatMap(([name, value]) => {
      const header = [name, value.trim()] as const;
      return [header, ...headerParts(header)];
    }),
    ...queryValuesOf(url),
  ];
  const identifying = entries.filter(([name]) => !DESCRIPTIVE_HEADER.test(name));
  // Some hosted servers put a user's token in the path.
  const inPath = url.pathname.split("/").filter(looksRandom).map((part): Entry => ["path", part]);
  return {
    all: encodings([...entries, ...inPath]),
    inFailures: encodings(identifying),
    credentials: encodings(
      identifying.filter((entry) => isNamedCredential(entry) || looksRandom(entry[1])),
    ),
  };
};

/** An argument such as `--token=VALUE` or `--token VALUE`, by its flag. */
const flagsIn = (args: ReadonlyArray<string>): ReadonlyArray<Entry> =>
  args.map((arg, at): Entry => {
    const before = args[at - 1] ?? "";
    if (arg.startsWith("-")) return splitPair(arg);
    return [/^-[^=]*$/.test(before) ? before : "", arg];
  });

const withPassword = (entry: Entry): ReadonlyArray<Entry> => [
  entry,
  ["password", URL.parse(entry[1])?.password ?? ""],
];

/** Most variables are paths and settings, which a tool's error messages need to mention. */
const stdioSecrets = ({ env, args }: StdioEndpoint): Secrets => {
  const variables = Object.entries(Redacted.value(env)).flatMap(withPassword);
  const flags = flagsIn(args).flatMap(withPassword).filter(isNamedCredential);
  const credentials = encodings([...variables.filter(isNamedCredential), ...flags]);
  return { all: encodings([...variables, ...flags]), inFailures: credentials, credentials };
};

export const secretsOf = (endpoint: Binding["endpoint"]): Secrets =>
  endpoint._tag === "Http" ? httpSecrets(endpoint) : stdioSecrets(endpoint);

/** Adds the OAuth tokens that a server has been sent. */
export function withTokens(secrets: Secrets, tokens: ReadonlyArray<string> = []): Secrets {
  if (tokens.length === 0) return secrets;
  const encoded = encodings(tokens.map((token) => ["token", token]));
  return Record.map(secrets, (values) => [...encoded, ...values]);
}

/** Each secret costs a pass over every result, and a request decides how many there are. */
const MAX_SECRETS = 256;

export function boundedSecrets({ endpoint }: Binding): Effect.Effect<Secrets, McpError> {
  const secrets = secretsOf(endpoint);
  if (endpoint._tag === "Stdio" || secrets.all.length <= MAX_SECRETS) {
    return Effect.succeed(secrets);
  }
  const message = `Its headers and URL hold over ${MAX_SECRETS} values to keep secret.`;
  return new McpError({ reason: "Limit", message });
}

/** This recurses, so the caller must have limited the depth of `value`. */
const redactJson = (value: unknown, secrets: ReadonlyArray<string>): unknown => {
  if (typeof value === "string") return redact(value, secrets);
  if (Array.isArray(value)) return value.map((item) => redactJson(item, secrets));
  if (!isObject(value)) return value;
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => [redact(key, secrets), redactJson(item, secrets)]),
  );
};

/** A file may be text, which the model will read. Latin-1 keeps all its other bytes as they are. */
const redactFile = (base64: string, secrets: ReadonlyArray<string>): string => {
  const bytes = asBuffer(decodeBase64(base64) ?? new Uint8Array());
  const found = secrets.filter((secret) => bytes.includes(secret));
  if (found.length === 0) return base64;
  const asBytes = found.map((secret) => Buffer.from(secret).toString("latin1"));
  return Buffer.from(redact(bytes.toString("latin1"), asBytes), "latin1").toString("base64");
};

const redactBlock = (block: ContentBlock, secrets: ReadonlyArray<string>): ContentBlock => {
  const named = (name?: string) => name !== undefined && { name: redact(name, secrets) };
  switch (block._tag) {
    case "Text":
      return { ...block, text: redact(block.text, secrets), ...named(block.name) };
    case "Link":
      return { ...block, uri: redact(block.uri, secrets), name: redact(block.name, secrets) };
    case "Omitted":
      return { ...block, reason: redact(block.reason, secrets) };
    case "Blob":
      return {
        ...block,
        base64: block.image ? block.base64 : redactFile(block.base64, secrets),
        mimeType: redact(block.mimeType, secrets),
        ...named(block.name),
      };
  }
};

export function redactResult(result: ToolResult, { credentials, inFailures }: Secrets): ToolResult {
  const secrets = result.failure ? inFailures : credentials;
  return secrets.length === 0 ? result : {
    ...result,
    blocks: result.blocks.map((block) => redactBlock(block, secrets)),
    structured: redactJson(result.structured, secrets),
  };
}

export const redactError = (error: McpError, { all }: Secrets): McpError =>
  error.reason === "Rpc"
    ? new McpError({ reason: "Rpc", code: error.code, message: redact(error.message, all) })
    : error;

export const redactTool = (tool: ListedTool, { credentials }: Secrets): ListedTool =>
  credentials.length === 0 ? tool : {
    ...tool,
    description: redact(tool.description, credentials),
    inputSchema: asObject(redactJson(tool.inputSchema, credentials)),
  };
