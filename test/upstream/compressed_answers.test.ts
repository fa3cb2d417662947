// A proxy in front of a model server or an MCP server may compress answers unasked.
import { request as forward } from "node:http";
import { pipeline } from "node:stream";
import { describe, expect, test } from "vitest";
import { ENCODINGS, zstdBomb } from "../support/compression.ts";
import { answerOf, startGateway, startWithModel } from "../support/gateway.ts";
import { serveOnLoopback } from "../support/loopback.ts";
import { calling, DONE, startMcp } from "../support/mcp.ts";
import { chunk, heldTurn, refusal, resultsIn, sse, startModel } from "../support/model.ts";

/** Gives the URL at which a proxy serves `url`, with every answer compressed. */
async function behindProxy(url, encoding, create) {
  const { origin, pathname } = new URL(url);
  const proxy = await serveOnLoopback((request, response, body) => {
    const { method, headers } = request;
    const sent = forward(origin + request.url, { method, headers }, (answer) => {
      const { "content-length": _, ...kept } = answer.headers;
      response.writeHead(answer.statusCode, { ...kept, "content-encoding": encoding });
      pipeline(answer, create(), response, () => undefined);
    });
    sent.on("error", () => response.destroy()).end(body && JSON.stringify(body));
    response.on("close", () => sent.destroy());
  });
  return proxy.url + pathname;
}

async function readUntil(reader, text) {
  for (let all = ""; !all.includes(text);) {
    const { value, done } = await reader.read();
    expect(done, all).toBe(false);
    all += Buffer.from(value);
  }
}

describe.each(ENCODINGS)("%s", (_, encoding, create) => {
  async function start(script, api) {
    const model = await startModel(script, { models: [{ id: "m" }, { id: "other" }] });
    const url = await behindProxy(model.url, encoding, create);
    return { model, gateway: await startGateway({ upstreams: { local: { url, api } } }) };
  }

  test("an answer, an error and the list of models are read", async () => {
    const { gateway } = await start([{ text: "Ebb." }, refusal(401, "Wrong key.")], "responses");
    expect(answerOf(await gateway.create())).toBe("Ebb.");
    expect((await gateway.refused()).message).toContain("Wrong key.");
    const { data } = await (await fetch(`${gateway.url}/v1/models`)).json();
    expect(data.map(({ id }) => id)).toEqual(["m", "other"]);
  });

  test("a delta arrives before the answer ends, and a client that leaves ends the call", async () => {
    const { gateway, model } = await start([heldTurn("Ebb", " tide").turn]);
    const reader = (await gateway.post({ stream: true })).body.getReader();
    await readUntil(reader, '"delta":"Ebb"');
    await reader.cancel();
    await expect.poll(() => model.calls[0].closed).toBe(true);
  });

  test("an answer that is cut off keeps what came, and fails", async () => {
    const { gateway } = await startWithModel([(response) => {
      response.writeHead(200, { "content-encoding": encoding });
      const stream = create().on("data", (piece) => response.write(piece));
      stream.write(sse(chunk({ content: "Ebb" })), () => setImmediate(() => response.socket.end()));
    }]);
    const { response } = await gateway.stream();
    expect([answerOf(response), response.error.code])
      .toEqual(["Ebb", "upstream_connection_failed"]);
  });

  test("an MCP server's answers are read", async () => {
    const mcp = await startMcp({ tide: () => "Low at noon." });
    const url = await behindProxy(mcp.url, encoding, create);
    const mcpServers = { s: { url, attach: true } };
    const { gateway, model } = await startWithModel([calling("tide"), DONE], { mcpServers });
    await gateway.create();
    expect(resultsIn(model.requests[1])).toEqual(["Low at noon."]);
  });
});

const labelled = (encoding, body) => ({
  status: 200,
  headers: { "content-encoding": encoding },
  body,
});

test.each(["gzip", "br", "none"])("a plain answer that is labelled %s is read", async (label) => {
  const body = sse(chunk({ content: "Ebb." }, "stop"), "[DONE]");
  const { gateway } = await startWithModel([labelled(label, body)]);
  expect(answerOf(await gateway.create())).toBe("Ebb.");
});

test("a corrupt answer is an error that names the encoding", async () => {
  const { gateway } = await startWithModel(() => labelled("gzip", Buffer.from([31, 139, 1, 2, 3])));
  expect(await gateway.refused()).toMatchObject({
    status: 502,
    message: expect.stringContaining("cannot be read as 'gzip'"),
  });
});

test("an answer that expands without end is stopped at the limit", async () => {
  const limits = { requestSize: "4MiB", messageSize: "4MiB", inFlight: "4MiB" };
  const { gateway } = await startWithModel(() => labelled("zstd", zstdBomb()), { limits });
  expect((await gateway.refused()).message).toContain("limits.inFlight");
});
