import { join } from "node:path";
import { Effect, Fiber, TestClock, TestContext } from "effect";
import Database from "libsql";
import { describe, expect, test } from "vitest";
import { checkModels } from "../../src/cli/check/models.ts";
import { decodeConfig } from "../../src/domain/config/decode.ts";
import { workingUpstreams } from "../../src/pipeline/check/models.ts";
import { Config } from "../../src/services/config.ts";
import { encodeAnswer } from "../../src/testing/scripted_upstream.ts";
import { latch, serveOnLoopback } from "../support/loopback.ts";
import { startMcp } from "../support/mcp.ts";
import { APIS, refusal, startModel, toolNamesIn } from "../support/model.ts";
import { scratchFolder } from "../support/process.ts";
import { finished } from "./support.ts";

const CALL = { calls: [{ name: "get_time", arguments: { city: "Oslo" } }] };
const AS_TEXT = '<tool_call>\n{"name": "get_time", "arguments": {"city": "Oslo"}}\n</tool_call>';
const NO_PARSER = refusal(
  400,
  '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set',
);

/** A server whose models all answer with `turn`, which may be a function of the request. */
async function serverOf(turn, ids = ["m"], owned_by = "someone") {
  const answer = typeof turn === "function" ? turn : () => turn;
  const server = await startModel(
    (body) => body.model ? answer(body) : refusal(400, "It names no model."),
    { models: ids.map((id) => ({ id, owned_by })) },
  );
  const asked = () => server.requests.filter(({ model }) => model);
  return { url: server.url, asked, models: () => asked().map(({ model }) => model) };
}

/** Runs the check. `lines` is what it printed about the models. */
async function check(upstream, args = [], config = {}) {
  const upstreams = { local: upstream };
  const run = await finished(["check", ...args], { upstreams, store: "memory", ...config });
  return {
    ...run,
    lines: /\nok +store.*\n([^]*?)\n(\n|\w+ +tools for )/.exec(run.stdout)?.[1] ?? "",
  };
}

const numbered = (count) => Array.from({ length: count }, (_, i) => `m${i}:latest`);

