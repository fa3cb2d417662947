import { text } from "node:stream/consumers";
import { Effect } from "effect";
import { DEFAULT_TENANT } from "../../domain/caller.ts";
import type { Settings } from "../../domain/config/schema.ts";
import { settingsFor } from "../../domain/config/tenants.ts";
import { ConfigError, type GatewayError } from "../../domain/errors.ts";
import type { Typed } from "../../domain/responses/fields.ts";
import { abbreviate, quote } from "../../domain/text.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import type { LoadedConfig } from "../config/load.ts";
import { divertLogs } from "../logging.ts";
import { flagIn } from "../stray_flag.ts";

const misuse = (message: string) => new ConfigError({ message });

/** The words, or with none standard input. Never both: a script's input may stay open for ever. */
export const readPrompt = (words: ReadonlyArray<string>): Effect.Effect<string, ConfigError> =>
  Effect.gen(function* () {
    // The argument parser takes a flag that it cannot use for a word.
    const flag = words.map(flagIn).find(Boolean);
    if (flag !== undefined) {
      return yield* misuse(`${quote(flag)} lacks its value or is repeated. See sluice run --help.`);
    }
    const given = words.join(" ");
    const isPiped = given === "-" || (words.length === 0 && !process.stdin.isTTY);
    const prompt = isPiped ? yield* Effect.promise(() => text(process.stdin)) : given;
    return prompt.trim() === ""
      ? yield* misuse('There is no prompt. Give one, as in: sluice run "Say hello"')
      : prompt;
  });

/** The model to ask when none is named. Of several, the first could be anything, at any price. */
export const onlyModel = (
  { upstreams }: Settings,
): Effect.Effect<string, ConfigError | GatewayError, Upstream> =>
  Effect.gen(function* () {
    const { models } = yield* Upstream;
    // A lone upstream's failure is the command's own, and would be told twice.
    const isLone = Object.keys(upstreams).length === 1;
    const ids = (yield* isLone ? divertLogs(() => undefined)(models) : models).map(({ id }) => id);
    const aliases = Object.values(upstreams).flatMap(({ aliases }) => Object.keys(aliases));
    const own = ids.filter((id) => !aliases.includes(id));
    const [only, ...others] = own.length > 0 ? own : ids;
    if (only !== undefined && others.length === 0) return only;
    const choice = only === undefined
      ? "none is listed"
      : `there are ${abbreviate(ids.join(", "), 500)}`;
    return yield* misuse(`Name a model with --model: ${choice}.`);
  });

/**
 * A tool for each configured server. One whose config says nothing of approval, as in an editor's
 * file, is treated as the editor would treat it: a call that may write is asked about.
 */
export const toolsOf = ({ config, settings }: LoadedConfig): ReadonlyArray<Typed> =>
  Object.entries(settingsFor(DEFAULT_TENANT)(settings).mcpServers).map(([label, { attach }]) => ({
    type: "mcp",
    server_label: label,
    require_approval: attach || config.mcpServers?.[label]?.requireApproval != null
      ? "never"
      : { never: { read_only: true } },
  }));
