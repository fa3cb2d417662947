// Sluice's routes in an Effect 4 app. Sluice keeps its own Effect 3, so the two meet at `Request`
// and `Response`. Run it in an app that has effect 4, @effect/platform-node 4 and sluice-gateway:
//   npx tsx effect_4.ts http://127.0.0.1:8000/v1
import { createServer } from "node:http";
import { NodeHttpServer, NodeRuntime } from "@effect/platform-node";
import { Effect, Layer } from "effect";
import { HttpEffect, HttpRouter, HttpServerResponse } from "effect/http";
import { toWebHandler } from "sluice-gateway/http";

const [url = "http://127.0.0.1:8000/v1"] = process.argv.slice(2);

// When the app stops, so do the gateway's open responses and MCP servers.
const sluice = Effect.acquireRelease(
  Effect.sync(() => toWebHandler({ upstreams: { local: { url } } })),
  ({ dispose }) => Effect.promise(dispose),
);

const SluiceRoutes = HttpRouter.use(Effect.fn(function* (router) {
  const { handler } = yield* sluice;
  yield* router.add("*", "/v1/*", HttpEffect.fromWebHandler(handler));
}));

const OwnRoutes = HttpRouter.add(
  "GET",
  "/hello",
  HttpServerResponse.text("This route is the application's own."),
);

HttpRouter.serve(Layer.merge(SluiceRoutes, OwnRoutes)).pipe(
  Layer.provide(NodeHttpServer.layer(createServer, { host: "127.0.0.1", port: 0 })),
  Layer.launch,
  NodeRuntime.runMain,
);
