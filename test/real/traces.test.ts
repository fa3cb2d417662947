import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { expect, it, onTestFinished, test } from "@effect/vitest";
import { Effect, Redacted, Tracer } from "effect";
import { traceSettings } from "../../src/cli/traces/settings.ts";
import { Gateway } from "../../src/mod.ts";
import { solid } from "../support/images.ts";
import { calling, DONE, imageBlock, startMcp } from "../support/mcp.ts";
import { refusal, startModel } from "../support/model.ts";
import { folderWith, listening, sluice } from "../support/process.ts";
import { testLayer } from "../support/stages.ts";

const PRIVATE = "my-private-words";
const TRACE = "0af7651916cd43dd8448eb211c80319c";
const CALLER = "b7ad6b7169203331";
const parent = (flags) => ({ traceparent: `00-${TRACE}-${CALLER}-${flags}` });

/** Runs the CLI while `use` runs, and returns the batches that it sent to a collector on loopback. */
async function captureTraces(script, env, use, status = 200) {
  const batches = [];
  const collector = createServer(async (request, response) => {
    batches.push({ path: request.url, headers: request.headers, body: await buffer(request) });
    response.writeHead(status).end();
  });
  await once(collector.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void collector.close());
  const picture = imageBlock(await solid(8, 8).png().toBuffer());
  const mcp = await startMcp({
    look: () => ({ content: [picture, { type: "text", text: PRIVATE }] }),
  });
  const gateway = await listening(sluice(["serve"], {
    cwd: folderWith({
      port: 0,
      upstreams: { local: { url: (await startModel(script)).url } },
      mcpServers: { s: { url: mcp.url, attach: true } },
    }),
    env: { OTEL_EXPORTER_OTLP_ENDPOINT: `http://127.0.0.1:${collector.address().port}`, ...env },
  }));
  await use(gateway);
  gateway.child.kill("SIGTERM");
  expect(await gateway.exited).toBe(0);
  return { batches, log: gateway.stderr };
}

const toRecord = (attributes) =>
  Object.fromEntries(attributes.map(({ key, value }) => [key, Object.values(value)[0]]));

test("a response's spans continue the caller's trace, and hold no text from the conversation", async () => {
  const script = [
    { ...calling(["look", { at: PRIVATE }]), usage: { input: 30, output: 4 } },
    { text: PRIVATE, usage: { input: 90, output: 2 } },
    refusal(403, `Cannot read ${PRIVATE}`, { code: "unreadable" }),
    DONE,
  ];
  const env = {
    OTEL_EXPORTER_OTLP_PROTOCOL: "http/json",
    OTEL_EXPORTER_OTLP_HEADERS: "authorization=Basic%20YTpi==",
    OTEL_RESOURCE_ATTRIBUTES: "service.name=edge,zone=a",
  };
  let id;
  const { batches } = await captureTraces(script, env, async (gateway) => {
    ({ id } = await gateway.create({ input: PRIVATE }, parent("01")));
    await gateway.refused({ input: PRIVATE });
    await gateway.create({}, parent("00"));
    await fetch(`${gateway.url}/readyz`);
  });
  const sent = batches.flatMap(({ body }) => JSON.parse(body).resourceSpans);
  const spans = sent.flatMap(({ scopeSpans }) => scopeSpans[0].spans)
    .sort((a, b) => Number(BigInt(a.startTimeUnixNano) - BigInt(b.startTimeUnixNano)));
  const under = (parentId) =>
    spans.filter(({ parentSpanId }) => parentSpanId === parentId).map((span) => ({
      name: span.name,
      failed: span.status.code === 2,
      ...toRecord(span.attributes),
      children: under(span.spanId),
    }));

  expect(batches[0]).toMatchObject({
    path: "/v1/traces",
    headers: { authorization: "Basic YTpi==" },
  });
  expect(toRecord(sent[0].resource.attributes)).toMatchObject({
    "service.name": "edge",
    zone: "a",
  });
  expect(under(CALLER)).toMatchObject([{
    name: "POST /v1/responses",
    "http.response.status_code": 200,
    children: [{
      name: "invoke_agent",
      failed: false,
      "gen_ai.response.id": id,
      "gen_ai.usage.input_tokens": 120,
      children: [
        { name: "chat m", "gen_ai.operation.name": "chat", "gen_ai.usage.output_tokens": 4 },
        { name: "execute_tool look", "gen_ai.tool.name": "look", "sluice.server": "s" },
        { name: "fit_image", "sluice.status": "fitted" },
        { name: "chat m", "gen_ai.provider.name": "local", "sluice.round": 2 },
      ],
    }],
  }]);
  const failure = { failed: true, "error.type": "unreadable" };
  expect(under(undefined)).toMatchObject([{ children: [{ ...failure, children: [failure] }] }]);
  expect(spans.filter(({ traceId }) => traceId === TRACE)).toHaveLength(6);
  expect(JSON.stringify(sent)).not.toContain(PRIVATE);
});

