// An application's policy on tool calls: what it is told of a call, and what it may answer.
import type { Effect } from "effect";
import type { JsonObject } from "../json.ts";

/**
 * Decides whether a call may run. It is asked about the calls to MCP tools, to your own tools and to
 * built-in tools that an MCP server serves, and about each resource that `read_resource` is to open.
 * If it fails, dies or times out, the call does not run.
 *
 * @example
 * ```ts
 * const askBeforeChanges: BeforeCall = ({ tool }) =>
 *   Effect.succeed(tool.readOnly ? CallDecision.run : CallDecision.ask);
 * const GatewayLive = Gateway.layer({}, { beforeCall: askBeforeChanges });
 * ```
 */
export type BeforeCall<Needs = never> = (
  call: ProposedCall,
) => Effect.Effect<CallDecision, unknown, Needs>;

/**
 * A call that the model has made, and that has not run.
 *
 * @example
 * ```ts
 * const describe = ({ tenant, tool }: ProposedCall) => `${tenant} calls ${tool.name}`;
 * ```
 */
export interface ProposedCall {
  readonly tenant: string;
  readonly responseId: string;
  readonly tool: {
    /**
     * Who has provided the tool: your `tools`, a server in `mcpServers`, or a server that the
     * request gave by its URL. The client controls all that is said here of the last kind.
     */
    readonly source: "app" | "config" | "request";
    /** For a configured server this is its key in `mcpServers`, whatever the request calls it. */
    readonly label: string;
    readonly name: string;
    readonly description: string;
    /** Whether the tool says that it changes nothing. */
    readonly readOnly: boolean;
    /** The address of a server that the request gave. */
    readonly url?: string;
    /** The built-in tool that this call stands for, such as `"web_search"`. */
    readonly builtin?: string;
    /** Set if the call is to Sluice's `read_resource`: the URI that it is to read on this server. */
    readonly resource?: string;
  };
  /** The arguments that the tool is to be sent, after any repair. No schema has checked them. */
  readonly arguments: JsonObject;
  /** Whether the client has approved this call. */
  readonly approved: boolean;
}

/**
 * What `beforeCall` answers.
 *
 * @example
 * ```ts
 * const decide = (sum: number): CallDecision =>
 *   sum > 1000 ? CallDecision.refuse("That is over the limit of 1,000.") : CallDecision.run;
 * ```
 */
export type CallDecision =
  | { readonly _tag: "Run" }
  | { readonly _tag: "Ask" }
  | { readonly _tag: "Refuse"; readonly reason: string };

export const CallDecision: {
  /** The call runs, once it has any approval that the config, the tool or the request demands. */
  readonly run: CallDecision;
  /** The call runs only if the client approves it. */
  readonly ask: CallDecision;
  /** The call does not run. The model and the client read the reason. */
  readonly refuse: (reason: string) => CallDecision;
} = {
  run: { _tag: "Run" },
  ask: { _tag: "Ask" },
  refuse: (reason) => ({ _tag: "Refuse", reason }),
};
