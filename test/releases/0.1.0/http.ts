// Sluice's routes among an application's own, and then as a plain function of `Request`.
//   npx tsx examples/http.ts http://127.0.0.1:8000/v1 MODEL
import { createServer } from "node:http";
import { HttpRouter, HttpServer, HttpServerResponse } from "@effect/platform";
import { NodeHttpServer, NodeRuntime } from "@effect/platform-node";
import { Layer } from "effect";
import { Gateway } from "sluice-gateway";
import { router, toWebHandler } from "sluice-gateway/http";

const [url = "http://127.0.0.1:8000/v1", model = "default"] = process.argv.slice(2);
const config = { upstreams: { local: { url } } };

const { handler, dispose } = toWebHandler(config);
const body = JSON.stringify({ model, input: "Say hello." });
const response = await handler(
  new Request("http://localhost/v1/responses", { method: "POST", body }),
);
console.log(await response.text());
await dispose();

router.pipe(
  HttpRouter.get("/hello", HttpServerResponse.text("This route is the application's own.")),
  HttpServer.serve(),
  HttpServer.withLogAddress,
  Layer.provide(NodeHttpServer.layer(createServer, { host: "127.0.0.1", port: 0 })),
  Layer.provide(Gateway.layer(config)),
  Layer.launch,
  NodeRuntime.runMain,
);
