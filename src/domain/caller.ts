import type { HeaderMap } from "./headers.ts";
import { asObject, asObjects, asString, parseJson } from "./json.ts";
import type { ResponseRequest } from "./responses/request.ts";

/**
 * Who a request comes from.
 * @example
 * ```ts
 * const caller: Caller = { tenant: "ann" };
 * const answer = Gateway.create({ model: "qwen3", input: "Hello" }, caller);
 * ```
 */
export interface Caller {
  /** Callers share MCP connections and media only within a tenant. `"default"` by default. */
  readonly tenant?: string;
  /** The caller's HTTP headers. They reach only the servers whose `forwardHeaders` name them. */
  readonly headers?: HeaderMap;
  /** The address at which the caller reaches the gateway. Media links start with it. */
  readonly baseUrl?: string;
}

/** @internal The caller of an API that is translated to Responses, with what that cannot say. */
export interface ApiCaller extends Caller {
  /** What holds for every client of that API. */
  readonly client?: Partial<ClientProfile>;
  /** The sequences at which an answer's text ends. */
  readonly stop?: ReadonlyArray<string>;
  /** For a client that changes a request when it sends it again. */
  readonly resend?: {
    /** What its input has in common with that of every other attempt. */
    readonly input: ReadonlyArray<unknown>;
    /** How many tool rounds of the earlier attempts its input has. These are not replayed. */
    readonly roundsSeen: number;
  };
  /** By a server's label, the tools that the model is not offered. */
  readonly disabledTools?: ReadonlyMap<string, ReadonlyArray<string>>;
  /** By a server's label and a tool's name, whether the model must search for that tool. */
  readonly deferByTool?: ReadonlyMap<string, ReadonlyMap<string, boolean>>;
}

/** With the value `false`, a request does not get the servers that the config attaches. */
export const ATTACH_HEADER = "x-sluice-attach";

export const wantsAttached = (headers: HeaderMap): boolean =>
  headers[ATTACH_HEADER]?.toLowerCase() !== "false";

export const DEFAULT_TENANT = "default";

/** The ways to ask for a response, other than the Responses API over HTTP. */
export type ServedApi = "chat" | "messages" | "websocket";

/** How one kind of client, such as Codex, needs its responses to differ from the standard. */
export interface ClientProfile {
  /** How it asks. This is only shown in the console. */
  readonly api?: ServedApi;
  /** Whether `usage` sums all rounds. A client that reads it as a context size needs the last. */
  readonly usage: "sum" | "last";
  /** Whether a response also gives the usage of each call to the model, for `callUsageOf`. */
  readonly listsUsage?: boolean;
  /** The error code that stops this client from retrying a failed stream. */
  readonly noRetryCode?: string;
  /** Types of item that this client cannot send back with the status `failed`. */
  readonly neverFailed?: ReadonlyArray<string>;
  /** Whether it shows only reasoning summaries, so raw reasoning must be sent as a summary too. */
  readonly readsSummaries?: boolean;
  /** Whether it cannot parse an `mcp_call`'s `error`, which must then be given as its `output`. */
  readonly errorsAsOutput?: boolean;
  /** The only reasons for an incomplete response that it can parse. */
  readonly incompleteReasons?: ReadonlyArray<string>;
  /** Whether it has no way to approve a call, so that no tool which needs approval is offered. */
  readonly cannotApprove?: boolean;
  /** Whether it throws on an approval request for a server that it has not named. */
  readonly approvesOnlyNamed?: boolean;
  /** Whether a call to an attached server is no call to it, and so does not meet a `tool_choice`. */
  readonly missesAttachedCalls?: boolean;
  /** Whether it refuses a call to a deferred tool that it has not seen a search load. */
  readonly needsSearchFirst?: boolean;
  /** Whether a request is one that the user never sees, and so must not run attached tools. */
  readonly isSideTask?: (request: ResponseRequest) => boolean;
  /** Whether the request only asks for a summary of its history, and so must get no tools. */
  readonly isCompaction: (headers: HeaderMap) => boolean;
}

const STANDARD: ClientProfile = { usage: "sum", isCompaction: () => false };

const firstText = (content: unknown) => asString(content) || asString(asObjects(content)[0]?.text);

/** A client is known by patterns that its headers must all match. The first to fit is taken. */
const PROFILES: ReadonlyArray<readonly [Readonly<Record<string, RegExp>>, ClientProfile]> = [
  [{ originator: /codex/i }, {
    usage: "last",
    noRetryCode: "invalid_prompt",
    cannotApprove: true,
    readsSummaries: true,
    isCompaction: (headers) =>
      asObject(parseJson(headers["x-codex-turn-metadata"] ?? "{}")).request_kind === "compaction",
  }],
  // The Agents SDK throws on every turn after a failed item of this type.
  [{ "user-agent": /^Agents\/JavaScript/ }, {
    ...STANDARD,
    neverFailed: ["code_interpreter_call"],
    needsSearchFirst: true,
    approvesOnlyNamed: true,
  }],
  // Kilo Code is a fork of opencode.
  [{ "user-agent": /^(opencode|Kilo-Code)\// }, {
    ...STANDARD,
    usage: "last",
    readsSummaries: true,
    cannotApprove: true,
    isSideTask: ({ instructions, input }) =>
      (instructions ?? firstText(asObjects(input)[0]?.content)).startsWith(
        "You are a title generator",
      ),
  }],
  [{ "user-agent": /\bai-sdk[/-]/ }, { ...STANDARD, readsSummaries: true }],
  // @effect/ai-openai gives no name, but Effect's HTTP client sends both kinds of trace header.
  [{
    "user-agent": /^($|node$|undici$|Bun\/|Deno\/|Mozilla\/)/,
    accept: /^application\/json$/,
    b3: /./,
    traceparent: /./,
  }, {
    ...STANDARD,
    readsSummaries: true,
    errorsAsOutput: true,
    incompleteReasons: ["max_output_tokens", "content_filter"],
  }],
];

export const clientProfileOf = (headers: HeaderMap): ClientProfile =>
  PROFILES.find(([patterns]) =>
    Object.entries(patterns).every(([name, pattern]) => pattern.test(headers[name] ?? ""))
  )?.[1] ?? STANDARD;
