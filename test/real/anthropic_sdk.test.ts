// Anthropic's own SDK, in front of a scripted model.
import { join } from "node:path";
import Anthropic from "@anthropic-ai/sdk";
import { expect, test } from "vitest";
import { apiKeys, startWithModel } from "../support/gateway.ts";
import { calling, DONE, startMcp, startWithTools } from "../support/mcp.ts";
import {
  assistant,
  checkMessageStream,
  clientTool,
  messageEventsOf,
  resultsFor,
  user,
} from "../support/messages.ts";
import { chunk, raw, resultsIn } from "../support/model.ts";
import { launch, ROOT } from "../support/process.ts";
import { clientSnippet } from "../support/programs.ts";

const REQUEST = { model: "m", max_tokens: 1000, messages: [user("hi")] };

/** Checks each stream before the SDK reads it. */
async function checkedFetch(...args) {
  const http = await fetch(...args);
  if (http.headers.get("content-type").startsWith("text/event-stream")) {
    checkMessageStream(messageEventsOf(await http.clone().text()));
  }
  return http;
}

const sdkAt = ({ url }, apiKey = "none") =>
  new Anthropic({ baseURL: url, apiKey, authToken: null, fetch: checkedFetch });

test("create gives the text first, and an attached tool's result lasts", async () => {
  const script = [{ reasoning: "Hm.", ...calling("tide") }, { text: "At six." }, DONE];
  const { gateway, model } = await startWithTools(script, { tide: () => "Low at six." });
  const { messages } = sdkAt(gateway);
  const message = await messages.create(REQUEST);
  expect(message.content[0].text).toBe("At six.");
  expect(message._request_id).toMatch(/^req_/);
  await messages.create({
    ...REQUEST,
    messages: [user("hi"), assistant(message), user("Thanks.")],
  });
  expect(resultsIn(model.requests[2])).toEqual(["Low at six."]);
});

test("stream gathers thinking, text and a call, which go back to the model", async () => {
  const calls = [{ name: "read", arguments: { path: "a" } }];
  const usage = { input: 20, output: 9 };
  const { gateway, model } = await startWithModel([
    { reasoning: ["H", "m."], text: ["Look", "ing."], calls, usage },
    DONE,
  ]);
  const { messages } = sdkAt(gateway);
  const request = { ...REQUEST, thinking: { type: "adaptive" }, tools: [clientTool("read")] };
  const message = await messages.stream(request).finalMessage();
  expect(message).toMatchObject({
    content: [{ thinking: "Hm." }, { text: "Looking." }, { name: "read", input: { path: "a" } }],
    stop_reason: "tool_use",
    usage: { input_tokens: 20, output_tokens: 9 },
  });
  const next = { ...request, messages: [user("hi"), assistant(message), resultsFor(message)] };
  expect(await messages.stream(next).finalText()).toBe("Done.");
  expect(model.requests[1].messages.slice(1))
    .toMatchObject([{ reasoning_content: "Hm.", content: "Looking." }, { content: "ok" }]);
});

test("the MCP connector's calls are streamed, and go back to the model", async () => {
  const mcp = await startMcp({ tide: ({ day }) => `Low on ${day}.` });
  const { gateway, model } = await startWithModel([calling(["tide", { day: 1 }]), DONE, DONE], {
    allowNet: [mcp.host],
  });
  const { messages } = sdkAt(gateway).beta;
  const request = {
    ...REQUEST,
    betas: ["mcp-client-2025-11-20"],
    mcp_servers: [{ type: "url", name: "s", url: mcp.url }],
    tools: [{ type: "mcp_toolset", mcp_server_name: "s" }],
  };
  const message = await messages.stream(request).finalMessage();
  expect(message.content.slice(0, 2)).toMatchObject([
    { type: "mcp_tool_use", server_name: "s", input: { day: 1 } },
    { type: "mcp_tool_result", content: [{ text: "Low on 1." }] },
  ]);
  await messages.create({ ...request, messages: [user("hi"), assistant(message), user("So?")] });
  expect([resultsIn(model.requests[2]), mcp.calls.length]).toEqual([["Low on 1."], 1]);
});

test("it counts tokens, and pages through the models", async () => {
  const { gateway } = await startWithModel([], {
    models: [{ id: "m" }, { id: "org/b" }, { id: "c" }],
  });
  const { messages, models } = sdkAt(gateway);
  const { input_tokens } = await messages.countTokens({ model: "m", messages: [user("hi")] });
  expect(input_tokens).toBeGreaterThan(0);
  const ids = [];
  for await (const { id } of models.list({ limit: 2 })) ids.push(id);
  expect(ids).toEqual(["m", "org/b", "c"]);
  expect(await models.retrieve("org/b")).toMatchObject({ type: "model", id: "org/b" });
});

test("it throws its own errors", async () => {
  const { gateway } = await startWithModel(() => raw(chunk({ content: "So" })), { apiKeys });
  await expect(sdkAt(gateway, "wrong").messages.create(REQUEST))
    .rejects.toBeInstanceOf(Anthropic.AuthenticationError);
  const { messages } = sdkAt(gateway, apiKeys.ann);
  await expect(messages.create({ ...REQUEST, container: "c" }))
    .rejects.toBeInstanceOf(Anthropic.BadRequestError);
  await expect(messages.stream(REQUEST).finalMessage())
    .rejects.toMatchObject({ error: { error: { type: "api_error" } } });
});

test("the set-up in docs/clients.md runs", async () => {
  const mcp = await startMcp({ list: () => "notes.txt" });
  const { gateway, model } = await startWithModel(
    [{ calls: [{ name: "files__list" }] }, { text: "Some notes." }],
    { mcpServers: { files: { url: mcp.url } } },
  );
  const code = clientSnippet("The Anthropic SDK", gateway);
  const run = launch("env", ["-i", process.execPath, "--input-type=module", "-e", code], {
    cwd: join(ROOT, "test/real"),
  });
  expect(await run.exited, run.stderr).toBe(0);
  expect(run.stdout).toBe("Some notes.");
  expect(resultsIn(model.requests[1])).toEqual(["notes.txt"]);
});