describe("what a model did", () => {
  test.each(APIS)("a proper call over %s takes one request, and no MCP tool", async (api) => {
    const server = await serverOf({ reasoning: "I need the time.", ...CALL });
    const mcp = await startMcp({ get_time: () => "noon" });
    const mcpServers = { clock: { url: mcp.url, attach: true } };
    const { code, lines, stderr } = await check({ url: server.url, api }, [], { mcpServers });

    expect([code, stderr]).toEqual([0, ""]);
    expect(lines).toBe("ok    upstreams.local, model m: It called the tool.");
    expect(server.asked().map(toolNamesIn)).toEqual([["get_time"]]);
    expect(server.asked()[0].tool_choice ?? "auto").toBe("auto");
    expect(mcp.calls).toEqual([]);
  });

  test.each([
    ["vllm", { text: AS_TEXT }, /text_tool_call.*\n.*vLLM.*auto-tool-choice.*call-parser.*$/],
    ["sglang", { text: AS_TEXT }, /text_tool_call.*\n.*SGLang.*--tool-call-parser.*$/],
    ["llamacpp", { text: AS_TEXT }, /text_tool_call.*\n.*llama.cpp.*--jinja.*$/],
    ["a proxy", { text: AS_TEXT }, /vLLM.*\n.*SGLang.*\n.*llama.cpp.*\n.*Ollama.*\n.*LM Studio/],
    ["vllm", { text: "<think>Hm.</think>", ...CALL }, /reasoning_tags.*\n.*--reasoning-parser.*$/],
    ["vllm", { text: "Hm.\n</think>\n", ...CALL }, /startsInReasoning.*\n.*--reasoning-parser/],
  ])("a repair on %s warns, with the flag that mends %j", async (owner, turn, expected) => {
    const { url } = await serverOf(turn, ["m"], owner);
    const { code, lines } = await check({ url }, ["--model", "m"]);
    expect(lines).toMatch(/^warn .*model m: It called the tool, but its output needed repair/);
    expect(lines).toMatch(expected);
    expect(code).toBe(0);
  });

  test.each([
    [NO_PARSER, /HTTP 400.*\n.*vLLM, start it with --enable-auto-tool-choice.*$/],
    [refusal(400, "tools param requires --jinja flag"), /\n.*llama.cpp, start it with --jinja.*$/],
    [refusal(400, "registry.ollama.ai/library/m:latest does not support tools"), /\n.*TEMPLATE.$/],
    [refusal(404, "No endpoints found that support tool use."), /\n.*Use another model.$/],
    [refusal(403, "Not for this key."), /Not for this key.\n.*apiKey.*$/],
    [refusal(404, "No such model."), /No such model.\n.*fails without tools too.*$/],
    [{ text: "It is \x1b[2Jnoon." }, /made no call, and said 'It is \\u001b\[2Jnoon.'[^]*--jinja/],
    [{ calls: [{ name: "other" }] }, /made no call/],
    [{ reasoning: "Hm, hm", cutOff: true }, /no call within the limit of 2048 tokens/],
  ])("%j is explained, and only warns", async (turn, expected) => {
    const { code, lines } = await check({ url: (await serverOf(turn)).url });
    expect(lines).toMatch(expected);
    expect([code, lines.slice(0, 4)]).toEqual([0, "warn"]);
  });

  test("a model that makes no call fails the check if it is named", async () => {
    const { url } = await serverOf(NO_PARSER);
    const [plain, named] = [await check({ url }), await check({ url }, ["--model", "m"])];
    expect([named.code, named.lines]).toEqual([2, plain.lines.replace("warn", "fail")]);
  });

  test("a refusal in unknown words is traced to the tool", async () => {
    const turn = (body) => body.tools ? refusal(400, "Nicht möglich.") : { text: "Hello." };
    const { url } = await serverOf(turn, ["m"], "sglang");
    expect((await check({ url })).lines)
      .toMatch(/not when it is offered a tool.\n.*Nicht möglich.\n.*--tool-call-parser/);
  });

  test("an adaptation is named, and is no fault", async () => {
    const words = "Unsupported parameter: 'max_tokens' is not supported with this model. " +
      "Use 'max_completion_tokens' instead.";
    const { url } = await serverOf((body) => body.max_tokens ? refusal(400, words) : CALL);
    expect((await check({ url })).lines)
      .toMatch(/^ok .*with Sluice's help.\n +\w+: .*max_/);
  });

  test("so is a repair that no flag would spare", async () => {
    const { url } = await serverOf({ calls: [{ name: "get_time", arguments: '"{}"' }] });
    expect((await check({ url })).lines).toMatch(/^ok .*help.\n +wrapped_arguments: .*$/);
  });

  test("with repair off, a call written as text is shown", async () => {
    const { url } = await serverOf({ text: AS_TEXT }, ["m"], "vllm");
    expect((await check({ url, repair: false })).lines)
      .toMatch(/^warn .*said '<tool_call>.*\n.*--enable-auto-tool-choice/);
  });

  test("nothing is stored", async () => {
    const { url } = await serverOf(CALL);
    const path = join(scratchFolder(), "s.db");
    expect((await check({ url }, [], { store: `sqlite:${path}` })).lines).toMatch(/^ok/);
    const database = new Database(path);
    expect(database.prepare("SELECT id FROM sluice_responses").all()).toEqual([]);
    database.close();
  });
});

describe("which models are asked", () => {
  test("each of a short list, but for those that are not for chat", async () => {
    const turn = ({ model }) => model === "e5" ? refusal(400, '"e5" does not support chat') : CALL;
    const server = await serverOf(turn, ["a", "nomic-embed-text", "e5", "b", "unserved"]);
    const { lines } = await check({ url: server.url, models: ["a", "b", "e*", "n*"] });
    expect(new Set(server.models())).toEqual(new Set(["a", "b", "e5"]));
    expect(lines).toMatch(/^skip .*model e5: It is not a chat model/m);
    expect(lines).toMatch(/^skip .*1 model: Not asked.*: nomic-embed-text\n.*--model/m);
  });

  test("of a long list, only those that the config names", async () => {
    const server = await serverOf(CALL, numbered(300));
    const { code, lines } = await check({ url: server.url, aliases: { fast: "m7:latest" } });
    expect([code, server.models()]).toEqual([0, ["m7:latest"]]);
    expect(lines).toMatch(/^skip .*299 models: Not asked.*over 10: m0:latest, .*…\n.*--model/m);
  });

  test("of a long list, also those that are loaded", async () => {
    const asked = [];
    const pages = {
      "/v1/models": { data: numbered(30).map((id) => ({ id, owned_by: "library" })) },
      "/api/ps": { models: [{ name: "m21:latest", context_length: 8192 }] },
    };
    const { url } = await serveOnLoopback((request, response, body) => {
      if (body === undefined) return response.end(JSON.stringify(pages[request.url]));
      if (body.model === undefined) return response.writeHead(400).end();
      asked.push(body.model);
      response.end(encodeAnswer("chat", CALL));
    });
    expect((await check({ url })).lines).toMatch(/^ok .*m21:latest.*\nskip .*29 models/);
    expect(asked).toEqual(["m21:latest"]);
  });

  test("--model takes names, aliases and patterns, and routes a name as a request", async () => {
    const [first, second] = [await serverOf(CALL, numbered(12)), await serverOf(CALL, ["m1x"])];
    const upstreams = {
      first: { url: first.url, models: ["m*"], aliases: { fast: "m7:latest" } },
      second: { url: second.url },
    };
    const { code } = await check({}, ["--model", "fast,m1*,unlisted"], { upstreams });
    expect(code).toBe(0);
    expect(first.models()).toEqual(["m7:latest", "m1:latest", "m10:latest", "m11:latest"]);
    expect(second.models()).toEqual(["unlisted", "m1x"]);
  });

  test.each([
    [["--model", "other"], 1, /no upstream serves 'other'/],
    [["--model", "m", "--no-models"], 1, /cannot be used together/],
    [["--model", "x*"], 2, /fail +--model: It matches no model/],
  ])("%j asks none, and is an error", async (args, expectedCode, expected) => {
    const server = await serverOf(CALL);
    const { code, stdout, stderr } = await check({ url: server.url, models: ["m"] }, args);
    expect(stdout + stderr).toMatch(expected);
    expect([code, server.models()]).toEqual([expectedCode, []]);
  });

  test("a model that takes a minute is given up, and the rest are left alone", async () => {
    const { open, opened } = latch();
    const server = await serverOf(() => () => open(), ["slow", "next"]);
    const config = { upstreams: { local: { url: server.url } } };
    const settings = Effect.runSync(decodeConfig(config));
    const shown = [];
    const show = (key, run) => Effect.tap(run, (result) => void shown.push({ key, ...result }));

    await Effect.gen(function* () {
      const models = [{ id: "slow" }, { id: "next" }];
      const [upstream] = workingUpstreams(
        settings,
        () => ({ server: { url: server.url, models } }),
      );
      const fiber = yield* Effect.fork(checkModels(upstream, undefined, config, show));
      yield* Effect.promise(() => opened);
      yield* TestClock.adjust("60 seconds");
      yield* Fiber.join(fiber);
    }).pipe(
      Effect.provideService(Config, settings),
      Effect.provide(TestContext.TestContext),
      Effect.runPromise,
    );
    expect(shown).toMatchObject([
      {
        key: "upstreams.local, model slow",
        status: "warn",
        advice: "Name it with --model to wait for it.",
      },
      { key: "upstreams.local, 1 model", status: "skip" },
    ]);
    expect(server.models()).toEqual(["slow"]);
  });
});
