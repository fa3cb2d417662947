// Every input item that the `openai` SDK or Codex declares, as their own types describe it. A client
// keeps an item in its history, so one that is refused would fail every later turn.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { user } from "../support/codex.ts";
import { startWithModel } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { APIS, refusal } from "../support/model.ts";
import { ROOT, scratchFolder } from "../support/process.ts";
import { installedFile } from "./support/installed.ts";
import { requireLoopbackOnly } from "./support/network.ts";
import { samplesOf } from "./support/type_samples.ts";

const VALUES = {
  call_id: "call_1",
  role: "user",
  execution: "client",
  effort: "low",
  name: "named",
  namespace: "grouped",
  arguments: '{"q":"<arguments>"}',
  tools: [{ type: "function", name: "loaded" }],
  image_url: `data:image/png;base64,${(await solid(8, 8).png().toBuffer()).toString("base64")}`,
};
const valueOf = (field) => VALUES[field];

const sdkItems = (sdk) => () =>
  samplesOf(
    join(ROOT, "node_modules", sdk, "resources/beta/responses/responses.d.ts"),
    "BetaResponseInputItem",
    valueOf,
  );

function codexItems() {
  requireLoopbackOnly();
  const [home, out] = [scratchFolder(), scratchFolder()];
  const args = ["app-server", "generate-ts", "--experimental", "--out", out];
  execFileSync(process.execPath, [installedFile("@openai/codex", "bin/codex.js"), ...args], {
    env: { HOME: home, CODEX_HOME: home },
    stdio: "ignore",
  });
  return samplesOf(join(out, "ResponseItem.ts"), "ResponseItem", valueOf);
}

/** The fields whose text the model must be shown, by the type of item. */
const SAYS = {
  message: ["content", "text", "refusal"],
  agent_message: ["author", "text"],
  function_call: ["arguments"],
  function_call_output: ["output", "text"],
  custom_tool_call: ["input"],
  custom_tool_call_output: ["output", "text"],
  shell_call: ["commands"],
  shell_call_output: ["stdout", "stderr"],
  local_shell_call: ["command", "working_directory"],
  local_shell_call_output: ["output"],
  apply_patch_call: ["path", "diff"],
  apply_patch_call_output: ["output"],
  computer_call: ["text"],
  program: ["code"],
  program_output: ["result"],
  multi_agent_call: ["arguments"],
  multi_agent_call_output: ["text"],
  clock_call_output: ["output"],
  current_time_reminder: ["current_time"],
  reasoning_deadline: ["deadline"],
  video_read_call: ["video_id"],
  video_read_call_output: ["output"],
  video_metadata_call: ["video_id"],
  video_metadata_call_output: ["output"],
  web_search_call: ["query"],
  file_search_call: ["queries", "text"],
  code_interpreter_call: ["code", "logs"],
  image_generation_call: ["revised_prompt"],
  mcp_call: ["arguments"],
  mcp_approval_request: ["arguments"],
};

/** Types that hold no words for the model, or whose reading other tests check. */
const SILENT = [
  ...["additional_tools", "mcp_list_tools", "tool_search_call", "tool_search_output"],
  ...["compaction", "compaction_trigger", "context_compaction", "configuration_update"],
  ...["reasoning", "mcp_approval_response", "clock_call", "computer_call_output", "other"],
];

/** All that Ollama 0.24 takes at /v1/responses. */
const PLAIN_TYPES = ["message", "function_call", "function_call_output", "reasoning"];

const strictModel = ({ input = [] }) => {
  const unknown = input.find(({ type }) => !PLAIN_TYPES.includes(type));
  return unknown ? refusal(400, `unknown input item type: "${unknown.type}"`) : { text: "Yes." };
};

/** A turn of a conversation, with the item in it and any call that it answers. */
function turnWith(item) {
  const answers = item.type?.endsWith("_output") && (item.call_id ?? item.id);
  const call = { type: "function_call", call_id: answers, name: "earlier", arguments: "{}" };
  return [user("Start."), ...answers ? [call] : [], item, { role: "assistant", content: "So." }];
}

describe.each([
  ["openai 6", sdkItems("openai")],
  ["openai 7", sdkItems("openai-7")],
  ["Codex", codexItems],
])("the items of %s", (_, declared) => {
  let items;

  test.each(APIS)(
    "reach a %s upstream, sent again or stored",
    { timeout: 120_000 },
    async (api) => {
      // A reference needs an item in the store, and is no type of its own.
      items ??= declared().filter(({ type, role }) => role || (type && type !== "item_reference"));
      expect(items.length).toBeGreaterThan(50);
      const { gateway, model } = await startWithModel(strictModel, { api });
      for (const item of items) {
        const [type, sent] = [item.type ?? "message", JSON.stringify(item)];
        expect([...Object.keys(SAYS), ...SILENT]).toContain(type);
        const input = [...turnWith(item), user("Go on.")];
        const before = model.requests.length;
        await gateway.create({ input, store: false });
        const { id } = await gateway.create({ input });
        await gateway.create({ previous_response_id: id });

        const prompts = model.requests.slice(before).map((body) => JSON.stringify(body));
        expect(prompts, sent).toHaveLength(3);
        const said = (SAYS[type] ?? []).map((field) => `<${field}>`).filter((t) =>
          sent.includes(t)
        );
        for (const prompt of prompts) for (const text of said) expect(prompt, sent).toContain(text);
      }
    },
  );
});
