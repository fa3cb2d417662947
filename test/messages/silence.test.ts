// What a stream sends while the model or a tool is silent, on the test clock.
import { HttpApp } from "@effect/platform";
import { it } from "@effect/vitest";
import { Deferred, Effect, identity, Layer, Logger, Stream, TestClock } from "effect";
import { expect } from "vitest";
import { router } from "../../src/http/mod.ts";
import { Gateway, RequestError, Upstream, UpstreamError } from "../../src/mod.ts";
import { ScriptedUpstream } from "../../src/testing/mod.ts";
import { typesOf } from "../support/gateway.ts";
import { latch } from "../support/loopback.ts";
import { calling, DONE, startMcp } from "../support/mcp.ts";
import {
  checkMessageStream,
  CLAUDE_CODE,
  clientTool,
  messageEventsOf,
  user,
} from "../support/messages.ts";
import { chunk, sse } from "../support/model.ts";

const REQUEST = {
  model: "m",
  max_tokens: 9000,
  stream: true,
  messages: [user("hi")],
  tools: [clientTool("read")],
};

const nextTick = Effect.promise(() => new Promise(setImmediate));

/** Sends a request, with `around` wrapped round each model call. `pass` lets seconds go by. */
const start = ({ script = [DONE], around = identity, config = {}, headers = CLAUDE_CODE, body }) =>
  Effect.gen(function* () {
    const called = yield* Deferred.make();
    const wrapped = Layer.effect(
      Upstream,
      Effect.map(Upstream, (scripted) => ({
        ...scripted,
        call: (...args) =>
          Effect.zipRight(Deferred.succeed(called, 1), around(scripted.call(...args))),
      })),
    );
    const services = Layer.provide(wrapped, ScriptedUpstream.layer(script));
    const runtime = yield* Layer.toRuntime(
      Layer.merge(Gateway.layer(config, { services }), Logger.remove(Logger.defaultLogger)),
    );
    const finished = HttpApp.toWebHandlerRuntime(runtime)(router)(
      new Request("http://localhost/v1/messages", {
        method: "POST",
        headers,
        body: JSON.stringify({ ...REQUEST, ...body }),
      }),
    ).then(async (http) => ({ status: http.status, text: await http.text() }));
    yield* Deferred.await(called);
    return Effect.promise(() => finished);
  });

/** Yields to the event loop between small steps, so that the body is read as it is written. */
const pass = (seconds) =>
  Effect.repeatN(Effect.zipRight(nextTick, TestClock.adjust("5 seconds")), seconds / 5 - 1);

const read = ({ text }) => {
  const events = messageEventsOf(text);
  const empty = events.filter(({ delta }) => delta?.thinking === "").length;
  const pings = events.filter(({ type }) => type === "ping").length;
  return { empty, pings, blocks: typesOf(checkMessageStream(events).content) };
};

it.scoped.each([
  ["Claude Code", CLAUDE_CODE, { empty: 45, pings: 45, blocks: ["thinking", "text"] }],
  ["another client", {}, { empty: 0, pings: 45, blocks: ["text"] }],
])(
  "%s hears from a model that is silent for 700 s, from 30 s on",
  ([, headers, expected]) =>
    Effect.gen(function* () {
      const finished = yield* start({ headers, around: Effect.delay("700 seconds") });
      yield* pass(710);
      expect(read(yield* finished)).toEqual(expected);
    }),
);

it.scoped("Claude Code hears from a model whose reasoning it is not shown", () =>
  Effect.gen(function* () {
    const thoughts = Stream.make(sse(chunk({ reasoning: "Hm. " }))).pipe(
      Stream.tap(() => Effect.sleep("5 seconds")),
      Stream.forever,
      Stream.take(20),
      Stream.encodeText,
    );
    const finished = yield* start({
      body: { thinking: { type: "adaptive", display: "omitted" } },
      around: Effect.map((answer) => Stream.concat(thoughts, answer)),
    });
    yield* pass(110);
    expect(read(yield* finished)).toEqual({ empty: 6, pings: 6, blocks: ["thinking", "text"] });
  }));

it.scoped("Claude Code hears from a tool that takes 50 s", () =>
  Effect.gen(function* () {
    const [running, done] = [latch(), latch()];
    const tide = () => {
      running.open();
      return done.opened.then(() => "Low.");
    };
    const { url } = yield* Effect.promise(() => startMcp({ tide }));
    const finished = yield* start({
      script: [{ text: "Looking.", ...calling("tide") }, DONE],
      config: { mcpServers: { s: { url, attach: true } } },
    });
    yield* Effect.promise(() => running.opened);
    yield* pass(50);
    done.open();
    expect(read(yield* finished)).toEqual({
      empty: 3,
      pings: 3,
      blocks: ["text", "thinking", "mcp_tool_use", "mcp_tool_result", "redacted_thinking", "text"],
    });
  }));

it.scoped("a refusal within 30 s is an HTTP status", () =>
  Effect.gen(function* () {
    const refused = new UpstreamError({ status: 400, code: "late", message: "No." });
    const finished = yield* start({ around: () => Effect.delay(refused, "25 seconds") });
    yield* pass(40);
    expect((yield* finished).status).toBe(400);
  }));

it.scoped.each([
  [CLAUDE_CODE, "api_error"],
  [{}, "invalid_request_error"],
])(
  "a later overflow is an event, which makes Claude Code ask again",
  ([headers, type]) =>
    Effect.gen(function* () {
      const refused = new RequestError({ code: "context_length_exceeded", message: "Too long." });
      const finished = yield* start({ headers, around: () => Effect.delay(refused, "35 seconds") });
      yield* pass(40);
      expect(checkMessageStream(messageEventsOf((yield* finished).text)))
        .toMatchObject({ content: [], error: { type } });
    }),
);
