import { Record, type Redacted } from "effect";
import type { FileLimits, RequestImageLimits } from "../media/media.ts";
import { chat } from "./chat/mod.ts";
import { responses } from "./responses/mod.ts";

/** The protocols that an upstream can speak, by the name that its `api` key gives. */
export const PROTOCOLS = { chat, responses } as const;

export type Api = keyof typeof PROTOCOLS;

export const APIS: ReadonlyArray<Api> = Record.keys(PROTOCOLS);

/**
 * The upstream that serves a requested model, and what it can take.
 *
 * @example
 * ```ts
 * const nameOf = (route: ModelRoute) => `${route.upstream}/${route.model}`;
 * ```
 */
export interface Route {
  /** The upstream's name in the configuration. */
  readonly upstream: string;
  readonly api: Api;
  /** The server's own name for the model. */
  readonly model: string;
  /** As configured or published at routing. `Upstream.gauge` adds what has been learnt. */
  readonly contextWindow?: number;
  readonly images: RequestImageLimits;
  /** Set if the server takes files itself. Any other is sent their text. */
  readonly files?: FileLimits;
  /** With `false`, the model's output is passed on as it came. */
  readonly repair?: boolean;
  /** Whether the chat template opens the reasoning tag, so that the model only closes it. */
  readonly startsInReasoning?: boolean;
  /** Whether the model can call tools while its answer is held to a format. */
  readonly formatWithTools?: boolean;
  /** To keep out of the errors that its stream holds. */
  readonly secrets: Redacted.Redacted<ReadonlyArray<string>>;
  /** @internal Where calls go, in order, when this upstream does not answer. It is never empty. */
  readonly fallbacks?: ReadonlyArray<{ readonly upstream: string; readonly model: string }>;
  /** @internal Set on the route to a fallback: the model that a response then names. */
  readonly standIn?: string;
}
