import { Context, Effect, Layer, type Scope, type Stream } from "effect";
import type { ModelContext } from "../../domain/conversation/context.ts";
import type { ContextWindow, PromptSize } from "../../domain/conversation/tokens.ts";
import type { GatewayError, RequestError, UpstreamError } from "../../domain/errors.ts";
import type { Halt } from "../../domain/halt.ts";
import type { RequestImageLimits } from "../../domain/media/media.ts";
import type { ModelRequest, Route } from "../../domain/protocols/request.ts";
import type { Config } from "../config.ts";
import { makeUpstream } from "./client.ts";
import { httpTransport } from "./http_transport.ts";
import type { UpstreamHealth } from "./survey.ts";

/** A tenant's use of a model. What one tenant's prompts teach reaches no other. */
export interface ModelUse {
  readonly route: Route;
  readonly tenant: string;
}

export interface CallOptions {
  /** When it stops the response, the call and its body must fail with its error. */
  readonly halt: Halt;
  /** Whether to wait out a busy server. The client does that itself until a tool has run. */
  readonly patient: boolean;
  /** Fits the images again, for a server that turns out to take less than `Route` said. */
  readonly fitImages: (
    context: ModelContext,
    limits: RequestImageLimits,
  ) => Effect.Effect<ModelContext>;
}

export interface Model {
  readonly id: string;
  readonly object: "model";
  readonly created: number;
  readonly owned_by: string;
}

/** The model servers. */
export class Upstream extends Context.Tag("sluice/Upstream")<Upstream, {
  readonly route: (model: string) => Effect.Effect<Route, RequestError>;
  /** Succeeds, with the raw body, once the server accepts. Closing the scope aborts the call. */
  readonly call: (
    route: Route,
    request: ModelRequest,
    options: CallOptions,
  ) => Effect.Effect<Stream.Stream<Uint8Array, GatewayError>, GatewayError, Scope.Scope>;
  readonly gauge: (use: ModelUse) => Effect.Effect<ContextWindow>;
  /** The gauge's window without its guesses, which are good to cut to but not to tell a client. */
  readonly window: (use: ModelUse) => Effect.Effect<number | undefined>;
  /** Learns from the input tokens that the server reported for a prompt. */
  readonly measured: (
    use: ModelUse,
    prompt: PromptSize,
    inputTokens: number,
  ) => Effect.Effect<void>;
  /**
   * Learns from a `context_length_exceeded`. Under the gauge that it gives, the same prompt and
   * output do not fit. Retry with that one: `gauge` keeps only what holds for other requests too.
   */
  readonly overflowed: (
    use: ModelUse,
    prompt: PromptSize,
    outputLimit: number | undefined,
    error: UpstreamError,
  ) => Effect.Effect<ContextWindow>;
  readonly models: Effect.Effect<ReadonlyArray<Model>, GatewayError>;
  /** Asks each server how it is. */
  readonly survey: Effect.Effect<ReadonlyArray<UpstreamHealth>>;
}>() {
  /** The configured upstreams, over HTTP. */
  static readonly layer: Layer.Layer<Upstream, never, Config> = Layer.scoped(
    Upstream,
    Effect.flatMap(httpTransport, makeUpstream),
  );
}
