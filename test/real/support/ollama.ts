import { execFile, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync, readFileSync, statSync } from "node:fs";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, assert, beforeAll, vi } from "vitest";
import { encodeAnswer } from "../../../src/testing/scripted_upstream.ts";
import { serveOnLoopback } from "../../support/loopback.ts";
import { dataPath } from "./data.ts";

const run = promisify(execFile);

/** Ollama refuses tools unless the template mentions `.Tools`. */
export const TEMPLATE = `{{ if .Tools }}<|im_start|>system
Tools:{{ range .Tools }}
{{ json .Function }}{{ end }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}<tool_call>{"name": "{{ .Function.Name }}", \
"arguments": {{ .Function.Arguments }}}</tool_call>{{ end }}{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
`;

/**
 * Runs Ollama for the tests of the file or suite that calls this. It serves a generated model,
 * whose tokens are about a byte each, under each name in `templates`. The model writes up to
 * `maxTokens` tokens of noise. Once the tests have begun, `url` is the server's base URL.
 */
export function useOllama(
  { contextLength = 4096, maxTokens = 64, templates = { tiny: TEMPLATE } } = {},
) {
  let home, server, exited;
  const ollama = { url: "", log: "", proxy: (script) => startProxy(ollama, script) };

  beforeAll(async () => {
    assert(
      spawnSync("ollama", ["--help"]).status === 0,
      "Put ollama on PATH. .ci/run shows how to install it.",
    );
    home = await mkdtemp(join(tmpdir(), "sluice-test-"));
    const host = `127.0.0.1:${await unusedPort()}`;
    const env = {
      PATH: process.env.PATH,
      HOME: home,
      OLLAMA_MODELS: join(home, "models"),
      OLLAMA_HOST: host,
      OLLAMA_NO_CLOUD: "1",
      OLLAMA_CONTEXT_LENGTH: String(contextLength),
      // At this level it logs each prompt. Only its Chat API can be asked for one.
      OLLAMA_DEBUG: "2",
    };
    Object.assign(ollama, { url: `http://${host}/v1`, log: join(home, "log") });
    const log = openSync(ollama.log, "a");
    server = spawn("ollama", ["serve"], { env, stdio: ["ignore", log, log] });
    exited = once(server, "exit");
    closeSync(log);

    await run("python3", [dataPath("tools/make_tiny_gguf.py"), join(home, "tiny.gguf")]);
    await vi.waitFor(() => fetch(`http://${host}`, { method: "HEAD" }), { timeout: 30_000 });
    for (const [name, template] of Object.entries(templates)) {
      await writeFile(join(home, "Modelfile"), modelfile(template, maxTokens));
      await run("ollama", ["create", name], { env, cwd: home });
    }
  });

  afterAll(async () => {
    server?.kill("SIGINT");
    await exited;
    if (home) await rm(home, { recursive: true, force: true });
  });
  return ollama;
}

const modelfile = (template, maxTokens) =>
  [
    "FROM ./tiny.gguf",
    `TEMPLATE """${template}"""`,
    "PARAMETER num_thread 1",
    "PARAMETER seed 1",
    `PARAMETER num_predict ${maxTokens}`,
  ].join("\n");

// `freePort` works only inside a test.
async function unusedPort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/**
 * Stands in front of Ollama until the test ends. Ollama gets every request, and each model call is
 * added to `calls` as `{ body, status, answer, prompt }`: the request, Ollama's own status and
 * answer, and the prompt that it gave the model. `prompts` has only the prompts.
 *
 * The model cannot make a tool call, so `script` may replace the answers to the calls that Ollama
 * accepts. It is a list of `ScriptedAnswer`s, or a function of `(call, position)` that gives one.
 * Where it has none, the model's own answer stands. The token counts are always Ollama's.
 */
async function startProxy(ollama, script = []) {
  const calls = [];
  const prompts = [];

  const forward = async (request, response, body) => {
    const logged = statSync(ollama.log).size;
    const http = await fetch(new URL(request.url, ollama.url), {
      method: request.method,
      body: body && JSON.stringify(body),
    });
    const { status } = http;
    const answer = await http.text();
    const reply = (text) =>
      response.writeHead(status, { "content-type": http.headers.get("content-type") }).end(text);
    const api = /^\/v1\/(chat|responses)(\/completions)?$/.exec(request.url)?.[1];
    if (api === undefined) return reply(answer);

    const prompt = promptIn(readFileSync(ollama.log).subarray(logged).toString());
    const call = { body, status, answer, prompt };
    calls.push(call);
    if (!http.ok) return reply(answer);

    const position = prompts.push(prompt) - 1;
    const turn = Array.isArray(script) ? script[position] : script(call, position);
    reply(turn ? encodeAnswer(api, { ...turn, usage: usageIn(answer) }) : answer);
  };

  // One request at a time, so that what is logged meanwhile belongs to it.
  let previous = Promise.resolve();
  const { url } = await serveOnLoopback((...exchange) =>
    previous = previous.catch(() => undefined).then(() => forward(...exchange))
  );
  return { url: `${url}/v1`, calls, prompts };
}

/** Go quotes a string as JSON does, except for the escapes of some unprintable characters. */
function promptIn(log) {
  const quoted = /msg="completion request" prompt=(".*")$/m.exec(log)?.[1];
  return quoted && JSON.parse(quoted.replace(/\\(x\w{2}|U\w{8}|.)/g, asJsonEscape));
}

function asJsonEscape(escape, code) {
  const point = { a: 7, v: 11 }[code] ?? (code.length > 1 ? parseInt(code.slice(1), 16) : null);
  return point === null ? escape : JSON.stringify(String.fromCodePoint(point)).slice(1, -1);
}

function usageIn(answer) {
  const input = /"(?:prompt|input)_tokens":(\d+)/.exec(answer)?.[1];
  const output = /"(?:completion|output)_tokens":(\d+)/.exec(answer)?.[1];
  return input && { input: Number(input), output: Number(output) };
}
