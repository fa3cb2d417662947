import { Command } from "@effect/cli";
import { Console, Effect, identity, Layer, Record } from "effect";
import { ConfigError } from "../domain/errors.ts";
import { serveHttp } from "../http/server.ts";
import { Gateway } from "../pipeline/gateway.ts";
import { ImageBudget } from "../services/images/image_budget.ts";
import { withLogLevel } from "../services/telemetry/log_level.ts";
import { warnOfExposure } from "./config/exposure.ts";
import { loadConfig, type LoadedConfig } from "./config/load.ts";
import { demoBanner, withDemo } from "./demo/mod.ts";
import { drainOnSigterm } from "./drain.ts";
import { type ConfigFlags, configFlags, demoFlag } from "./flags.ts";
import { watchNpmStart } from "./npm_start.ts";
import { exportTraces } from "./traces/mod.ts";

const NO_UPSTREAM = new ConfigError({
  message: "No upstream is configured. Pass --upstream URL (such as http://127.0.0.1:8000/v1), " +
    "list upstreams in sluice.yaml, or try --demo.",
});

const serveUntil = Effect.fnUntraced(
  function* (ended: Effect.Effect<unknown>, loaded: LoadedConfig, demo: boolean) {
    const isDemo = Record.isEmptyReadonlyRecord(loaded.settings.upstreams);
    if (isDemo && !demo) return yield* NO_UPSTREAM;
    yield* warnOfExposure(loaded);
    yield* exportTraces(process.env);

    const config = isDemo ? yield* withDemo(loaded.config) : loaded.config;
    const services = yield* Layer.build(
      Gateway.layer(config, { services: ImageBudget.layerExclusive }),
    );
    const url = yield* Effect.provide(Effect.zipLeft(serveHttp, drainOnSigterm), services);
    yield* Console.log(`listening on ${url}`);
    if (isDemo) yield* Console.log(demoBanner(url));
    yield* ended;
  },
  Effect.scoped,
);

const run = Effect.fnUntraced(function* (flags: ConfigFlags, demo: boolean) {
  const npmStartEnded = yield* watchNpmStart;
  const loaded = yield* loadConfig(flags, process.env);
  const { logLevel } = loaded.settings;
  yield* serveUntil(npmStartEnded, loaded, demo).pipe(logLevel ? withLogLevel(logLevel) : identity);
});

export const serve = Command.make(
  "serve",
  { flags: configFlags, demo: demoFlag },
  ({ flags, demo }) => run(flags, demo),
).pipe(Command.withDescription("Serve the Responses API over HTTP."));
