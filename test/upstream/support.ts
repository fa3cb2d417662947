import { Effect, Exit, Layer, Logger, Scope, TestClock, TestContext } from "effect";
import { onTestFinished } from "vitest";
import { Halt } from "../../src/domain/halt.ts";
import { readUpstreamError } from "../../src/domain/protocols/errors.ts";
import { Gateway, Upstream } from "../../src/mod.ts";
import { serveOnLoopback } from "../support/loopback.ts";

export const textOf = (estimate) => ({ estimate, text: estimate });

export const listing = (...data) => ({ "/v1/models": { data } });

export const OLLAMA = listing({ id: "m:latest", owned_by: "library" });

export const loadedInOllama = (context_length) => ({
  models: [{ name: "m:latest", model: "m:latest", context_length }],
});

/**
 * `upstreamAt` a server that answers each path of `pages` with its JSON, or by its function. A test
 * may change `pages` as it goes.
 */
export async function startUpstream(pages, { base = "/v1", ...config } = {}) {
  const asked = [];
  const { url } = await serveOnLoopback((request, response) => {
    asked.push(request.url);
    const page = pages[request.url];
    if (typeof page === "function") return page(response);
    response.writeHead(page ? 200 : 404).end(JSON.stringify(page));
  });
  return { asked, ...await upstreamAt(url + base, config) };
}

/** The real `Upstream` service, on a test clock. */
export async function upstreamAt(url, config = {}) {
  const logs = [];
  const logger = Logger.map(Logger.stringLogger, (line) => logs.push(line));
  const scope = Effect.runSync(Scope.make());
  onTestFinished(() => Effect.runPromise(Scope.close(scope, Exit.void)));
  const runtime = await Gateway.layer({ upstreams: { local: { url, ...config } } })
    .pipe(
      Layer.provideMerge(Logger.replace(Logger.defaultLogger, logger)),
      Layer.provideMerge(TestContext.TestContext),
      Layer.toRuntime,
      Scope.extend(scope),
      Effect.runPromise,
    );
  const run = (effect, options) => Effect.runPromise(Effect.provide(effect, runtime), options);
  const upstream = await run(Upstream);
  const routed = (act, model = "m") =>
    run(Effect.flatMap(upstream.route(model), (route) => act({ route, tenant: "ann" })));
  return {
    logs,
    route: (model = "m", options = {}) => run(upstream.route(model), options),
    gauge: (model) => routed(upstream.gauge, model),
    window: () => routed(upstream.window),
    measured: (prompt, tokens) => routed((use) => upstream.measured(use, prompt, tokens)),
    overflowed: (prompt, output, body) =>
      routed((use) => upstream.overflowed(use, prompt, output, readUpstreamError(body))),
    refusal: () =>
      routed(({ route }) =>
        Effect.flip(Effect.scoped(upstream.call(
          route,
          { request: { model: "m" }, context: [], functions: [], hostedTools: [] },
          { halt: new Halt() },
        )))
      ),
    pass: (span) => run(TestClock.adjust(span)),
  };
}
