// A whole tool loop under test, with no socket, process or file.
//   npx tsx examples/testing.ts
import assert from "node:assert";
import { Effect, Layer, Stream } from "effect";
import { Gateway } from "sluice-gateway";
import {
  checkStream,
  memoryMcpLayer,
  memorySpoolLayer,
  ScriptedUpstream,
} from "sluice-gateway/testing";

const GatewayTest = Gateway.layer({}, {
  services: Layer.mergeAll(
    ScriptedUpstream.layer([
      { calls: [{ name: "shop__stock", arguments: { item: "rope" } }] },
      { text: "There are 3." },
    ]),
    memoryMcpLayer({ shop: { stock: { run: () => Effect.succeed("3 in stock") } } }),
    memorySpoolLayer(),
  ),
});

const test = Effect.gen(function* () {
  const events = yield* Stream.runCollect(Gateway.stream({
    model: "any",
    input: "Do you have rope?",
    tools: [{ type: "mcp", server_label: "shop", require_approval: "never" }],
  }));
  const response = checkStream(events);
  const requests = yield* (yield* ScriptedUpstream).requests;

  assert.match(JSON.stringify(requests[1]), /3 in stock/);
  console.log(response.output.map((item) => item.type).join(", "));
});

await Effect.runPromise(Effect.provide(test, GatewayTest));
