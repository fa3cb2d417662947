import { Console, Deferred, Effect, Layer, Logger, Schedule } from "effect";
import { serveHttp } from "../http/server.ts";
import { Gateway } from "../pipeline/gateway/mod.ts";
import { runDetached } from "../services/fibers.ts";
import { ImageBudget } from "../services/media/images/image_budget.ts";
import { demoBanner } from "./demo/mod.ts";
import type { ServeFlags } from "./flags.ts";
import {
  checkServable,
  type CommandEffect,
  requireUpstream,
  type Startup,
  withStartup,
} from "./startup.ts";
import { traceSettings } from "./traces/settings.ts";
import { watching } from "./watch/mod.ts";

/** `sluice serve`, which runs until a signal stops it. */
export const serve = (flags: ServeFlags): CommandEffect<void> =>
  Effect.flatMap(
    watchNpmStart,
    (npmStopped) =>
      withStartup(flags, (startup) => Effect.zipLeft(start(flags, startup), npmStopped)),
  );

const start = Effect.fnUntraced(function* (flags: ServeFlags, startup: Startup) {
  yield* requireUpstream(startup);
  yield* checkServable(startup);
  yield* exportTraces;
  const gateway = Gateway.layer(startup.config, { services: ImageBudget.layerExclusive });
  const listen = Effect.flatMap(
    Layer.build(gateway),
    (services) => Effect.provide(Effect.zipLeft(serveHttp, drainOnSigterm), services),
  );
  const url = yield* flags.watch ? watching(flags, startup, listen) : listen;
  yield* Console.log(`listening on ${url}`);
  // A program that starts Sluice reads its output, so it gets only the line above.
  if (startup.isDemo || process.stdout.isTTY) yield* Console.log(`The console is at ${url}/`);
  if (startup.isDemo) yield* Console.log(demoBanner(url));
});

const SIGNALS = ["SIGINT", "SIGTERM"] as const;

/**
 * After SIGTERM, open responses get time to finish before the scope closes. A second signal stops
 * the wait, and Ctrl-C skips it.
 */
const drainOnSigterm = Effect.gen(function* () {
  const gateway = yield* Gateway;
  const skipDrain = yield* Deferred.make<void>();
  let terminated = false;
  const onSignal = (signal: NodeJS.Signals) => {
    if (terminated || signal !== "SIGTERM") Deferred.unsafeDone(skipDrain, Effect.void);
    else terminated = true;
  };
  yield* Effect.acquireRelease(
    Effect.sync(() => SIGNALS.forEach((signal) => process.on(signal, onSignal))),
    () => Effect.sync(() => SIGNALS.forEach((signal) => process.off(signal, onSignal))),
  );
  const drain = Effect.interruptible(Effect.race(gateway.drain, Deferred.await(skipDrain)));
  yield* Effect.addFinalizer(() => terminated ? runDetached(drain) : Effect.void);
});

/**
 * Returns an effect that completes when the `npm start` that began this process has been stopped,
 * and otherwise never. npm passes a signal only to its shell, and some shells then die and leave
 * their child running.
 */
const watchNpmStart: Effect.Effect<Effect.Effect<unknown>> = Effect.sync(() => {
  if (process.env.npm_lifecycle_event !== "start") return Effect.never;
  const shell = process.ppid;
  return Effect.repeat(Effect.sync(() => process.ppid), {
    while: (parent) => parent === shell,
    schedule: Schedule.spaced("250 millis"),
  });
});

/** Exports traces until the scope closes, if the environment asks for it. */
const exportTraces = Effect.gen(function* () {
  const settings = yield* traceSettings(process.env);
  if (settings === undefined) return;
  // The exporter is loaded on first use.
  const { otlpTracer } = yield* Effect.promise(() => import("./traces/exporter.ts"));
  yield* Effect.withTracerScoped(yield* otlpTracer(settings));
  // This logger would copy each log entry into a span, even a crashed MCP server's output.
  yield* Layer.build(Logger.remove(Logger.tracerLogger));
});
