// The schema of the configuration. `ConfigKeys`, at the end, puts its sections together.
import { type Array, Duration, Record, type Redacted, Schema } from "effect";
import { HeaderName, HeaderRecord, HeaderValue, HttpUrl } from "../headers.ts";
import { parseHostRule } from "../hosts.ts";
import { APIS } from "../protocols/mod.ts";
import { PROFILE_NAMES } from "../protocols/profile.ts";
import { Name } from "../responses/fields.ts";
import { AllowedTools, RequireApproval } from "../responses/tools.ts";
import { BUILTINS } from "../tools/builtins/table.ts";
import {
  Age,
  type ByName,
  Count,
  Flag,
  MiB,
  named,
  oneOrMore,
  optional,
  section,
  Size,
  StoreUrl,
  Timeout,
  wholeNumber,
  withDefault,
} from "./fields.ts";
import { OAuthKeys } from "./oauth.ts";

const { seconds, minutes, hours } = Duration;

const Names = Schema.Array(Name);
const Tokens = wholeNumber(1, Number.MAX_SAFE_INTEGER);
const Profile = Schema.Literal(...PROFILE_NAMES);
const Isolation = Schema.Literal("tenant", "shared", "conversation");

const Images = Schema.Struct({
  maxEdge: withDefault(wholeNumber(256, 16_384), 2000, "An image's longest side, in pixels."),
  maxSize: withDefault(Size, 5 * MiB, "The size of one image."),
  maxCount: withDefault(wholeNumber(1, 1000), 20, "The images in one model call."),
  maxTotalSize: withDefault(Size, 16 * MiB, "The size of all images in one model call."),
  webp: withDefault(Flag, false, "Whether the server reads WebP."),
});

const Files = Schema.Struct({
  whole: optional(Flag, "Whether the server takes files itself. By default only OpenAI does."),
  maxTotalSize: withDefault(Size, 32 * MiB, "The size of all whole files in one model call."),
  maxPages: optional(Count, "The pages of all whole PDFs in one model call."),
});

const Fallback = Schema.Struct({
  upstream: Name,
  model: optional(Name, "The model to ask that upstream for. By default the requested one."),
});

/** Not nullable: a key left empty by mistake must not open a server to everyone. */
const tenants = (description: string) => Schema.optional(Names.annotations({ description }));

export const UpstreamKeys = Schema.Struct({
  url: oneOrMore(HttpUrl).annotations({
    jsonSchema: {
      description: "The API's base URL, such as http://127.0.0.1:8000/v1, or a list of replicas.",
    },
  }),
  api: withDefault(Schema.Literal(...APIS), "chat", "The API that the server speaks."),
  apiKey: optional(Schema.Redacted(HeaderValue), "Sent as a bearer token."),
  headers: optional(Schema.Redacted(HeaderRecord), "More headers to send."),
  models: withDefault(Names, ["*"], "The names that it serves. * stands for any text."),
  aliases: named(Name, "A requested name, and the server's own for it."),
  tenants: tenants("The tenants that may use it. By default all."),
  fallback: optional(Fallback, "Where a call goes when none of the replicas answers."),
  profile: optional(Profile, "The kind of server, if it is not to be detected."),
  contextWindow: optional(Count, "In tokens. By default it is found from the server."),
  repair: optional(Flag, "With false, the model's output is passed on as it came."),
  startsInReasoning: optional(Flag, "Whether the chat template opens the model's <think> tag."),
  vision: withDefault(Flag, true, "With false, the model gets a note in place of each image."),
  images: section(Images, "What images are fitted to before the model sees them."),
  files: section(Files, "Which files are sent whole, and not as their text."),
});

/** One upstream's settings. `url` is always one address, since embedders' code reads it as such. */
export interface UpstreamConfig extends Omit<typeof UpstreamKeys.Type, "url"> {
  readonly url: string;
  /** If a list was given, all of its addresses. `url` is the first. */
  readonly replicas?: Array.NonEmptyReadonlyArray<string>;
}

