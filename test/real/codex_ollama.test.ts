import { describe, expect, test } from "vitest";
import { callTo } from "../support/codex.ts";
import { startGateway } from "../support/gateway.ts";
import { APIS } from "../support/model.ts";
import { clientSnippet } from "../support/programs.ts";
import { codexAt } from "./support/codex.ts";
import { TEMPLATE, useOllama } from "./support/ollama.ts";

// Codex sends 40 KB, which would take this model minutes. Ollama reads all of it, but shows the
// model only the names of the tools and the start of the instructions.
const BRIEF = TEMPLATE.replace("json .Function", ".Function.Name").replace(
  "{{ .Content }}",
  '{{ if eq .Role "system" }}{{ printf "%.100s" .Content }}{{ else }}{{ .Content }}{{ end }}',
);

const ollama = useOllama({ contextLength: 32_768, templates: { "local-model": BRIEF } });

describe.each(APIS)("Codex, set up as printed, over Ollama's %s protocol", (api) => {
  test.each([["local-model", false], ["gpt-5.5", true]])(
    "runs a command and answers as %s",
    async (name, asksForEffort) => {
      const command = callTo("exec_command", { cmd: "echo sum=$((6 * 7))" });
      const { url, prompts, calls } = await ollama.proxy([command]);
      const aliases = { "gpt-5.5": "local-model" };
      const gateway = await startGateway({ upstreams: { ollama: { url, api, aliases } } });
      const [settings, provider] = clientSnippet("Codex", gateway).split("\n\n");
      const asPrinted = (config) =>
        `${settings}\n${config.replace(/^model(_provider)? = .*\n/gm, "")}\n${provider}`;
      const shown = await codexAt(gateway, name, asPrinted).exec("Do the sum.");

      expect(calls[0].answer.includes("does not support thinking")).toBe(asksForEffort);
      expect(shown.at(-1)).toMatchObject({ type: "agent_message", text: expect.any(String) });
      expect(prompts).toHaveLength(2);
      expect(prompts[1]).toContain("\nexec_command\n");
      expect(prompts[1]).toMatch(/Do the sum\.[^]*<tool_call>[^]*<\|im_start\|>tool\n[^]*sum=42/);
    },
  );
});
