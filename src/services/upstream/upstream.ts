import { Context, Effect, Layer, type Redacted, type Scope, type Stream } from "effect";
import type { Api, Context as ModelContext } from "../../domain/context.ts";
import type { GatewayError, RequestError } from "../../domain/errors.ts";
import type { RequestImageLimits } from "../../domain/media.ts";
import type { ModelRequest } from "../../domain/model_request.ts";
import type { Config } from "../config.ts";
import { makeUpstream } from "./client.ts";
import { httpTransport } from "./http_transport.ts";

/** The upstream that serves a requested model, and what it can take. */
export interface Route {
  /** The upstream's name in the configuration. */
  readonly upstream: string;
  readonly api: Api;
  /** The server's own name for the model. */
  readonly model: string;
  readonly contextWindow?: number;
  readonly images: RequestImageLimits;
  /** To keep out of the errors that its stream holds. */
  readonly secrets: Redacted.Redacted<ReadonlyArray<string>>;
}

export interface CallOptions {
  /** Fails when the response is stopped. The call and its body then fail with that error. */
  readonly halt: Effect.Effect<never, GatewayError>;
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
  readonly models: Effect.Effect<ReadonlyArray<Model>, GatewayError>;
}>() {
  /** The configured upstreams, over HTTP. */
  static readonly layer: Layer.Layer<Upstream, never, Config> = Layer.scoped(
    Upstream,
    Effect.flatMap(httpTransport, makeUpstream),
  );
}
