import { writeFileSync } from "node:fs";
import { request as httpRequest } from "node:http";
import { join } from "node:path";
import { expect } from "vitest";
import { serveOnLoopback } from "../../support/loopback.ts";
import { checkMessageStream, messageEventsOf } from "../../support/messages.ts";
import { launch, scratchFolder } from "../../support/process.ts";
import { clientSnippet } from "../../support/programs.ts";
import { installedFile } from "./installed.ts";
import { requireLoopbackOnly } from "./network.ts";

/**
 * Passes requests on to a gateway, and keeps each with its answer. `cut` closes the connections
 * that are open, as a network fault would.
 */
export async function startRecorder(gateway) {
  const exchanges = [];
  const { url, server } = await serveOnLoopback((request, response, body) => {
    const exchange = { body, text: "", isWhole: false };
    if (request.method === "POST") exchanges.push(exchange);
    const { "content-length": _, ...headers } = request.headers;
    const sent = httpRequest(
      gateway.url + request.url,
      { method: request.method, headers },
      (answer) => {
        exchange.status = answer.statusCode;
        answer.setEncoding("utf8").on("data", (text) => exchange.text += text)
          .on("end", () => exchange.isWhole = true)
          .pipe(response.writeHead(answer.statusCode, answer.headers));
      },
    );
    sent.on("error", () => response.destroy()).end(JSON.stringify(body));
    response.on("close", () => sent.destroy());
  });
  const checkStreams = () => {
    for (const { body, status, text, isWhole } of exchanges) {
      if (body.stream && status === 200 && isWhole) checkMessageStream(messageEventsOf(text));
    }
  };
  const cut = () => {
    exchanges.at(-1).wasCut = true;
    server.closeAllConnections();
  };
  return { url, exchanges, checkStreams, cut };
}

/**
 * The real Claude Code, in a folder that has only `files`. Its environment has only the variables
 * that docs/clients.md gives.
 */
export async function claudeCodeAt(gateway, { files = {}, env = {}, model = "m" } = {}) {
  requireLoopbackOnly();
  const recorder = await startRecorder(gateway);
  const [home, cwd] = [scratchFolder(), scratchFolder()];
  for (const [name, bytes] of Object.entries(files)) writeFileSync(join(cwd, name), bytes);
  const documented = clientSnippet("Claude Code", recorder).replaceAll("local-model", model)
    .match(/(?<=^export )\S+/gm);
  const variables = Object.entries({ HOME: home, PATH: "/usr/bin:/bin", ...env })
    .map((pair) => pair.join("="));
  const platform = `@anthropic-ai/claude-code-${process.platform}-${process.arch}`;
  const command = ["-i", ...documented, ...variables, installedFile(platform, "claude")];

  const run = async (prompt, ...flags) => {
    const allowed = ["--allowedTools", "Bash(echo:*)", "Read", "WebSearch"];
    const args = ["-p", prompt, "--output-format", "json", ...flags, ...allowed];
    const running = launch("env", [...command, ...args], { cwd });
    running.child.stdin.end();
    await running.exited;
    recorder.checkStreams();
    expect(running.stdout, running.stderr).toMatch(/^\{/);
    return JSON.parse(running.stdout);
  };
  return { ...recorder, cwd, run };
}