test("the default is protobuf, and a collector's refusal is logged and harms nothing", async () => {
  const { batches: [{ headers, body }], log } = await captureTraces(
    [DONE],
    {},
    (gateway) => gateway.create({}, parent("01")),
    401,
  );
  expect(headers["content-type"]).toBe("application/x-protobuf");
  expect([body.includes(TRACE, 0, "hex"), body.includes("invoke_agent")]).toEqual([true, true]);
  expect(log).toMatch(/"warn".*traces: HTTP 401/);
});

const ENDPOINT = { OTEL_EXPORTER_OTLP_ENDPOINT: "http://c.example/otel/" };

test.each([
  [{}, undefined],
  [ENDPOINT, "http://c.example/otel/v1/traces"],
  [{ ...ENDPOINT, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: "http://t.example/" }, "http://t.example/"],
  [{ ...ENDPOINT, OTEL_SDK_DISABLED: "TRUE" }, undefined],
  [{ ...ENDPOINT, OTEL_TRACES_EXPORTER: "none" }, undefined],
])("with %j traces go to %s", (env, url) => {
  const settings = Effect.runSync(traceSettings(env));
  expect([settings?.url, settings && Redacted.value(settings.headers)]).toEqual([url, url && {}]);
});

test.each([
  ["OTEL_EXPORTER_OTLP_ENDPOINT", "c.example:4318"],
  ["OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"],
  ["OTEL_EXPORTER_OTLP_TRACES_HEADERS", "a-bare-secret"],
])("a wrong %s is named, without its value", (name, value) => {
  const { message } = traceSettings({ ...ENDPOINT, [name]: value }).left;
  expect([message.split(" ")[0], message.includes(value)]).toEqual([name, false]);
});

it.effect("an embedder's tracer gets the spans, under the span of the call and with its annotations", () =>
  Effect.gen(function* () {
    const native = yield* Effect.tracer;
    const spans = [];
    const span = (...args) => spans[spans.push(native.span(...args)) - 1];
    yield* Gateway.create({ model: "m", input: "hi", store: false }).pipe(
      Effect.withSpan("call"),
      Effect.provide(testLayer({ script: [{ text: Array(500).fill("word ") }] })),
      Effect.withSpan("program"),
      Effect.annotateSpans("team", "blue"),
      Effect.withTracer(Tracer.make({ span, context: (run) => run() })),
    );
    const own = spans.filter(({ name }) => !name.startsWith("sql."));
    expect(own.map(({ name, parent, status }) => [name, parent.value?.name, status._tag])).toEqual([
      ["program", undefined, "Ended"],
      ["call", "program", "Ended"],
      ["invoke_agent", "call", "Ended"],
      ["chat m", "invoke_agent", "Ended"],
    ]);
    expect(own.map(({ attributes }) => attributes.get("team"))).toEqual(Array(4).fill("blue"));
  }));
