import { Record, type Redacted } from "effect";
import type { RequestImageLimits } from "../media/media.ts";
import { chat } from "./chat/mod.ts";
import { responses } from "./responses/mod.ts";

/** The protocols that an upstream can speak, by the name that its `api` key gives. */
export const PROTOCOLS = { chat, responses } as const;

export type Api = keyof typeof PROTOCOLS;

export const APIS: ReadonlyArray<Api> = Record.keys(PROTOCOLS);

/** The upstream that serves a requested model, and what it can take. */
export interface Route {
  /** The upstream's name in the configuration. */
  readonly upstream: string;
  readonly api: Api;
  /** The server's own name for the model. */
  readonly model: string;
  /** As configured or published at routing. `Upstream.gauge` adds what has been learnt. */
  readonly contextWindow?: number;
  readonly images: RequestImageLimits;
  /** To keep out of the errors that its stream holds. */
  readonly secrets: Redacted.Redacted<ReadonlyArray<string>>;
}
