// Real clients of the Chat Completions API.
import { join } from "node:path";
import { createOpenAI } from "@ai-sdk/openai";
import { ChatOpenAI } from "@langchain/openai";
import { stepCountIs, streamText, tool } from "ai";
import OpenAI from "openai";
import OpenAI7 from "openai-7";
import { zodResponseFormat } from "openai/helpers/zod";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { chatOf, chatTool, checkChatStream, user } from "../support/chat.ts";
import { startGateway } from "../support/gateway.ts";
import { calling, DONE, startMcp, startWithTools } from "../support/mcp.ts";
import { APIS, chunk, raw, resultsIn, toolNamesIn } from "../support/model.ts";
import { launch, ROOT } from "../support/process.ts";
import { clientSnippet, outputOf, snippetIn } from "../support/programs.ts";
import { startLlama } from "./support/llama.ts";
import { requireLoopbackOnly } from "./support/network.ts";
import { opencodeAt, TITLED } from "./support/opencode.ts";

const TIDE = { tide: () => "Low at noon." };
const LOOKING = { reasoning: "Hmm.", text: "I will look.", ...calling("tide") };
const TWO_TURNS = [LOOKING, { reasoning: "So.", text: "At noon." }, DONE];

/** The same, but the model also calls the client's function `clock`. */
const WITH_CLOCK = TWO_TURNS.toSpliced(1, 0, {
  calls: [{ name: "clock", arguments: '{"city": "Cork"}' }],
});
const CLOCK = z.object({ city: z.string() });

/** Each prompt must begin with the whole of the one before it. */
function expectGrowingPrompts({ requests }, results) {
  const prompts = requests.map(({ messages }) => messages);
  prompts.slice(1).forEach((prompt, at) =>
    expect(prompt.slice(0, prompts[at].length)).toEqual(prompts[at])
  );
  expect(resultsIn(requests.at(-1))).toEqual(results);
}

/** A `fetch` that checks each stream before the client reads it. */
async function checking(...args) {
  const http = await fetch(...args);
  const isStream = http.headers.get("content-type").includes("event-stream");
  if (isStream) checkChatStream(await http.clone().text());
  return http;
}

const optionsFor = ({ url }) => ({ baseURL: `${url}/v1`, apiKey: "none", fetch: checking });

function runProgram(code) {
  requireLoopbackOnly();
  const args = ["-i", process.execPath, "--input-type=module", "-e", code];
  return outputOf(launch("env", args, { cwd: join(ROOT, "test/real") }));
}

test.each([
  ["The openai SDK", {}],
  ["The openai SDK", { openai: "openai-7" }],
  ["LangChain", {}],
  ["The AI SDK", {}],
  ["The AI SDK", { ai: "ai-7", "@ai-sdk/openai": "ai-sdk-openai-4" }],
])("the set-up printed for %s keeps a result for the next turn, with %j", async (name, newer) => {
  const { gateway, model } = await startWithTools(TWO_TURNS, TIDE);
  const code = clientSnippet(`${name} with Chat Completions`, gateway)
    .replace(/from "(.+)"/g, (_, name) => `from "${newer[name] ?? name}"`);
  expect(await runProgram(code)).toBe("I will look.\n\nAt noon.\nDone.\n");
  expectGrowingPrompts(model, ["Low at noon."]);
});

test("the program on the Chat Completions page runs", async () => {
  const { gateway } = await startWithTools([calling("tide"), DONE], TIDE);
  expect(await runProgram(snippetIn("docs/chat-completions.md", "js", gateway))).toBe("Done.\n");
});

describe.each([["6", OpenAI], ["7", OpenAI7]])("openai %s", (_, Client) => {
  test.each([false, true])("runTools, with stream: %s", async (stream) => {
    const { gateway, model } = await startWithTools(WITH_CLOCK, TIDE);
    const { completions } = new Client(optionsFor(gateway)).chat;
    const clock = {
      ...chatTool("clock").function,
      parse: JSON.parse,
      function: ({ city }) => city,
    };
    const request = { model: "m", stream, tools: [{ type: "function", function: clock }] };
    const first = completions.runTools({ ...request, messages: [user("When?")] });
    expect(await first.finalContent()).toBe("At noon.");
    await completions.runTools({ ...request, messages: [...first.messages, user("So?")] }).done();
    expectGrowingPrompts(model, ["Low at noon.", "Cork"]);
  });

  test("parse and stream give the parsed answer, and no words from before a call", async () => {
    const answers = [{ text: '{"city":"Cork"}' }, { text: ['{"city":', '"Oslo"}'] }];
    const { gateway, model } = await startWithTools([LOOKING, ...answers], TIDE);
    const { completions } = new Client(optionsFor(gateway)).chat;
    const messages = [user("Where?")];
    const request = { model: "m", messages, response_format: zodResponseFormat(CLOCK, "place") };
    const [{ message }] = (await completions.parse(request)).choices;
    messages.push(message, user("Where else?"));
    const streamed = await completions.stream(request).finalMessage();
    expect([message.parsed, streamed.parsed]).toEqual([{ city: "Cork" }, { city: "Oslo" }]);
    expectGrowingPrompts(model, ["Low at noon."]);
  });
});

const langChainAt = (gateway) =>
  new ChatOpenAI({ model: "m", apiKey: "none", configuration: optionsFor(gateway), maxRetries: 0 });

async function streamWithLangChain(gateway, prompt) {
  let text = "";
  for await (const piece of await langChainAt(gateway).stream(prompt)) text += piece.text;
  return text;
}

