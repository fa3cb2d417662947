// Tools written in Effect and a policy on their calls, with a scripted model in place of a real one.
//   npx tsx examples/tools.ts
import assert from "node:assert";
import { Context, Data, Effect, Layer, Schema, Stream } from "effect";
import { type BeforeCall, CallDecision, Gateway, type ResponseRequest, Tool } from "sluice-gateway";
import { checkStream, ScriptedUpstream } from "sluice-gateway/testing";

class Stock extends Context.Tag("Stock")<Stock, Map<string, number>>() {}

class OutOfStock extends Data.TaggedError("OutOfStock")<{ readonly left: number }> {}

const Order = Schema.Struct({ item: Schema.String, count: Schema.Int.pipe(Schema.positive()) });

const order = Tool.make({
  label: "shop",
  name: "order",
  description: "Orders an item from the shop.",
  parameters: Order,
  handler: Effect.fn(function* ({ item, count }, { tenant }) {
    const stock = yield* Stock;
    const left = stock.get(item) ?? 0;
    if (left < count) return yield* new OutOfStock({ left });
    stock.set(item, left - count);
    return { item, count, customer: tenant };
  }),
});

const limitOrders: BeforeCall = Effect.fn(function* ({ tool, arguments: args }) {
  if (tool.source !== "app" || tool.name !== order.name) return CallDecision.run;
  const { count } = yield* Schema.decodeUnknown(Order)(args);
  if (count > 100) return CallDecision.refuse("Nobody may order more than 100.");
  return count > 10 ? CallDecision.ask : CallDecision.run;
});

const ordering = (item: string, count: number) => ({
  calls: [{ name: "shop__order", arguments: { item, count } }],
});

const GatewayTest = Gateway.layer({}, {
  tools: [order],
  beforeCall: limitOrders,
  services: ScriptedUpstream.layer([
    ordering("tent", 1),
    ordering("rope", 500),
    ordering("rope", 20),
    { text: "There are no tents, but 20 ropes are on their way." },
  ]),
}).pipe(Layer.provideMerge(Layer.sync(Stock, () => new Map([["rope", 50]]))));

/** Sends a request as the tenant "ann", and prints what became of each call. */
const send = Effect.fn(function* (request: ResponseRequest) {
  const events = yield* Stream.runCollect(Gateway.stream(request, { tenant: "ann" }));
  const response = checkStream(events);
  for (const item of response.output) {
    if (item.type === "mcp_approval_request") console.log(`${item.arguments} needs approval`);
    if (item.type === "mcp_call") console.log(`${item.arguments} ${item.status}`);
  }
  return response;
});

const test = Effect.gen(function* () {
  const stock = yield* Stock;
  const first = yield* send({ model: "any", input: "Order a tent and plenty of rope." });
  const asked = first.output.find((item) => item.type === "mcp_approval_request");
  assert(asked);
  assert.equal(stock.get("rope"), 50);

  yield* send({
    model: "any",
    previous_response_id: first.id,
    input: [{ type: "mcp_approval_response", approval_request_id: asked.id, approve: true }],
  });
  assert.equal(stock.get("rope"), 30);

  const prompt = JSON.stringify((yield* (yield* ScriptedUpstream).requests).at(-1));
  assert.match(prompt, /OutOfStock.*Nobody may order more than 100.*customer.*ann/);
});

await Effect.runPromise(Effect.provide(test, GatewayTest));
