import { HttpApp } from "@effect/platform";
import { type Layer, ManagedRuntime, Scope } from "effect";
import type { GatewayConfigInput } from "../domain/config/input.ts";
import type { Tool } from "../domain/tools/app/tool.ts";
import { Gateway, type GatewayOptions, type GatewayServices } from "../pipeline/gateway/mod.ts";
import type { PipelineServices } from "../pipeline/respond.ts";
import type { Config } from "../services/config.ts";
import { withLogLevel } from "../services/telemetry/logging.ts";
import { app } from "./router.ts";

/**
 * A gateway for a server that does not use Effect, as `toWebHandler` returns it.
 *
 * @example
 * ```ts
 * const { handler, dispose }: WebHandler = toWebHandler({ store: "sqlite:sluice.db" });
 * ```
 */
export interface WebHandler {
  /** Rejects with a `ConfigError` if the configuration is wrong. */
  readonly handler: (request: Request) => Promise<Response>;
  /** Fails the open responses, stops the MCP servers and removes the spool. */
  readonly dispose: () => Promise<void>;
}

/** The services that an application's code has without providing them. */
type Given = Config | PipelineServices | Scope.Scope;

/** Checked on `services`, since the compiler infers a Layer that is written in place last. */
type Providing<Needs> = [Needs] extends [never] ? unknown
  : { readonly services: Layer.Layer<Needs, unknown, Config> };

/**
 * Makes Sluice a function from `Request` to `Response`. It takes the arguments of `Gateway.layer`.
 *
 * @example
 * ```ts
 * const { handler } = toWebHandler({ upstreams: { local: { url: "http://127.0.0.1:8000/v1" } } });
 * const models = await handler(new Request("http://localhost/v1/models"));
 * ```
 */
export const toWebHandler = <
  Provided = never,
  E = never,
  Needs = Provided | Given,
  Tools extends Tool<unknown> = Tool<Needs>,
  PolicyNeeds = Needs,
>(
  config: GatewayConfigInput = {},
  options?:
    & GatewayOptions<Provided, E, Config, Needs, Tools, PolicyNeeds>
    & NoInfer<Providing<Exclude<Needs | Tool.Requirements<Tools> | PolicyNeeds, Given>>>,
): WebHandler => {
  // `Providing` has made sure that the Layer needs nothing.
  const layer = Gateway.layer(config, options) as Layer.Layer<GatewayServices, unknown>;
  const runtime = ManagedRuntime.make(layer);
  // The terminal belongs to the host program, so by default requests are not logged.
  const level = config.logLevel ?? "warn";
  let handle: Promise<(request: Request) => Promise<Response>> | undefined;
  return {
    handler: async (request) => {
      handle ??= runtime.runtime().then((built) =>
        HttpApp.toWebHandlerRuntime(built)(withLogLevel(level)(app))
      );
      const respond = await handle;
      request.signal.throwIfAborted();
      return cancelOnAbort(await respond(request), request);
    },
    dispose: () => runtime.dispose(),
  };
};

/** @effect/platform stops watching the signal once it has handed over a streamed body. */
const cancelOnAbort = (response: Response, request: Request): Response => {
  if (response.body === null) return response;
  const reader: ReadableStreamDefaultReader<Uint8Array> = response.body.getReader();
  // `pipeThrough` with the signal would wait for a read, which may never come.
  const cancel = () => reader.cancel().catch(() => undefined);
  request.signal.addEventListener("abort", () => void cancel(), { once: true });
  const body = new ReadableStream<Uint8Array>({
    async pull(controller) {
      const { value } = await reader.read();
      // This also keeps `request` alive. Once collected, its signal would never fire.
      request.signal.throwIfAborted();
      if (value === undefined) controller.close();
      else controller.enqueue(value);
    },
    cancel,
  });
  return new Response(body, response);
};
