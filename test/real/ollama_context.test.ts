import { describe, expect, test } from "vitest";
import { user } from "../support/codex.ts";
import { answerOf, functionTool, startGateway } from "../support/gateway.ts";
import { serveOnLoopback } from "../support/loopback.ts";
import { calling, startMcp } from "../support/mcp.ts";
import { APIS } from "../support/model.ts";
import { useOllama } from "./support/ollama.ts";

const QUESTION = "Which harbour had the highest tide?";

/** 3 KB of each kind of text. The model takes a token for each byte, four times what words take. */
const TABLE = Array.from({ length: 600 }, (_, n) => 1000 + n * 7919 % 9000).join(",");
const WORDS = "the harbour was quiet until evening ".repeat(84);

const isForSummary = (prompt) => prompt.includes("Write that summary");

const resultsOf = (output) =>
  ["a", "b"].flatMap((call_id) => [
    { type: "function_call", call_id, name: "tides", arguments: "{}" },
    { type: "function_call_output", call_id, output },
  ]);

describe.each([4096, 2048])("Ollama with a window of %d tokens", (contextLength) => {
  const ollama = useOllama({ contextLength, maxTokens: 8 });

  const unload = () =>
    fetch(new URL("/api/generate", ollama.url), {
      method: "POST",
      body: JSON.stringify({ model: "tiny", keep_alive: 0 }),
    }).then((http) => http.text());
  const loaded = async () => (await (await fetch(new URL("/api/ps", ollama.url))).json()).models;

  describe.each(APIS)("on its %s API", (api) => {
    const start = async (script, { upstream, ...config } = {}) => {
      const proxy = await ollama.proxy(script);
      const upstreams = { local: { url: proxy.url, api, ...upstream } };
      return { ...proxy, gateway: await startGateway({ upstreams, ...config }) };
    };
    const asking = (output) => ({
      model: "tiny",
      input: [user(QUESTION), ...resultsOf(output)],
      tools: [functionTool("tides")],
    });
    const answering = ({ prompt }) => ({
      text: isForSummary(prompt) ? "Tides were read." : "Whitby.",
    });

    test.each([["tables of numbers", TABLE], ["words", WORDS]])(
      "two results of %s never cost the question, though the model is not loaded yet",
      async (_, output) => {
        await unload();
        await expect.poll(loaded).toEqual([]);
        const { gateway, prompts } = await start(answering);
        const { response } = await gateway.stream(asking(output));
        expect(answerOf(response)).toBe("Whitby.");
        expect(prompts.filter((prompt) => !isForSummary(prompt)))
          .toEqual([expect.stringContaining(QUESTION)]);
        expect(prompts.at(-1)).toContain(output.slice(0, 100));
        expect(prompts.at(-1).length).toBeLessThan(contextLength);
        expect(gateway.logs.join()).toContain("refit_after_truncation");
      },
    );

    test("a window that is configured too large does not cost it either", async () => {
      const { gateway, prompts } = await start(answering, { upstream: { contextWindow: 32_768 } });
      await gateway.create(asking(TABLE));
      expect(prompts.at(-1)).toContain(QUESTION);
      expect(prompts.at(-1)).toContain(TABLE.slice(0, 100));
    });

    test("behind a proxy that hides /api/chat, an answer to a cut prompt is not shown", async () => {
      await unload();
      await expect.poll(loaded).toEqual([]);
      const { url, prompts } = await ollama.proxy((call) =>
        call.prompt.includes(QUESTION) ? answering(call) : { text: "Lost." }
      );
      const hiding = await serveOnLoopback(async ({ url: path, method }, response, body) => {
        if (path === "/api/chat") return response.writeHead(404).end();
        const http = await fetch(new URL(path, url), { method, body: JSON.stringify(body) });
        response.writeHead(http.status).end(await http.text());
      });
      const gateway = await startGateway({
        upstreams: { local: { url: `${hiding.url}/v1`, api } },
      });
      const { response } = await gateway.stream(asking(TABLE));
      expect(prompts[0]).not.toContain(QUESTION);
      expect(answerOf(response)).toBe("Whitby.");
    });

    test("tables from tools that the gateway runs do not cost it", async () => {
      const { url: mcp } = await startMcp({ tides: () => TABLE });
      const { gateway, prompts } = await start([
        calling(["tides", { day: 1 }], ["tides", { day: 2 }]),
        { text: "Whitby." },
      ], {
        mcpServers: { s: { url: mcp, attach: true } },
      });
      const response = await gateway.create({ model: "tiny", input: QUESTION });
      expect(answerOf(response)).toBe("Whitby.");
      expect(prompts).toEqual(Array(2).fill(expect.stringContaining(QUESTION)));
      expect(prompts[1].split(TABLE.slice(0, 50))).toHaveLength(3);
    });

    test("a question that is too long by itself is refused, and not answered in part", async () => {
      const { gateway, prompts } = await start();
      const error = await gateway.refused({ model: "tiny", input: QUESTION + WORDS + WORDS });
      expect([error.status, error.code, prompts]).toEqual([400, "context_length_exceeded", []]);
    });

    test("a prompt that nearly fills the window is sent whole", async () => {
      const { gateway, prompts } = await start(answering);
      const input = (WORDS + WORDS).slice(0, contextLength - 200);
      await gateway.create({ model: "tiny", input });
      expect(prompts).toEqual([expect.stringContaining(input)]);
    });
  });
});
