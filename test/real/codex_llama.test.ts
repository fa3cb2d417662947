import { expect, test } from "vitest";
import { APPLY_PATCH, CODEX, namespace, SEARCH, user } from "../support/codex.ts";
import { functionTool, startGateway } from "../support/gateway.ts";
import { APIS } from "../support/model.ts";
import { startLlama } from "./support/llama.ts";

test.each(APIS)("llama-server's %s protocol takes Codex's tools and its retry", async (api) => {
  const gateway = await startGateway({ upstreams: { llama: { url: await startLlama(), api } } });
  const city = { type: "object", properties: { city: { enum: ["Oslo"] } }, required: ["city"] };
  const said = (content) => ({ type: "message", id: "msg_1", role: "assistant", content });
  const request = {
    model: "tiny",
    seed: 1,
    tools: [APPLY_PATCH, SEARCH, namespace("sky", functionTool("weather", city))],
    input: [
      user("hi"),
      { type: "custom_tool_call", call_id: "c", name: "apply_patch", input: "a\nb" },
      { type: "custom_tool_call_output", call_id: "c", output: "Applied." },
      said("Looking."),
      said("Still on it."),
    ],
  };

  const free = await gateway.stream({ ...request, max_output_tokens: 16 }, CODEX);
  expect(free.response.error).toBeNull();
  expect(free.body).not.toContain("Still on it.");

  const tool_choice = { type: "function", name: "sky.weather" };
  const forced = await gateway.stream({ ...request, tool_choice, max_output_tokens: 1000 }, CODEX);
  expect(forced.response.output.find(({ type }) => type === "function_call"))
    .toMatchObject({ namespace: "sky", name: "weather", status: "completed" });
});
