import { Duration, Schema } from "effect";
import { BUILTINS } from "../builtins/table.ts";
import { HeaderName, HeaderRecord, HeaderValue, HttpUrl } from "../headers.ts";
import { Name } from "../wire/fields.ts";
import { AllowedTools, RequireApproval } from "../wire/tools.ts";
import { parseHostRule } from "./host_rule.ts";
import { Age, Count, Size, Span, wholeNumber } from "./quantities.ts";
import { StoreUrl } from "./store_url.ts";

const MiB = 2 ** 20;

const withDefault = <A, I>(schema: Schema.Schema<A, I>, value: NoInfer<A>) =>
  Schema.optionalWith(schema, { default: () => value, nullable: true });

const optional = <A, I>(schema: Schema.Schema<A, I>) =>
  Schema.optionalWith(schema, { nullable: true });

/** A block whose keys all have defaults, so that the block can be left out too. */
const section = <A, I>(schema: Schema.Schema<A, I>) =>
  withDefault(schema, Schema.decodeUnknownSync(schema)({}));

const named = <A, I>(value: Schema.Schema<A, I>) =>
  withDefault(Schema.Record({ key: Schema.String, value }), {});

const Secret = Schema.Redacted(HeaderValue);

/** YAML reads `8080` and `true` as a number and a boolean, where a process wants text. */
const Word = Schema.transform(
  Schema.Union(Schema.String, Schema.Number, Schema.Boolean),
  Schema.String,
  { decode: (word) => String(word), encode: (word) => word },
);

export const UpstreamConfig = Schema.Struct({
  url: HttpUrl,
  api: withDefault(Schema.Literal("chat", "responses"), "chat"),
  apiKey: optional(Secret),
  headers: optional(Schema.Redacted(HeaderRecord)),
  models: withDefault(Schema.Array(Name), ["*"]),
  aliases: named(Name),
  profile: optional(Schema.Literal("generic", "llama.cpp", "mistral", "kimi")),
  contextWindow: optional(Count),
  vision: withDefault(Schema.Boolean, true),
  images: section(Schema.Struct({
    maxEdge: withDefault(wholeNumber(256, 16_384), 2000),
    maxSize: withDefault(Size, 5 * MiB),
    maxCount: withDefault(wholeNumber(1, 1000), 20),
    maxTotalSize: withDefault(Size, 16 * MiB),
    webp: withDefault(Schema.Boolean, false),
  })),
});
export type UpstreamConfig = typeof UpstreamConfig.Type;

export const McpServerConfig = Schema.Struct({
  /** Editors write it. The transport is found without it. */
  type: optional(Schema.String),
  command: optional(Name),
  args: withDefault(Schema.Array(Word), []),
  env: optional(Schema.Redacted(Schema.Record({ key: Schema.String, value: Word }))),
  cwd: optional(Name),
  url: optional(HttpUrl),
  headers: optional(Schema.Redacted(HeaderRecord)),
  forwardHeaders: withDefault(Schema.Array(HeaderName), []),
  attach: withDefault(Schema.Boolean, false),
  /** Not nullable: a key left empty by mistake must not open the server to everyone. */
  tenants: Schema.optional(Schema.Array(Name)),
  allowedTools: optional(AllowedTools),
  requireApproval: withDefault(RequireApproval, "never"),
  isolation: withDefault(Schema.Literal("tenant", "shared", "conversation"), "tenant"),
  parallel: withDefault(Schema.Boolean, false),
  timeout: optional(Span),
}).pipe(
  Schema.filter(({ command, url }) => (command === undefined) !== (url === undefined), {
    description: "either a 'command' or a 'url'",
  }),
  Schema.filter(
    ({ url, headers, forwardHeaders }) =>
      url !== undefined || (headers === undefined && forwardHeaders.length === 0),
    {
      description: "a 'url', since a command cannot be sent headers",
    },
  ),
);
export type McpServerConfig = typeof McpServerConfig.Type;

const BuiltinRoute = Schema.Struct({
  server: Name,
  tool: Name,
  /** The server's name for each of OpenAI's arguments, or null to leave that one out. */
  arguments: named(Schema.NullOr(Name)),
  defaults: named(Schema.Unknown),
});
export type BuiltinRoute = typeof BuiltinRoute.Type;

const BuiltinRoutes = Schema.Struct(
  Object.fromEntries(BUILTINS.map(({ name }) => [name, optional(BuiltinRoute)])),
);

const Limits = Schema.Struct({
  requestSize: withDefault(Size, 64 * MiB),
  messageSize: withDefault(Size, 64 * MiB),
  inFlight: withDefault(Size, 256 * MiB),
  jsonDepth: withDefault(wholeNumber(8, 1000), 128),
  tools: withDefault(Count, 2000),
  rounds: withDefault(Count, 64),
  openResponses: withDefault(Count, 2000),
  stdioProcesses: withDefault(Count, 32),
  mcpConnections: withDefault(Count, 256),
  mcpIdle: withDefault(Span, Duration.minutes(10)),
  upstreamSilence: withDefault(Span, Duration.minutes(10)),
  toolSilence: withDefault(Span, Duration.minutes(2)),
  toolTotal: withDefault(Span, Duration.minutes(10)),
  resultText: withDefault(Size, 32 * 1024),
  spoolSize: withDefault(Size, 2048 * MiB),
  spoolAge: withDefault(Span, Duration.hours(1)),
  memoryStore: withDefault(Size, 256 * MiB),
  drain: withDefault(Span, Duration.seconds(25)),
});
export type Limits = typeof Limits.Type;

const TenantLimits = Schema.Struct({
  openResponses: optional(Count),
  responsesPerMinute: optional(Count),
});
export type TenantLimits = typeof TenantLimits.Type;

/** Spelt exactly as a browser sends it, since it is compared as text. */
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

export const GatewayConfig = Schema.Struct({
  upstreams: named(UpstreamConfig),
  mcpServers: named(McpServerConfig),
  builtinTools: section(BuiltinRoutes),
  apiKeys: named(ApiKey),
  allowNet: withDefault(Schema.Array(HostRule), []),
  allowOrigins: withDefault(Schema.Array(Origin), []),
  limits: section(Limits),
  tenantLimits: named(TenantLimits),
  context: section(Schema.Struct({ summarize: withDefault(Schema.Boolean, true) })),
  store: withDefault(StoreUrl, { _tag: "Memory" }),
  retention: optional(Age),
  sealKeys: withDefault(Schema.Array(SealKey), []),
  proxy: section(Schema.Struct({
    http: optional(ProxyUrl),
    https: optional(ProxyUrl),
    /** Hosts to reach directly, written as in `NO_PROXY`. */
    bypass: withDefault(Schema.String, ""),
  })),
  publicUrl: optional(HttpUrl),
  host: withDefault(Name, "127.0.0.1"),
  port: withDefault(wholeNumber(0, 65_535), 4100),
  noAuth: withDefault(Schema.Boolean, false),
  logLevel: optional(Schema.Literal("debug", "info", "warn", "error")),
});

/** The configuration as it is written: the config file's keys, as an object. */
export type GatewayConfig = typeof GatewayConfig.Encoded;

/** The configuration once it is checked and its defaults are filled in. */
export type Settings = typeof GatewayConfig.Type;
