// Three stages on their own: a model server's bytes go in, and sorted calls come out.
//   npx tsx examples/pipeline.ts
import { Console, Effect, Stream } from "effect";
import { Gateway } from "sluice-gateway";
import { intercept, parse, reorder } from "sluice-gateway/pipeline";
import { firstRound, ScriptedUpstream } from "sluice-gateway/testing";

// The call has no id and a control token in its name, and the read ends in the middle of it.
const bytes = Stream.encodeText(Stream.make(
  'data: {"choices":[{"delta":{"tool_calls":[{"function":{"name":"weather<|chan',
  'nel|>commentary","arguments":""}}]},"finish_reason":"tool_calls"}]}\n\n',
));

const program = Effect.gen(function* () {
  const round = yield* firstRound({
    model: "any",
    input: "Is it raining?",
    tools: [{ type: "function", name: "weather" }],
  });
  const events = bytes.pipe(parse(round), reorder, intercept(round));
  yield* Stream.runForEach(events, (event) => Console.log(JSON.stringify(event)));
});

const GatewayTest = Gateway.layer({}, { services: ScriptedUpstream.layer([]) });

await program.pipe(Effect.scoped, Effect.provide(GatewayTest), Effect.runPromise);
