// What a server is given that it must not be able to pass on by echoing it.
import { Effect, Redacted } from "effect";
import { queryValuesOf, splitPair } from "../../../domain/headers.ts";
import { asObject, isObject } from "../../../domain/json.ts";
import { redact } from "../../../domain/text.ts";
import type {
  Binding,
  HttpEndpoint,
  ListedTool,
  StdioEndpoint,
} from "../../../domain/tools/mcp_server.ts";
import type { Block, ToolResult } from "../../../domain/tools/result.ts";
import { McpError } from "./connection.ts";

/** Each list has the longest first, so that no secret is broken up by a part of itself. */
export interface Secrets {
  /** Every value given. They are removed from what goes wrong with a connection. */
  readonly all: ReadonlyArray<string>;
  /** Removed from a result in which a tool reports an error. */
  readonly inFailures: ReadonlyArray<string>;
  /** Removed from everything. Ordinary text does not hold these by chance. */
  readonly credentials: ReadonlyArray<string>;
}

type Given = readonly [name: string, value: string];

const CREDENTIAL_NAME =
  /authorization|(auth|key)(?![a-z])|token|secret|passw|credential|signature/i;

/** Headers that describe a request, and say nothing of who sent it. */
const DESCRIPTIVE = /^(accept(-.*)?|content-.*|cache-control|user-agent|mcp-protocol-version)$/;

/** A password such as "postgres" is also a word that results need. */
const isDistinct = (value: string) => value.length >= 8 && !/^[a-z]{1,11}$/.test(value);

const looksRandom = (value: string) =>
  value.length >= 16 && /\d/.test(value) && /[a-z]/i.test(value);

const isNamedCredential = ([name, value]: Given) => CREDENTIAL_NAME.test(name) && isDistinct(value);

/** The pieces of a header that a server takes apart, and may echo alone. */
const piecesOf = ([name, value]: Given): ReadonlyArray<Given> => {
  if (name === "cookie") return value.split(";").map((pair) => splitPair(pair.trim()));
  const token = value.replace(/^\w+ +/, "");
  if (!/^basic /i.test(value)) return [[name, token]];
  const login = Buffer.from(token, "base64").toString();
  return [token, login, login.slice(login.indexOf(":") + 1)].map((piece) => [name, piece]);
};

/** Each value as it is, and as it reads inside JSON text or a URL. */
const spellings = (given: ReadonlyArray<Given>): ReadonlyArray<string> => {
  const spelt = given.flatMap(([, value]) => [
    value,
    JSON.stringify(value).slice(1, -1),
    new URLSearchParams({ "": value }).toString().slice(1),
  ]);
  return [...new Set(spelt)].sort((a, b) => b.length - a.length);
};

const ofHttp = ({ headers, url }: HttpEndpoint): Secrets => {
  const given = [
    ...Object.entries(Redacted.value(headers)).flatMap(([name, padded]) => {
      const header = [name, padded.trim()] as const;
      return [header, ...piecesOf(header)];
    }),
    ...queryValuesOf(url),
  ];
  const personal = given.filter(([name]) => !DESCRIPTIVE.test(name));
  return {
    all: spellings(given),
    inFailures: spellings(personal),
    credentials: spellings(personal.filter((one) => isNamedCredential(one) || looksRandom(one[1]))),
  };
};

/** Most variables are paths and settings, which a tool's own errors have good reason to name. */
const ofStdio = ({ env }: StdioEndpoint): Secrets => {
  const given = Object.entries(Redacted.value(env)).flatMap((variable): ReadonlyArray<Given> => [
    variable,
    ["password", URL.parse(variable[1])?.password ?? ""],
  ]);
  const credentials = spellings(given.filter(isNamedCredential));
  return { all: spellings(given), inFailures: credentials, credentials };
};

export const secretsGivenTo = (endpoint: Binding["endpoint"]): Secrets =>
  endpoint._tag === "Http" ? ofHttp(endpoint) : ofStdio(endpoint);

// Takes a server's credentials out of what it says, before the model, a client or a store has it.

/** Each costs a pass over every result, and a request chooses how many there are. */
const MAX_SECRETS = 256;

export const boundedSecrets = ({ endpoint }: Binding): Effect.Effect<Secrets, McpError> =>
  Effect.filterOrFail(
    Effect.sync(() => secretsGivenTo(endpoint)),
    ({ all }) => endpoint._tag === "Stdio" || all.length <= MAX_SECRETS,
    () =>
      new McpError({
        reason: "Limit",
        message: `Its headers and URL hold over ${MAX_SECRETS} values to keep secret.`,
      }),
  );

/** The depth of `value` must have been checked. */
const redactJson = (value: unknown, secrets: ReadonlyArray<string>): unknown => {
  if (typeof value === "string") return redact(value, secrets);
  if (Array.isArray(value)) return value.map((item) => redactJson(item, secrets));
  if (!isObject(value)) return value;
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => [redact(key, secrets), redactJson(item, secrets)]),
  );
};

const redactBlock = (block: Block, secrets: ReadonlyArray<string>): Block => {
  switch (block._tag) {
    case "Text":
      return { ...block, text: redact(block.text, secrets) };
    case "Link":
      return { ...block, uri: redact(block.uri, secrets), name: redact(block.name, secrets) };
    case "Omitted":
      return { ...block, reason: redact(block.reason, secrets) };
    case "Blob":
      return { ...block, mimeType: redact(block.mimeType, secrets) };
  }
};

export const redactResult = (
  result: ToolResult,
  { credentials, inFailures }: Secrets,
): ToolResult => {
  const secrets = result.failure ? inFailures : credentials;
  return secrets.length === 0 ? result : {
    ...result,
    blocks: result.blocks.map((block) => redactBlock(block, secrets)),
    structured: redactJson(result.structured, secrets),
  };
};

export const redactTool = (tool: ListedTool, { credentials }: Secrets): ListedTool =>
  credentials.length === 0 ? tool : {
    ...tool,
    description: redact(tool.description, credentials),
    inputSchema: asObject(redactJson(tool.inputSchema, credentials)),
  };
