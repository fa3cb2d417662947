// The demo: a scripted model, which calls the MCP server in painter.ts.
import { fileURLToPath } from "node:url";
import { HttpRouter, HttpServerRequest, HttpServerResponse } from "@effect/platform";
import * as NodeHttpServer from "@effect/platform-node/NodeHttpServer";
import { Effect, Schedule, type Scope, Stream } from "effect";
import type { WrittenConfig } from "../../domain/config/schema.ts";
import type { ConfigError } from "../../domain/errors.ts";
import { asArray, asObject, asObjects, asString, type JsonObject } from "../../domain/json.ts";
import { decodeBase64 } from "../../domain/media/base64.ts";
import { formatSize } from "../../domain/text.ts";
import { listen } from "../../http/server.ts";

/** Adds the scripted model and the painter to a configuration. */
export type AddDemo = (config: WrittenConfig) => WrittenConfig;

/** Starts the scripted model. */
export const startDemo: Effect.Effect<AddDemo, ConfigError, Scope.Scope> = Effect.gen(function* () {
  const url = yield* listen(yield* NodeHttpServer.makeHandler(scriptedModel), "127.0.0.1", 0);
  const painter = fileURLToPath(new URL("./painter.js", import.meta.url));
  return (config) => ({
    ...config,
    upstreams: { demo: { url, contextWindow: 65_536 } },
    mcpServers: {
      ...config.mcpServers,
      painter: { command: process.execPath, args: [painter], attach: true },
    },
  });
});

export const demoBanner = (url: string): string => `
No upstream is configured, so this is the demo. Its model is scripted, not a language model.
The gateway, the MCP server and the picture are real. Try:

  curl ${url}/v1/responses -d '{"model":"${DEMO_MODEL}","input":"Paint a sunset","stream":true}'

For a real model server, add --upstream URL (with npm: npm start -- --upstream URL).`;

const DEMO_MODEL = "demo";

const LABEL = "[Scripted demo model]";
const TOOL = "painter__paint";

const chatCompletion = Effect.gen(function* () {
  const body = asObject(yield* (yield* HttpServerRequest.HttpServerRequest).json);
  const { deltas, finish } = yield* nextReply(body);
  const choices = [...deltas.map((delta) => ({ delta })), { delta: {}, finish_reason: finish }];
  const frames = Stream.fromIterable(choices).pipe(
    Stream.schedule(Schedule.spaced("20 millis")),
    Stream.map((choice) => `data: ${JSON.stringify({ choices: [choice] })}\n\n`),
    Stream.concat(Stream.succeed("data: [DONE]\n\n")),
  );
  return HttpServerResponse.stream(Stream.encodeText(frames), { contentType: "text/event-stream" });
});

const MODELS = HttpServerResponse.unsafeJson({ data: [{ id: DEMO_MODEL, owned_by: "scripted" }] });

/** A Chat Completions server that calls the painter, then reports what it was really sent. */
const scriptedModel = HttpRouter.empty.pipe(
  HttpRouter.get("/v1/models", MODELS),
  HttpRouter.post("/v1/chat/completions", chatCompletion),
);

const nextReply = Effect.fnUntraced(function* (body: JsonObject) {
  const messages = asObjects(body.messages);
  const sinceLastReply = messages.slice(messages.findLastIndex(({ role }) => role === "assistant"));
  const results = sinceLastReply.filter(({ role }) => role === "tool");
  const canPaint = body.tool_choice !== "none" &&
    asArray(body.tools).some((tool) => asObject(asObject(tool).function).name === TOOL);

  if (results.length === 0 && canPaint) {
    const call = { index: 0, function: { name: TOOL, arguments: "{}" } };
    const deltas = [{ content: `${LABEL} I will ask the painter.` }, { tool_calls: [call] }];
    return { deltas, finish: "tool_calls" };
  }
  const [image] = sinceLastReply.flatMap(({ content }) => asArray(content))
    .flatMap((part) => decodeBase64(asString(asObject(asObject(part).image_url).url)) ?? [])
    .filter((bytes) => bytes.length > 0);
  const toolText = asString(results[0]?.content).split("\n")[0] ?? "";
  const sentences = [
    LABEL,
    toolText === "" ? " I follow a script, and can only paint." : ` The tool said: ${toolText}`,
    image ? ` The image that reached me is ${yield* measure(image)}.` : "",
  ];
  return { deltas: sentences.map((content) => ({ content })), finish: "stop" };
});

const measure = (image: Uint8Array) =>
  Effect.promise(async () => {
    const { default: sharp } = await import("sharp");
    const { width, height, format } = await sharp(image).metadata();
    return `a ${width}×${height} ${format.toUpperCase()} of ${formatSize(image.length)}`;
  });
