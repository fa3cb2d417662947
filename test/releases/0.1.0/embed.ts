// Sluice inside an Effect program, with a stage of its own.
//   npx tsx examples/embed.ts http://127.0.0.1:8000/v1 MODEL "What is 2 + 40?"
import { Effect, Stream } from "effect";
import { type AfterExecute, Gateway } from "sluice-gateway";

const [url = "http://127.0.0.1:8000/v1", model = "default", input = "What is 2 + 40?"] = process
  .argv.slice(2);

const logResults: AfterExecute = (events) =>
  Stream.tap(
    events,
    (event) => event._tag === "Returned" ? Effect.log(`${event.tool.name} returned`) : Effect.void,
  );

const GatewayLive = Gateway.layer({
  upstreams: { local: { url } },
  mcpServers: {
    everything: {
      command: "npx",
      args: ["--no", "mcp-server-everything"],
      allowedTools: ["get-sum"],
      attach: true,
    },
  },
}, { afterExecute: logResults });

const program = Stream.runForEach(Gateway.stream({ model, input }), (event) =>
  Effect.sync(() => {
    if (event.type === "response.output_text.delta") process.stdout.write(event.delta);
    if (event.type === "error") console.error(event.message);
  }));

await Effect.runPromise(Effect.provide(program, GatewayLive));
