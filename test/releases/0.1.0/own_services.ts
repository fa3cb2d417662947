// A program with an `Upstream` and `McpClients` of its own, and a wrapper around `Store`.
import assert from "node:assert";
import { Effect, Layer, Redacted, Stream } from "effect";
import { Gateway, McpClients, McpError, RequestError, Store, Upstream } from "sluice-gateway";
import { checkStream } from "sluice-gateway/testing";

const seen: Array<string> = [];

const sse = (delta: object, finish_reason: string) => {
  const usage = { prompt_tokens: 20, completion_tokens: 5 };
  const chunk = JSON.stringify({ choices: [{ delta, finish_reason }], usage });
  return Stream.encodeText(Stream.make(`data: ${chunk}\n\ndata: [DONE]\n\n`));
};

/** A model that calls its first tool, and then repeats the result. */
const OwnUpstream = Layer.succeed(Upstream, {
  route: (model) =>
    model === "own"
      ? Effect.succeed({
        upstream: "in-process",
        api: "chat",
        model,
        contextWindow: 8192,
        images: { maxEdge: 1024, maxSize: 1e6, webp: false, maxCount: 4, maxTotalSize: 4e6 },
        secrets: Redacted.make([]),
      })
      : new RequestError({ code: "model_not_found", message: `There is no ${model}.` }),
  call: (route, request, { halt, patient, fitImages }) =>
    Effect.gen(function* () {
      const context = yield* fitImages(request.context, route.images);
      seen.push(`call ${request.request.model} patient=${String(patient)}`);
      const result = context.findLast((entry) => entry._tag === "Result");
      const content = result?.parts.map((part) => part._tag === "Text" ? part.text : "").join("");
      const call = { name: request.functions[0]?.name, arguments: '{"item":"rope"}' };
      const body = content === undefined
        ? sse({ tool_calls: [{ index: 0, id: "call_1", function: call }] }, "tool_calls")
        : sse({ content }, "stop");
      return Stream.interruptWhen(body, halt.await);
    }),
  gauge: ({ route }) => Effect.succeed({ window: route.contextWindow, scale: 1 }),
  window: ({ route }) => Effect.succeed(route.contextWindow),
  measured: ({ tenant }, prompt, inputTokens) =>
    Effect.sync(() => {
      assert.ok(prompt.estimate >= prompt.text);
      seen.push(`measured ${tenant} ${inputTokens}`);
    }),
  overflowed: (_use, { estimate }, outputLimit = 0, { overflow }) =>
    Effect.succeed({ window: overflow?.window ?? estimate + outputLimit - 1, scale: 1 }),
  models: Effect.succeed([{ id: "own", object: "model" as const, created: 0, owned_by: "me" }]),
  survey: Effect.succeed([{ name: "in-process", millis: 0, models: [{ id: "own" }] }]),
});

const OwnMcpClients = Layer.succeed(McpClients, {
  listTools: ({ label }) =>
    label === "shop"
      ? Effect.succeed([{
        name: "stock",
        description: "Counts an item.",
        inputSchema: { type: "object" },
        readOnly: true,
        idempotent: true,
      }])
      : new McpError({ reason: "Undelivered", message: "There is no such server." }),
  ping: () => Effect.void,
  callTool: ({ label, endpoint }, { tool, arguments: args, continues }) =>
    Effect.sync(() => {
      seen.push(`tool ${label} ${endpoint._tag} ${tool.name} continues=${String(continues)}`);
      return { blocks: [{ _tag: "Text", text: `3 of ${String(args.item)}` }] };
    }),
});

const AuditedStore = Layer.effect(
  Store,
  Effect.map(Store, (store) => ({
    sealKey: store.sealKey,
    ping: store.ping,
    forTenant: (tenant) => {
      const { responses, events, conversations, approvals, findItems, findMedia } = store
        .forTenant(tenant);
      return {
        responses: {
          ...responses,
          begin: (start) => {
            seen.push(`begin ${start.inherited.items.length} inherited, ${start.input.length} new`);
            return responses.begin(start);
          },
          finish: (end) => {
            const calls = end.output.flatMap(({ memo }) => memo?.exchanges ?? []);
            seen.push(`finish ${end.rounds.length} rounds, ${calls.length} calls`);
            return responses.finish(end);
          },
        },
        events,
        conversations,
        approvals,
        findItems,
        findMedia,
      };
    },
  })),
);

const GatewayLive = Gateway.layer({ mcpServers: { shop: { command: "unused", attach: true } } }, {
  services: Layer.mergeAll(OwnUpstream, OwnMcpClients, AuditedStore),
});

const program = Effect.gen(function* () {
  const caller = { tenant: "ann" };
  const first = checkStream(
    yield* Stream.runCollect(Gateway.stream({ model: "own", input: "Any rope?" }, caller)),
  );
  const second = yield* Gateway.create(
    { model: "own", input: "Say it again.", previous_response_id: first.id },
    caller,
  );
  const stored = yield* (yield* Store).forTenant("ann").responses.get(second.id);
  assert.deepStrictEqual(stored?.response, second);
  assert.match(JSON.stringify(second.output), /3 of rope/);

  const refusal = yield* Effect.flip(Gateway.create({ model: "other", input: "Hello" }));
  assert.ok(refusal instanceof RequestError);
  assert.ok((yield* (yield* Gateway).countTokens({ model: "own", input: "Hello" })) > 0);
  console.log(seen.join("\n"));
});

await Effect.runPromise(Effect.provide(program, GatewayLive));
