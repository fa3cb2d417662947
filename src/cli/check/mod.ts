import { Effect, Number, Stream } from "effect";
import type { Settings, UpstreamConfig } from "../../domain/config/schema.ts";
import { ConfigError } from "../../domain/errors.ts";
import { counted } from "../../domain/text.ts";
import {
  type Checked,
  findWindows,
  listedBy,
  type WorkingUpstream,
  workingUpstreams,
} from "../../pipeline/check/models.ts";
import { type CheckResult, fail, ok, warn } from "../../pipeline/check/result.ts";
import { checkRoutes } from "../../pipeline/check/routes.ts";
import { storeFailure } from "../../pipeline/check/store.ts";
import { checkToolSizes } from "../../pipeline/check/tool_sizes.ts";
import { checkUpstream } from "../../pipeline/check/upstream.ts";
import { Config } from "../../services/config.ts";
import { OLDER_FORMAT } from "../../services/store/sql/sql_store.ts";
import { Store } from "../../services/store/store.ts";
import { httpTransport } from "../../services/upstream/transport.ts";
import type { LoadedConfig } from "../config/load.ts";
import { ExitCode } from "../exit_code.ts";
import type { CheckFlags } from "../flags.ts";
import { sanitize, sanitizeOneLine } from "../sanitize.ts";
import { colorize, type Screen, withScreen } from "../screen.ts";
import {
  checkServable,
  type CommandEffect,
  type Startup,
  UPSTREAM_ADVICE,
  withStartup,
} from "../startup.ts";
import { describeStore, storeLayer } from "../store.ts";
import { checkMcpServer } from "./mcp_server.ts";
import { checkModels, chooseNamed, type NamedModels, routeModelFlag, type Show } from "./models.ts";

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
  const { settings } = startup;
  yield* checkServable(startup);
  if (flags.noModels && flags.model !== undefined) {
    return yield* new ConfigError({ message: "--model and --no-models cannot be used together." });
  }
  const named = flags.model === undefined
    ? undefined
    : yield* routeModelFlag(flags.model, settings);

  const parts = yield* reportParts(checksOf(startup), screen);
  const checked: Checked = (name) => parts.get(`upstreams.${name}`);
  for (const line of checkRoutes(settings, listedBy(checked))) screen.print(formatResult(...line));

  const working = workingUpstreams(settings, checked);
  // The models come last, since they can be slow. The demo's follows a script, whatever it is asked.
  const upstreams = flags.noModels || startup.isDemo ? [] : working;
  const show = showOn(screen);
  const models = (yield* Effect.forEach(
    upstreams,
    (upstream) => checkModels(upstream, named, startup.config, show),
  )).flat();
  if (named !== undefined && upstreams.length > 0 && models.length === 0) {
    models.push(yield* show("--model", Effect.succeed(NO_MATCH)));
  }
  // After the models, since a server that loads them on demand gives only a loaded one's window.
  yield* reportToolSizes(settings, parts, working, named, screen);

  const failures = Number.sumAll([...parts.values(), ...models].map(countFailures));
  const summary = failures === 0 ? "Nothing failed." : `${counted(failures, "part")} to mend.`;
  screen.print(`\n${summary}\n`);
  return failures === 0 ? ExitCode.ok : ExitCode.failed;
});

/** These lines can warn, but never fail. */
const reportToolSizes = Effect.fnUntraced(function* (
  settings: Settings,
  parts: ReadonlyMap<string, CheckResult>,
  working: ReadonlyArray<WorkingUpstream>,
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
  const choose = named && ((upstream: WorkingUpstream) => chooseNamed(upstream, named).asked);
  const windows = yield* findWindows(settings, working, yield* httpTransport, choose);
  for (const [key, result] of checkToolSizes(settings, listed, windows)) {
    screen.print(formatResult(key, result));
  }
}, Effect.scoped);

const NO_MATCH = fail("It matches no model.", "Name a model that an upstream lists.");

const checksOf = ({ path, settings }: LoadedConfig): ReadonlyArray<Check> => {
  const checkOverHttp = (name: string, config: UpstreamConfig) =>
    Effect.scoped(Effect.flatMap(httpTransport, (http) => checkUpstream(name, config, http)));
  const upstreams = Object.entries(settings.upstreams)
    .map(([name, config]): Check => [`upstreams.${name}`, checkOverHttp(name, config)]);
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
      onFailure: (error) =>
        error === OLDER_FORMAT
          ? warn(
            `${describeStore(store)}, in the format of an earlier release`,
            "Stop that release and back up the store. sluice serve will then upgrade it.",
          )
          : storeFailure(store, error.message),
    }),
  );

const COLORS = { ok: "green", warn: "yellow", fail: "red", skip: "gray" } as const;

const formatResult = (key: string, result: CheckResult): string => {
  const { status, message, advice, details = [] } = result;
  const [first = "", ...rest] = sanitize(message.replaceAll("\r", "")).split("\n");
  const adviceLines = advice?.split("\n").map((line) => `→ ${sanitize(line)}`) ?? [];
  const mark = colorize(process.stdout, COLORS[status], status.padEnd(4));
  const lines = [`${mark}  ${sanitizeOneLine(key)}: ${first}`, ...rest, ...adviceLines];
  return `${lines.join("\n      ")}\n${details.map((line) => formatResult(...line)).join("")}`;
};

/** A part whose details failed is mended by mending them, so it is not counted as well. */
const countFailures = ({ status, details = [] }: CheckResult): number =>
  details.filter(([, detail]) => detail.status === "fail").length || (status === "fail" ? 1 : 0);
