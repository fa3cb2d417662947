import type { FileSystem } from "@effect/platform";
import { Effect, Stream } from "effect";
import type { ConfigError } from "../../domain/errors.ts";
import { counted } from "../../domain/text.ts";
import { Config } from "../../services/config.ts";
import { ExitCode } from "../exit_code.ts";
import type { ConfigFlags } from "../flags.ts";
import { type Screen, withScreen } from "../screen.ts";
import {
  checkServable,
  lacksUpstream,
  NAME_AN_UPSTREAM,
  type SetUp,
  withSetUp,
} from "../startup.ts";
import { checkMcpServer } from "./mcp_server.ts";
import { fail, type Finding, formatFinding, ok } from "./result.ts";
import { checkStore } from "./store.ts";
import { checkUpstream } from "./upstream.ts";

const AT_ONCE = 8;

/** A part, by its key in the config, and the way to try it. */
type Part = readonly [key: string, trial: Effect.Effect<Finding, never, Config>];

/** `sluice check`: tries every part, whichever of the others fail. */
export const check = (
  flags: ConfigFlags,
): Effect.Effect<ExitCode, ConfigError, FileSystem.FileSystem> =>
  withScreen((screen) =>
    withSetUp(flags, (setUp) =>
      checkServable(setUp).pipe(
        Effect.zipRight(report(partsOf(setUp), screen)),
        Effect.provideService(Config, setUp.settings),
      ))
  );

const partsOf = (setUp: SetUp): ReadonlyArray<Part> => {
  const { path, settings } = setUp;
  const each = <A>(
    key: string,
    configs: Readonly<Record<string, A>>,
    trial: (name: string, config: A) => Part[1],
  ) =>
    Object.entries(configs).map(([name, config]): Part => [`${key}.${name}`, trial(name, config)]);
  const noUpstream: Part = [
    "upstreams",
    Effect.succeed(fail("No upstream is configured.", NAME_AN_UPSTREAM)),
  ];
  return [
    ["config", Effect.succeed(ok(path ?? "no file, only flags and variables"))],
    ...lacksUpstream(setUp) ? [noUpstream] : each("upstreams", settings.upstreams, checkUpstream),
    ...each("mcpServers", settings.mcpServers, checkMcpServer),
    ["store", checkStore(settings)],
  ];
};

const report = Effect.fnUntraced(function* (parts: ReadonlyArray<Part>, screen: Screen) {
  const failures = yield* Stream.fromIterable(parts).pipe(
    Stream.mapEffect(([key, trial]) => Effect.map(trial, (finding) => ({ key, finding })), {
      concurrency: AT_ONCE,
    }),
    Stream.zipWithIndex,
    Stream.tap(([{ key, finding }, i]) =>
      Effect.sync(() => {
        screen.print(formatFinding(key, finding));
        const next = parts[i + 1];
        screen.status(next && `Trying ${next[0]}`);
      })
    ),
    Stream.filter(([{ finding }]) => finding.verdict === "fail"),
    Stream.runCount,
  );
  screen.print(
    failures === 0 ? "\nNothing failed.\n" : `\n${counted(failures, "part")} to mend.\n`,
  );
  return failures === 0 ? ExitCode.ok : ExitCode.failed;
});
