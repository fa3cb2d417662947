import { Effect, Number, Stream } from "effect";
import type { Settings, UpstreamConfig } from "../../domain/config/schema.ts";
import { ConfigError } from "../../domain/errors.ts";
import { counted } from "../../domain/text.ts";
import { Config } from "../../services/config.ts";
import { Store } from "../../services/store/store.ts";
import type { LoadedConfig } from "../config/load.ts";
import { ExitCode } from "../exit_code.ts";
import type { CheckFlags } from "../flags.ts";
import { type Screen, withScreen } from "../screen.ts";
import {
  checkServable,
  type CommandEffect,
  type Startup,
  UPSTREAM_ADVICE,
  withStartup,
} from "../startup.ts";
import { describeStore, storeLayer } from "../store.ts";
import { checkMcpServer } from "./mcp_server.ts";
import {
  checkModels,
  configuredWindow,
  findWindows,
  type NamedModels,
  routeModelFlag,
  type Show,
} from "./models.ts";
import { checkUpstream } from "./replicas.ts";
import { type CheckResult, countFailures, fail, formatResult, ok } from "./result.ts";
import { checkRoutes, type Listed, modelsAsFallback } from "./routes.ts";
import { checkToolSizes } from "./tool_sizes.ts";

const CONCURRENCY = 8;

/** A key of the config, and the check of what it configures. */
type Check = readonly [key: string, run: Effect.Effect<CheckResult, never, Config>];

/** `sluice check`: runs every check, even if some fail. */
export const check = (flags: CheckFlags): CommandEffect<ExitCode> =>
  withScreen((screen) =>
    withStartup(
      flags,
      (startup) =>
        Effect.provideService(checkAll(flags, startup, screen), Config, startup.settings),
    )
  );

const checkAll = Effect.fnUntraced(function* (flags: CheckFlags, startup: Startup, screen: Screen) {
  yield* checkServable(startup);
  if (flags.noModels && flags.model !== undefined) {
    return yield* new ConfigError({ message: "--model and --no-models cannot be used together." });
  }
  const named = flags.model === undefined ? undefined : yield* routeModelFlag(flags.model, startup);

  const parts = yield* reportParts(checksOf(startup), screen);
  const listed: Listed = (name) => parts.get(`upstreams.${name}`)?.server?.models ?? [];
  for (const line of checkRoutes(startup.settings, listed)) screen.print(formatResult(...line));

  const working = workingUpstreams(startup.settings, parts, listed);
  // The models come last, since they can be slow. The demo's follows a script, whatever it is asked.
  const upstreams = flags.noModels || startup.isDemo ? [] : [...working];
  const show = showOn(screen);
  const models = (yield* Effect.forEach(
    upstreams,
    (upstream) => checkModels(upstream, named?.get(upstream[0]), startup, show),
  )).flat();
  if (named !== undefined && upstreams.length > 0 && models.length === 0) {
    models.push(yield* show("--model", Effect.succeed(NO_MATCH)));
  }
  // After the models, since a server that loads them on demand gives only a loaded one's window.
  yield* reportToolSizes(startup.settings, parts, working, named, screen);

  const failures = Number.sumAll([...parts.values(), ...models].map(countFailures));
  const summary = failures === 0 ? "Nothing failed." : `${counted(failures, "part")} to mend.`;
  screen.print(`\n${summary}\n`);
  return failures === 0 ? ExitCode.ok : ExitCode.failed;
});

/**
 * The upstreams whose models can be tried. Each is narrowed to one server that works, and also
 * serves the models that it has as a fallback.
 */
const workingUpstreams = (
  settings: Settings,
  parts: ReadonlyMap<string, CheckResult>,
  listed: Listed,
): ReadonlyMap<string, UpstreamConfig> =>
  new Map(
    Object.entries(settings.upstreams).flatMap(([name, config]) => {
      const server = parts.get(`upstreams.${name}`)?.server;
      if (server === undefined) return [];
      const asFallback = modelsAsFallback(settings, [name, config], listed)
        .filter((model) => server.models.length === 0 || server.models.includes(model));
      const models = [...config.models, ...asFallback];
      return [[name, { ...config, url: server.url, replicas: undefined, models }] as const];
    }),
  );

/** These lines can warn, but never fail. */
const reportToolSizes = Effect.fnUntraced(function* (
  settings: Settings,
  parts: ReadonlyMap<string, CheckResult>,
  working: ReadonlyMap<string, UpstreamConfig>,
  named: NamedModels | undefined,
  screen: Screen,
) {
  const listed = new Map(
    Object.keys(settings.mcpServers).flatMap((label) => {
      const tools = parts.get(`mcpServers.${label}`)?.tools;
      return tools ? [[label, tools] as const] : [];
    }),
  );
  if (listed.size === 0) return;
  const windows = yield* Effect.forEach(
    Object.entries(settings.upstreams),
    ([name, config]) => {
      const narrowed = working.get(name);
      return narrowed
        ? findWindows([name, narrowed], named?.get(name))
        : Effect.succeed([configuredWindow([name, config])]);
    },
  );
  for (const [key, result] of checkToolSizes(settings, listed, windows.flat())) {
    screen.print(formatResult(key, result));
  }
});

const NO_MATCH = fail("It matches no model.", "Name a model that an upstream lists.");

const checksOf = ({ path, settings }: LoadedConfig): ReadonlyArray<Check> => {
  const upstreams = Object.entries(settings.upstreams)
    .map(([name, config]): Check => [`upstreams.${name}`, checkUpstream(name, config)]);
  const servers = Object.entries(settings.mcpServers)
    .map(([label, config]): Check => [`mcpServers.${label}`, checkMcpServer(label, config)]);
  const noUpstream = Effect.succeed(fail("No upstream is configured.", UPSTREAM_ADVICE));
  return [
    ["config", Effect.succeed(ok(path ?? "no file, only flags and variables"))],
    ...upstreams.length > 0 ? upstreams : [["upstreams", noUpstream] as const],
    ...servers,
    ["store", checkStore(settings)],
  ];
};

/** Runs the checks at once, prints their results in order, and gives them by key. */
const reportParts = (checks: ReadonlyArray<Check>, screen: Screen) =>
  Stream.fromIterable(checks).pipe(
    Stream.mapEffect(([key, run]) => Effect.map(run, (result) => [key, result] as const), {
      concurrency: CONCURRENCY,
    }),
    Stream.zipWithIndex,
    Stream.tap(([[key, result], i]) =>
      Effect.sync(() => {
        screen.print(formatResult(key, result));
        const next = checks[i + 1];
        screen.status(next && `Trying ${next[0]}`);
      })
    ),
    Stream.map(([entry]) => entry),
    Stream.runCollect,
    Effect.map((entries) => new Map(entries)),
  );

const showOn = (screen: Screen): Show =>
  Effect.fnUntraced(function* (key, run) {
    screen.status(`Trying ${key}`);
    const result = yield* run;
    screen.status(undefined);
    screen.print(formatResult(key, result));
    return result;
  });

const checkStore = ({ store }: Settings): Effect.Effect<CheckResult, never, Config> =>
  Effect.flatMap(Store, ({ ping }) => ping).pipe(
    Effect.provide(storeLayer),
    Effect.match({
      onSuccess: () => ok(describeStore(store)),
      onFailure: ({ message }) => fail(message.replace(/^store: /, ""), storeAdvice(store)),
    }),
  );

const storeAdvice = (store: Settings["store"]) =>
  store._tag === "Postgres"
    ? "Start PostgreSQL, or correct the URL's host, database, user or password."
    : "Name a file that this user can write, as in --store sqlite:sluice.db.";
