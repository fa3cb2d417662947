// Real clients with the gateway's tool search, in front of two of the MCP project's servers.
import { realpathSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createOpenAI as provider3 } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import * as agents from "@openai/agents";
import { createOpenAI as provider4 } from "ai-sdk-openai-4";
import * as ai6 from "ai";
import * as ai7 from "ai-7";
import OpenAI from "openai";
import { expect, test } from "vitest";
import { z } from "zod";
import { startWithModel, typesOf } from "../support/gateway.ts";
import { DONE } from "../support/mcp.ts";
import { assistant, resultsFor, user } from "../support/messages.ts";
import { resultsIn, toolNamesIn } from "../support/model.ts";
import { scratchFolder } from "../support/process.ts";
import { loadedIn, searching } from "../tool_search/support.ts";
import { claudeCodeAt } from "./support/claude_code.ts";
import { codexAt } from "./support/codex.ts";
import { referenceServer } from "./support/everything.ts";

agents.setTracingDisabled(true);

const callTo = (name, args = {}) => ({ calls: [{ name, arguments: args }] });
const READ = "files__read_text_file";
const NOTE = "The word is heron.";
const WELCOME = { text: "You are welcome." };

/**
 * The model searches for a tool of the filesystem server, reads a note with it, and then takes the
 * given turns. With a `contextWindow`, that server and another are attached.
 */
async function start(turns, contextWindow) {
  const folder = realpathSync(scratchFolder());
  const path = join(folder, "note.txt");
  writeFileSync(path, NOTE);
  const server = (name, argument) => ({
    command: process.execPath,
    args: [referenceServer(name), argument],
    attach: contextWindow !== undefined,
  });
  const script = [searching("read a text file"), callTo(READ, { path }), ...turns, DONE, WELCOME];
  return await startWithModel(script, {
    upstream: { contextWindow },
    mcpServers: {
      files: server("server-filesystem", folder),
      everything: server("server-everything", "stdio"),
    },
  });
}

/** Every prompt starts with the one before it, and the tools change only in these requests. */
function expectLoadsAt(positions, { requests }) {
  expect(toolNamesIn(requests[0])).toContain("search_tools");
  expect(toolNamesIn(requests[0]).filter((name) => name.startsWith("files__"))).toEqual([]);
  const changed = [];
  for (const [at, { messages, tools }] of requests.slice(0, -1).entries()) {
    const next = requests[at + 1];
    expect(JSON.stringify(next.messages.slice(0, messages.length))).toBe(JSON.stringify(messages));
    if (JSON.stringify(next.tools) !== JSON.stringify(tools)) changed.push(at + 1);
  }
  expect(changed).toEqual(positions);
  expect(loadedIn(requests.at(-1))).toContain(READ);
  expect(resultsIn(requests.at(-1))).toContain(NOTE);
}

const FORECAST = [searching("forecast"), callTo("forecast", { city: "Oslo" })];
const ABOUT = "Gives the forecast for a city.";
const CITY = z.object({ city: z.string() });
const forecast = ({ city }) => `Rain in ${city}.`;

function expectForecast(model) {
  expect(model.requests).toHaveLength(6);
  expectLoadsAt([1, 3], model);
  expect(resultsIn(model.requests[5]).at(-1)).toBe("Rain in Oslo.");
}

test.each([
  ["create", "bm25", (messages, body) => messages.create(body)],
  ["stream", "regex", (messages, body) => messages.stream(body).finalMessage()],
])("the Anthropic SDK's %s searches with %s", async (_, kind, ask) => {
  const { gateway, model } = await start(FORECAST);
  const { messages } =
    new Anthropic({ baseURL: gateway.url, apiKey: "none", authToken: null }).beta;
  const tools = [
    { type: `tool_search_tool_${kind}_20251119`, name: `tool_search_tool_${kind}` },
    {
      name: "forecast",
      description: ABOUT,
      input_schema: z.toJSONSchema(CITY),
      defer_loading: true,
    },
    { type: "mcp_toolset", mcp_server_name: "files", default_config: { defer_loading: true } },
  ];
  const history = [];
  const say = async (message) => {
    history.push(message);
    const answer = await ask(messages, { model: "m", max_tokens: 1000, tools, messages: history });
    history.push(assistant(answer));
    return answer;
  };

  const first = await say(user("Read the note."));
  const shown = first.content.filter(({ type }) => type !== "redacted_thinking");
  const search = ["server_tool_use", "tool_search_tool_result"];
  expect(typesOf(shown))
    .toEqual([...search, "mcp_tool_use", "mcp_tool_result", ...search, "tool_use"]);
  expect(shown[0].input).toEqual({ [kind === "bm25" ? "query" : "pattern"]: "read a text file" });
  expect(shown[1].content.tool_references)
    .toContainEqual({ type: "tool_reference", tool_name: "files_read_text_file" });
  await say(resultsFor(first, forecast(shown.at(-1).input)));
  expect((await say(user("Thanks."))).content[0].text).toBe(WELCOME.text);
  expectForecast(model);
});

