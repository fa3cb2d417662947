import { Effect, Logger, LogLevel } from "effect";
import { expect, test } from "vitest";
import { terminalFormat } from "../../src/cli/logging.ts";
import { ANN, apiKeys, startWithModel } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { chunk, raw, refusal, sse, startModel } from "../support/model.ts";
import { listening, sluice } from "../support/process.ts";

const PRIVATE = "my-private-words";

/** The level at which Effect logs the error of any fiber that fails. */
const options = { around: Logger.minimumLogLevel(LogLevel.Debug) };

/** Runs the CLI while `use` runs, and returns its result and every line of the log. */
async function captureLogs(script, env, use) {
  const model = await startModel(script);
  const gateway = await listening(
    sluice(["serve", "--upstream", model.url, "--port", "0"], { env }),
  );
  const result = await use(gateway);
  gateway.child.kill("SIGINT");
  await gateway.exited;
  return { result, lines: gateway.stderr.split("\n").filter(Boolean).map((l) => JSON.parse(l)) };
}

test("off a terminal, each request is one line of JSON with the id in its header", async () => {
  const { result: { headers, response }, lines } = await captureLogs(
    [{ text: PRIVATE, usage: { input: 30, output: 4 } }],
    { SLUICE_API_KEYS: `ann=${apiKeys.ann}` },
    async (gateway) => {
      const answer = await gateway.stream({ input: PRIVATE, tools: [{ type: "web_search" }] }, ANN);
      await fetch(`${gateway.url}/healthz`);
      await fetch(`${gateway.url}/v1/models?key=${PRIVATE}`);
      return answer;
    },
  );
  const common = { time: expect.stringMatching(/^\d{4}-.*Z$/), level: "info" };
  const request_id = headers.get("x-request-id");
  expect(lines).toEqual([
    { ...common, message: expect.stringContaining("web_search"), request_id },
    {
      ...common,
      message: "POST /v1/responses",
      request_id,
      status: 200,
      duration_ms: expect.any(Number),
      tenant: "ann",
      response: response.id,
      model: "m",
      outcome: "completed",
      input_tokens: 30,
      output_tokens: 4,
    },
    {
      ...common,
      message: "GET /v1/models",
      request_id: expect.stringMatching(/^req_[\da-f]{32}$/),
      status: 401,
      duration_ms: expect.any(Number),
      error: "invalid_api_key",
    },
  ]);
});

test.each([["debug", ["GET /healthz", "GET /v1/models"]], ["warn", []]])(
  "at the level %s it logs %j",
  async (level, messages) => {
    const { lines } = await captureLogs([], { SLUICE_LOG_LEVEL: level }, async ({ url }) => {
      for (const path of ["/healthz", "/v1/models"]) await fetch(url + path);
    });
    expect(lines.map(({ message }) => message)).toEqual(messages);
  },
);

test("on a terminal an entry is one line, and its text cannot send control codes", () => {
  const lines = [];
  const logger = Logger.map(terminalFormat(false), (line) => lines.push(line));
  Effect.logWarning("GET /\x1b[2J\r\n12:00:00 INFO forged").pipe(
    Effect.annotateLogs({ status: 404, model: "\x9b1m" }),
    Effect.provide(Logger.replace(Logger.defaultLogger, logger)),
    Effect.runSync,
  );
  expect(lines.map((line) => line.replace(/^\d\d:\d\d:\d\d /, "")))
    .toEqual(["WARN  GET /�[2J�\n    12:00:00 INFO forged model=�1m status=404"]);
});

test("a proxy's request id is kept, unless it is malformed", async () => {
  const { gateway } = await startWithModel([]);
  const idFor = async (id) =>
    (await fetch(gateway.url + "/nothing", { headers: { "x-request-id": id } }))
      .headers.get("x-request-id");
  expect(await idFor("5f2c-77")).toBe("5f2c-77");
  expect(await idFor("a status=200")).toMatch(/^req_/);
  expect(await idFor("a".repeat(129))).toMatch(/^req_/);
});

test("a client that disconnects is logged too, and is sent no second status", async () => {
  const half = (http) => http.write(sse(chunk({ content: "Half" })));
  const { gateway } = await startWithModel([half], { options });
  const http = await gateway.post({ stream: true });
  await http.body.cancel();
  await expect.poll(() => gateway.logs.join()).toMatch(/POST \/v1\/responses.*outcome=cancelled/);
  await gateway.stop();
  expect(gateway.logs.join()).not.toContain("Cannot write headers");
});

test("an MCP server's refusal that quotes a call reaches the caller and not the log", async () => {
  const intercept = (_, response, body) =>
    body?.method === "tools/call" && response.writeHead(500).end(JSON.stringify(body));
  const { gateway } = await startWithTools([calling(["look", { at: PRIVATE }]), DONE], {
    look: () => "",
  }, { mcp: { intercept }, options });
  expect((await gateway.create()).output[1].error.message).toContain(PRIVATE);
  expect(gateway.logs.join()).toContain("HTTP 500");
  expect(gateway.logs.join()).not.toContain(PRIVATE);
});

test.each([
  ["refusal", refusal(400, `Cannot read ${PRIVATE}`, { code: `bad ${PRIVATE}` })],
  ["broken event", raw(PRIVATE)],
])("a model server's %s reaches the caller and not the log", async (_, turn) => {
  const { gateway } = await startWithModel(() => turn, { options });
  expect((await gateway.refused({ input: PRIVATE })).message).toContain(PRIVATE);
  await expect.poll(() => gateway.logs.join()).toMatch(/failed.*status \d+.*POST \/v1\/responses/);
  expect(gateway.logs.join()).not.toContain(PRIVATE);
});

test("a model server's refusal of a tool's result reaches the caller and not the log", async () => {
  const { gateway } = await startWithTools(
    [calling("look"), refusal(400, `Cannot read ${PRIVATE}`)],
    { look: () => PRIVATE },
    { options },
  );
  expect((await gateway.stream()).response.error.message).toContain(PRIVATE);
  await expect.poll(() => gateway.logs.join()).toMatch(/failed.*POST \/v1\/responses/);
  expect(gateway.logs.join()).not.toContain(PRIVATE);
});