/** People write `8080` and `true` without quotes, but arguments and variables must be text. */
const Scalar = Schema.transform(
  Schema.Union(Schema.String, Schema.Number, Schema.Boolean),
  Schema.String,
  { decode: (value) => String(value), encode: (text) => text },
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
  oauth: optional(
    Schema.Union(OAuthKeys, Schema.Literal(false)),
    "How to get tokens for the url. With false, Sluice never uses OAuth for it.",
  ),
  attach: withDefault(Flag, false, "Offers the server's tools to every request."),
  optional: optional(Flag, "If its tools cannot be listed, requests go on without it."),
  tenants: tenants("The tenants for which the server exists. By default all."),
  allowedTools: optional(AllowedTools, "The tools that may be used. By default all."),
  defer: optional(
    Flag,
    "Whether the model must search for its tools. By default if they are many.",
  ),
  requireApproval: withDefault(RequireApproval, "never", "The tools whose calls need approval."),
  isolation: withDefault(Isolation, "tenant", "Who shares a connection."),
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

export const Limits = Schema.Struct({
  requestSize: withDefault(Size, 64 * MiB, "A request's body."),
  messageSize: withDefault(Size, 64 * MiB, "One upstream event or MCP message."),
  outputSize: withDefault(Size, 16 * MiB, "The text that the model writes in one response."),
  inFlight: withDefault(Size, 256 * MiB, "All bodies and messages in memory at once."),
  jsonDepth: withDefault(wholeNumber(8, 1000), 128, "The nesting of any JSON."),
  tools: withDefault(Count, 2000, "The tools of one request, or of one server."),
  rounds: withDefault(Count, 64, "The model calls of one response that may use tools."),
  openResponses: withDefault(Count, 2000, "Responses running at once."),
  stdioProcesses: withDefault(Count, 32, "Running stdio servers."),
  mcpConnections: withDefault(Count, 256, "Open MCP connections, stdio included."),
  mcpIdle: withDefault(Timeout, minutes(10), "How long an unused connection stays open."),
  clientSilence: withDefault(Timeout, minutes(1), "How long a client may stall in a transfer."),
  upstreamSilence: withDefault(Timeout, minutes(10), "How long a model may send nothing."),
  toolSilence: withDefault(Timeout, minutes(2), "How long an MCP server may send nothing."),
  toolTotal: withDefault(Timeout, minutes(10), "How long a call may take in all."),
  resultText: withDefault(Size, 32 * 1024, "The text of one tool result that the model sees."),
  fileSize: withDefault(Size, 50 * MiB, "One file that is uploaded, or read for the model."),
  pdfPages: withDefault(Count, 2000, "The pages of one PDF."),
  pdfTime: withDefault(Timeout, seconds(30), "How long reading a PDF or drawing pages may take."),
  spoolSize: withDefault(Size, 2048 * MiB, "The media that is kept for links."),
  spoolAge: withDefault(Timeout, hours(1), "How long media is kept for links."),
  memoryStore: withDefault(Size, 256 * MiB, "What the memory store holds."),
  chatMemory: withDefault(Size, 64 * MiB, "The tool rounds that are remembered for Chat clients."),
  historyCache: withDefault(Size, 128 * MiB, "The work on a history that later turns reuse."),
  drain: withDefault(Timeout, seconds(25), "How long responses may go on after SIGTERM."),
});
export type Limits = typeof Limits.Type;

const TenantLimits = Schema.Struct({
  openResponses: optional(Count, "The tenant's responses that are running at once."),
  responsesPerMinute: optional(Count, "The responses that it may start in a minute."),
  tokensPerDay: optional(Tokens, "The input and output tokens that it may use in a UTC day."),
});
export type TenantLimits = typeof TenantLimits.Type;

const BuiltinToolConfig = Schema.Struct({
  server: Name,
  tool: Name,
  arguments: named(
    Schema.NullOr(Name),
    "The server's name for each of OpenAI's arguments, or null to leave that one out.",
  ),
  defaults: named(Schema.Unknown, "Arguments to add to each call."),
});
export type BuiltinToolConfig = typeof BuiltinToolConfig.Type;

const BuiltinTools = Schema.Struct(Record.fromIterableWith(
  BUILTINS,
  ({ name }) => [name, optional(BuiltinToolConfig, `The MCP tool that serves ${name}.`)],
));

/** Must be written exactly as a browser sends it, because it is compared as text. */
const Origin = Schema.String.pipe(
  Schema.filter(
    (text) =>
      text === "*" ||
      /^[a-z-]+:\/\/[^\s/*]+$/.test(text) &&
        [text, "null"].includes(URL.parse(text)?.origin ?? ""),
    { description: "an origin in lower case with no path, such as https://app.example, or *" },
  ),
);

const HostRule = Schema.String.pipe(
  Schema.filter((text) => parseHostRule(text) !== undefined, {
    description: "HOST or HOST:PORT, such as 127.0.0.1:3001",
  }),
);

const ApiKey = Schema.Redacted(Schema.String.pipe(
  Schema.pattern(/^[\x21-\x7e]+$/, { description: "a key of printable ASCII with no spaces" }),
));

const SealKey = Schema.Redacted(Schema.String.pipe(
  Schema.minLength(32, { description: "a random text of at least 32 characters" }),
));

/** Redacted, since it may hold a password. */
const ProxyUrl = Schema.Redacted(Schema.String.pipe(
  Schema.filter((text) => /^https?:$/.test(URL.parse(text)?.protocol ?? ""), {
    description: "the http:// or https:// URL of a proxy",
  }),
));

const Proxies = Schema.Struct({
  http: optional(ProxyUrl, "The proxy for http:// URLs."),
  https: optional(ProxyUrl, "The proxy for https:// URLs."),
  bypass: withDefault(Schema.String, "", "Hosts to reach directly, written as in NO_PROXY."),
});

const ContextFitting = Schema.Struct({
  summarize: withDefault(Flag, true, "Whether old turns may be summarised."),
});

const Console = Schema.Struct({
  recentResponses: withDefault(
    wholeNumber(0, 10_000),
    0,
    "How many of each tenant's responses that are not stored are kept in memory.",
  ),
  memory: withDefault(Size, 128 * MiB, "What those responses may take, for all tenants together."),
});

export const ConfigKeys = Schema.Struct({
  $schema: optional(Schema.String, "Where an editor finds this JSON Schema."),
  upstreams: named(
    UpstreamKeys,
    "Model servers by name. The first that matches serves a request.",
  ),
  mcpServers: named(McpServerConfig, "MCP servers by label."),
  builtinTools: section(BuiltinTools, "OpenAI's built-in tools, each served by an MCP tool."),
  apiKeys: named(oneOrMore(ApiKey), "Each tenant's key or list of keys, by the tenant's name."),
  allowNet: withDefault(
    Schema.Array(HostRule),
    [],
    "Private hosts that a server_url or a server's OAuth metadata may name.",
  ),
  allowOrigins: withDefault(Schema.Array(Origin), [], "Web pages that may call Sluice."),
  limits: section(Limits, "Limits on sizes, counts and times."),
  tenantLimits: named(TenantLimits, "Limits by tenant, or under * for every tenant."),
  context: section(ContextFitting, "How a long conversation is fitted to the model's window."),
  store: withDefault(StoreUrl, { _tag: "Memory" }, "sqlite:PATH, a postgres:// URL, or memory."),
  retention: optional(Age, "How long responses and conversations are kept. By default for ever."),
  console: section(Console, "What the web console keeps beside the store."),
  sealKeys: withDefault(
    Schema.Array(SealKey),
    [],
    "Secrets for encrypted_content and sign-ins, newest first.",
  ),
  proxy: section(Proxies, "Proxies for model servers and MCP servers."),
  publicUrl: optional(HttpUrl, "Where clients reach Sluice. Media links start with it."),
  host: withDefault(Name, "127.0.0.1", "Any address but loopback needs apiKeys or noAuth."),
  port: withDefault(wholeNumber(0, 65_535), 4100, "The port to listen on. 0 picks a free one."),
  noAuth: withDefault(Flag, false, "Allows listening beyond loopback with no apiKeys."),
  logLevel: optional(Schema.Literal("debug", "info", "warn", "error"), "By default info."),
});

/** The configuration once it is checked and its defaults are filled in. */
export interface Settings extends Omit<typeof ConfigKeys.Type, "upstreams" | "apiKeys"> {
  readonly upstreams: ByName<UpstreamConfig>;
  /** Each tenant's first key. */
  readonly apiKeys: ByName<Redacted.Redacted>;
  /** @internal The keys after each tenant's first, if any tenant has several. */
  readonly moreApiKeys?: ByName<ReadonlyArray<Redacted.Redacted>>;
}

/** All that a config file can say. */
export type WrittenConfig = typeof ConfigKeys.Encoded;