test("Claude Code's ToolSearch works beside the search of an attached server", async () => {
  const { gateway, model } = await start(
    [callTo("ToolSearch", { query: "select:WebSearch" })],
    // Claude Code's prompt and the servers' instructions leave less than one call's room in 16,000.
    18_000,
  );
  const claude = await claudeCodeAt(gateway);
  expect(await claude.run("Read the note.")).toMatchObject({ is_error: false, result: "Done." });
  expect(await claude.run("Thanks.", "--continue")).toMatchObject({ result: WELCOME.text });
  expect(claude.exchanges.map(({ body, status }) => [body.stream, status]))
    .toEqual(Array(3).fill([true, 200]));
  expect(model.requests.map((body) => toolNamesIn(body).includes("WebSearch")))
    .toEqual([false, false, false, true, true]);
  expectLoadsAt([1, 3], model);
}, 60_000);

test.each([
  ["local-model", [], [1]],
  ["gpt-5.5", [callTo("tool_search", { query: "repeat" })], [1, 3]],
])("Codex with %s keeps the tools that it has found", async (name, ownSearch, loads) => {
  const repeat = callTo("mcp__own__repeat", { text: "ab", times: 3 });
  const { gateway, model } = await start([...ownSearch, repeat], 16_000);
  const codex = codexAt(gateway, name);
  expect((await codex.exec("Read the note.")).at(-1).text).toBe("Done.");
  expect((await codex.exec("resume", "--last", "Thanks.")).at(-1).text).toBe(WELCOME.text);
  expect(resultsIn(model.requests.at(-1)).at(-1)).toContain("ababab");
  expectLoadsAt(loads, model);
}, 60_000);

test.each([
  [6, true, ai6, provider3],
  [6, false, ai6, provider3],
  [7, true, ai7, provider4],
  [7, false, ai7, provider4],
])("AI SDK %i uses the hosted search, store %s", async (_, store, ai, createOpenAI) => {
  const { gateway, model } = await start(FORECAST, 8192);
  const openai = createOpenAI({ baseURL: `${gateway.url}/v1`, apiKey: "none" });
  const settings = {
    model: openai("m"),
    providerOptions: { openai: { store } },
    stopWhen: ai.stepCountIs(3),
    tools: {
      toolSearch: openai.tools.toolSearch(),
      forecast: ai.tool({
        description: ABOUT,
        inputSchema: CITY,
        execute: forecast,
        providerOptions: { openai: { deferLoading: true } },
      }),
    },
  };
  const messages = [user("Read the note.")];
  const first = ai.streamText({ ...settings, messages });
  expect(await first.text).toBe("Done.");
  const searches = (await first.steps)[0].toolResults.filter(({ toolName }) =>
    toolName === "toolSearch"
  );
  expect(searches.map(({ output }) => output.tools[0].name)).toEqual(["mcp_files", "forecast"]);
  // Version 6 has the messages of all steps in its response.
  messages.push(
    ...await first.responseMessages ?? (await first.response).messages,
    user("Thanks."),
  );
  expect((await ai.generateText({ ...settings, messages })).text).toBe(WELCOME.text);
  expectForecast(model);
});

const agentAt = (gateway, store) =>
  new agents.Agent({
    name: "a",
    model: new agents.OpenAIResponsesModel(
      new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: "none" }),
      "m",
    ),
    modelSettings: { store },
    tools: [
      agents.toolSearchTool(),
      agents.hostedMcpTool({ serverLabel: "files", deferLoading: true, requireApproval: "never" }),
      agents.tool({
        name: "forecast",
        description: ABOUT,
        parameters: CITY,
        execute: forecast,
        deferLoading: true,
      }),
    ],
  });

test.each([true, false])("the Agents SDK uses the hosted search, store %s", async (store) => {
  const { gateway, model } = await start(FORECAST);
  const agent = agentAt(gateway, store);
  const first = await agents.run(agent, "Read the note.", { stream: true });
  await first.completed;
  expect(first.finalOutput).toBe("Done.");
  expect(typesOf(first.newItems).filter((type) => type === "tool_search_output_item")).toHaveLength(
    2,
  );
  const second = await (store
    ? agents.run(agent, "Thanks.", { previousResponseId: first.lastResponseId })
    : agents.run(agent, [...first.history, user("Thanks.")]));
  expect(second.finalOutput).toBe(WELCOME.text);
  expectForecast(model);
});

test.each([true, false])("the Agents SDK takes a call with no search, store %s", async (store) => {
  const direct = [callTo("files__list_allowed_directories"), FORECAST[1]];
  const { gateway, model } = await start(direct);
  const agent = agentAt(gateway, store);
  const first = await agents.run(agent, "Read the note.");
  expect(first.finalOutput).toBe("Done.");
  await (store
    ? agents.run(agent, "Thanks.", { previousResponseId: first.lastResponseId })
    : agents.run(agent, [...first.history, user("Thanks.")]));
  expect(resultsIn(model.requests[5]).slice(1))
    .toEqual([NOTE, expect.stringContaining("Allowed"), "Rain in Oslo."]);
  expectLoadsAt([1, 3, 4], model);
});
