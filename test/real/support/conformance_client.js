// The client that the MCP conformance suite runs: the built gateway, with the suite's server in its
// config and a scripted model that calls the server's tools.
import { Effect } from "effect";
import { Gateway } from "../../../dist/mod.js";
import { ScriptedUpstream } from "../../../dist/testing/mod.js";

const url = process.argv.at(-1);
const { toolCalls } = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");

const SAMPLES = { string: "text", number: 2, integer: 2, boolean: true };

const sampleCall = ({ function: { name, parameters: { properties = {}, required = [] } } }) => ({
  name,
  arguments: Object.fromEntries(required.map((key) => [key, SAMPLES[properties[key].type] ?? "x"])),
});

/** Makes the calls that the scenario dictates, or else calls each of the server's tools once. */
function model({ tools = [] }, round) {
  const calls = toolCalls?.map((call) => ({ ...call, name: `s__${call.name}` })) ??
    tools.filter((tool) => tool.function.name.startsWith("s__")).map(sampleCall);
  return round === 0 && calls.length > 0 ? { calls } : { text: "Done." };
}

const gateway = Gateway.layer({ mcpServers: { s: { url, attach: true } } }, {
  services: ScriptedUpstream.layer(model),
});
const { output } = await Effect.runPromise(
  Effect.provide(Gateway.create({ model: "scripted", input: "Use the tools." }), gateway),
);
console.log(JSON.stringify(output));
