// A stage of one's own, which keeps e-mail addresses in tool results from the model and the client.
//   npx tsx examples/add_stage.ts
import { Effect, Layer, Stream } from "effect";
import { type AfterExecute, Gateway } from "sluice-gateway";
import { memoryMcpLayer, ScriptedUpstream } from "sluice-gateway/testing";

// Bounded, since a tool may return megabytes.
const ADDRESS = /[\w.+-]{1,64}@[\w.-]{1,255}/g;

const hideAddresses: AfterExecute = (events) =>
  Stream.map(events, (event) => {
    if (event._tag !== "Returned") return event;
    const blocks = event.result.blocks.map((block) =>
      block._tag === "Text" ? { ...block, text: block.text.replace(ADDRESS, "[hidden]") } : block
    );
    // `structured` would be shown if there were no text.
    return { ...event, result: { ...event.result, blocks, structured: undefined } };
  });

const GatewayTest = Gateway.layer({}, {
  afterExecute: hideAddresses,
  services: Layer.merge(
    ScriptedUpstream.layer([{ calls: [{ name: "crm__owner" }] }, { text: "Done." }]),
    memoryMcpLayer({ crm: { owner: { run: () => Effect.succeed("Ask ann@example.com") } } }),
  ),
});

const response = await Gateway.create({
  model: "any",
  input: "Who owns this account?",
  tools: [{ type: "mcp", server_label: "crm", require_approval: "never" }],
}).pipe(Effect.provide(GatewayTest), Effect.runPromise);

for (const item of response.output) if (item.type === "mcp_call") console.log(item.output);
