// A program that composes all seven stages itself, and reads what they pass on.
import assert from "node:assert";
import { Effect, Layer, Stream } from "effect";
import { Gateway, Store } from "sluice-gateway";
import {
  budget,
  compact,
  type CompactedEvent,
  emit,
  execute,
  intercept,
  type Job,
  type LoopEvent,
  parse,
  reorder,
  type Round,
} from "sluice-gateway/pipeline";
import { checkStream, firstRound, memoryMcpLayer, ScriptedUpstream } from "sluice-gateway/testing";

const answer = (delta: object, finish_reason: string) =>
  Stream.encodeText(
    Stream.make(`data: ${JSON.stringify({ choices: [{ delta, finish_reason }] })}\n\n`),
  );

const run = (round: Round, bytes: Stream.Stream<Uint8Array>) =>
  bytes.pipe(
    parse(round),
    reorder,
    intercept(round),
    execute(round),
    budget(round),
    compact(round),
    Stream.runCollect,
    Effect.map((events) => [...events]),
  );

const describe = (event: CompactedEvent): string => {
  switch (event._tag) {
    case "Delta":
      return `Delta(${event.channel})`;
    case "Settled":
      return `Settled(${event.tool.server?.binding.label ?? ""} ${event.tool.name})`;
    case "Next":
      return `Next(${event.state.roundsDone} ${event.state.toolCalls})`;
    case "Finish":
      return `Finish(${event.outcome._tag})`;
    default:
      return event._tag;
  }
};

const program = Effect.gen(function* () {
  const round = yield* firstRound({
    model: "any",
    input: "Do you have rope?",
    tools: [{ type: "mcp", server_label: "shop", require_approval: "never" }],
  });
  const job: Job = round.job;
  const { id, createdAt, request, tenant, route, stored, scope, halt } = job;
  assert.ok(createdAt > 0 && stored && halt.error === undefined && typeof scope === "object");
  assert.deepStrictEqual([request.model, route.api, tenant], ["any", "chat", "default"]);
  console.log(round.tools.offered.map(({ definition }) => definition.name).join(" "));

  const call = { index: 0, id: "call_1", function: { name: "shop__stock", arguments: "{}" } };
  const first = yield* run(round, answer({ tool_calls: [call] }, "tool_calls"));
  const last = first.at(-1);
  assert.ok(last?._tag === "Next");
  const second = yield* run({ ...round, state: last.state }, answer({ content: "Yes." }, "stop"));
  console.log([...first, ...second].map(describe).join(" "));

  const events = Stream.fromIterable<LoopEvent>([...first, ...second]);
  const response = checkStream(yield* Stream.runCollect(events.pipe(emit(job))));
  const kept = yield* (yield* Store).forTenant(tenant).responses.get(id);
  assert.deepStrictEqual(kept?.response, response);
  console.log(response.output.map((item) => item.type).join(" "));
});

const GatewayTest = Gateway.layer({}, {
  services: Layer.merge(
    ScriptedUpstream.layer([]),
    memoryMcpLayer({ shop: { stock: { run: () => Effect.succeed("3 in stock") } } }),
  ),
});

await program.pipe(Effect.scoped, Effect.provide(GatewayTest), Effect.runPromise);
