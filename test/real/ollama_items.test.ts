import { expect, test } from "vitest";
import { user } from "../support/codex.ts";
import { startGateway } from "../support/gateway.ts";
import { APIS } from "../support/model.ts";
import { useOllama } from "./support/ollama.ts";

const ollama = useOllama();

test.each(APIS)("Ollama's %s protocol shows the model items that it does not know", async (api) => {
  const { url, prompts } = await ollama.proxy([]);
  const gateway = await startGateway({ upstreams: { ollama: { url, api } } });
  const stdout = "harbour.txt";
  await gateway.create({
    model: "tiny",
    tools: [{ type: "shell" }, { type: "web_search" }],
    input: [
      user("Find the tides."),
      { type: "web_search_call", status: "completed", action: { type: "search", query: "neap" } },
      { type: "shell_call", call_id: "c", action: { commands: ["ls ports"] } },
      {
        type: "shell_call_output",
        call_id: "c",
        output: [{ stdout, outcome: { type: "timeout" } }],
      },
      { type: "function_call_output", output: "The build passed." },
      { type: "agent_message", author: "scout", content: [{ type: "input_text", text: "Ebb." }] },
    ],
  });
  expect(prompts.at(-1))
    .toMatch(/"name":"shell".*neap.*ls ports.*harbour\.txt.*timed out.*build passed.*scout.*Ebb/s);
  // It cannot search, and would show that tool without a name.
  expect(prompts.at(-1)).not.toContain('"name":""');
});