test.each([false, true])("LangChain calls its own tool, with stream: %s", async (stream) => {
  const { gateway, model } = await startWithTools(WITH_CLOCK, TIDE);
  const chat = langChainAt(gateway).bindTools([chatTool("clock")]);
  const messages = [];
  const ask = async (next) => {
    messages.push(next);
    let answer = stream ? undefined : await chat.invoke(messages);
    for await (const piece of stream ? await chat.stream(messages) : []) {
      answer = answer?.concat(piece) ?? piece;
    }
    messages.push(answer);
    return answer;
  };
  const { tool_calls: [{ id, args }] } = await ask(user("When?"));
  expect((await ask({ role: "tool", tool_call_id: id, content: args.city })).text).toBe("At noon.");
  await ask(user("So?"));
  expectGrowingPrompts(model, ["Low at noon.", "Cork"]);
});

test("the AI SDK calls its own tool", async () => {
  const { gateway, model } = await startWithTools(WITH_CLOCK, TIDE);
  const request = {
    model: createOpenAI(optionsFor(gateway)).chat("m"),
    tools: { clock: tool({ inputSchema: CLOCK, execute: ({ city }) => city }) },
    stopWhen: stepCountIs(3),
  };
  const first = streamText({ ...request, prompt: "When?" });
  expect(await first.text).toBe("At noon.");
  const messages = [user("When?"), ...(await first.response).messages, user("So?")];
  expect(await streamText({ ...request, messages }).text).toBe("Done.");
  expectGrowingPrompts(model, ["Low at noon.", "Cork"]);
});

test("LangChain and the AI SDK report a stream that fails", async () => {
  const broken = raw(chunk({ content: "At" }), { error: { message: "Out of memory." } });
  const { gateway } = await startWithTools(() => broken, TIDE);
  await expect(streamWithLangChain(gateway, "When?")).rejects.toThrow(/Out of memory/);
  const errors = [];
  const model = createOpenAI(optionsFor(gateway)).chat("m");
  await streamText({ model, prompt: "When?", onError: ({ error }) => errors.push(error) })
    .consumeStream();
  expect(errors).toMatchObject([{ message: expect.stringMatching(/Out of memory/) }]);
});

test("a slow tool's keepalives disturb no client", async () => {
  const tide = () => new Promise((resolve) => setTimeout(resolve, 16_000, "Low at noon."));
  const script = (body) => resultsIn(body).length > 0 ? DONE : calling("tide");
  const { gateway } = await startWithTools(script, { tide }, { server: { parallel: true } });
  const [{ chunks }, ...texts] = await Promise.all([
    chatOf(gateway).stream(),
    streamWithLangChain(gateway, "One?"),
    streamText({ model: createOpenAI(optionsFor(gateway)).chat("m"), prompt: "Two?" }).text,
    new OpenAI7(optionsFor(gateway)).chat.completions
      .stream({ model: "m", messages: [user("Three?")] }).finalContent(),
  ]);
  expect(chunks[1].choices).toEqual([{ index: 0, delta: {}, logprobs: null, finish_reason: null }]);
  expect(texts).toEqual(["Done.", "Done.", "Done."]);
}, 60_000);

test(
  "opencode's compatible provider runs its own tool, and keeps an attached one's result",
  async () => {
    const read = { calls: [{ name: "read", arguments: '{"filePath": "port.txt"}' }] };
    const { gateway, model } = await startWithTools(TWO_TURNS.toSpliced(1, 0, read), TIDE);
    const settings = JSON.parse(clientSnippet("opencode with Chat Completions", gateway));
    const opencode = opencodeAt(gateway, 32_000, { "port.txt": "Cork" }, settings);

    expect(await opencode(...TITLED, "When is low tide?")).toContain("At noon.");
    expect(await opencode("--continue", "Thanks.")).toContain("Done.");
    expect(model.requests).toHaveLength(4);
    expectGrowingPrompts(model, ["Low at noon.", expect.stringContaining("Cork")]);
  },
  120_000,
);

test.each(["Chat", "Responses"])(
  "opencode's request for a title gets no attached tool, on %s",
  async (api) => {
    const { gateway, model } = await startWithTools(() => DONE, TIDE);
    const settings = api === "Chat"
      ? JSON.parse(clientSnippet("opencode with Chat Completions", gateway))
      : {};
    await opencodeAt(gateway, 32_000, {}, settings)("When is low tide?");
    expect(model.requests.map((body) => toolNamesIn(body).includes("s__tide")).sort()).toEqual([
      false,
      true,
    ]);
  },
  120_000,
);

// The model's weights are random. It is llama-server's grammar that makes its calls valid.
test.each(APIS)("llama-server's %s protocol has a tool's result on the next turn", async (api) => {
  const inputSchema = { type: "object", properties: {}, additionalProperties: false };
  const mcp = await startMcp({ tide: { inputSchema, run: () => "Low at noon. ".repeat(40) } });
  const chat = chatOf(
    await startGateway({
      upstreams: { llama: { url: await startLlama(), api } },
      mcpServers: { s: { url: mcp.url, attach: true } },
      limits: { rounds: 1 },
    }),
  );
  const request = { model: "tiny", seed: 1, max_tokens: 600 };
  const message = await chat.answer({ ...request, stream: true, tool_choice: "required" });
  expect(mcp.calls.length).toBeGreaterThan(0);

  const messages = [user("hi"), message, user("So?")];
  const promptTokens = async (fields) =>
    (await chat.create({ ...request, max_tokens: 16, tool_choice: "none", messages, ...fields }))
      .usage.prompt_tokens;
  // Another user has only the answer's text, and a token is about a byte.
  expect(await promptTokens() - await promptTokens({ user: "bob" })).toBeGreaterThan(400);
});
