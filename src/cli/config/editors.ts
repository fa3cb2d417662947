import { resolve } from "node:path";
import { parseEnv } from "node:util";
import type { FileSystem } from "@effect/platform";
import { Effect, Option, Record, Schema } from "effect";
import { describeIssue } from "../../domain/config/decode.ts";
import { Flag, optional, withDefault } from "../../domain/config/fields.ts";
import { decode } from "../../domain/decode.ts";
import { asObject, isObject, type JsonObject, withoutEmpty } from "../../domain/json.ts";
import { Name } from "../../domain/responses/fields.ts";
import { readTextFile } from "./file.ts";
import { type Environment, expandVariables } from "./variables.ts";

/** The keys of a server that only a file can have. They are spent here. */
export const FileServerKeys = Schema.Struct({
  disabled: withDefault(Flag, false, "Leaves the server out."),
  envFile: optional(Name, "A file of NAME=VALUE lines to add to env."),
});

/** They mean something only inside an editor, and the server runs the same without them. */
const IGNORED = ["name", "description", "version", "gallery", "dev", "autoApprove", "alwaysAllow"];

const NO_OAUTH = "Sluice cannot sign in with OAuth. Put a token in 'headers'";
const NO_SANDBOX = "Sluice has no sandbox. Remove this key to run the server without one";

/** To ignore one of these would be to run the server on terms that its user did not set. */
const REFUSED = { oauth: NO_OAUTH, auth: NO_OAUTH, sandboxEnabled: NO_SANDBOX };

const SPENT = [...Object.keys({ ...FileServerKeys.fields, ...REFUSED }), ...IGNORED, "sandbox"];

/** A server as a file gives it, in the form that the gateway takes. None if it is disabled. */
export const readServer = (
  label: string,
  written: JsonObject,
  variables: Environment,
  workspace: string | undefined,
): Effect.Effect<Option.Option<JsonObject>, string, FileSystem.FileSystem> =>
  Effect.gen(function* () {
    const path = ["mcpServers", label];
    const expand = (keys: JsonObject) =>
      Effect.map(expandVariables(keys, variables, path), asObject);
    const fileKeys = (keys: JsonObject) =>
      Effect.flatMap(expand(keys), (expanded) =>
        Effect.mapError(
          decode(FileServerKeys, expanded),
          (fault) => describeIssue({ ...fault, path: [...path, ...fault.path] }),
        ));

    // First and alone, since the variables of a disabled server need not be set.
    if ((yield* fileKeys({ disabled: written.disabled })).disabled) return Option.none();
    const refusal = Object.entries(REFUSED).find(([key]) => written[key]);
    if (refusal) {
      return yield* Effect.fail(
        `${[...path, refusal[0]].join(".")}: ${refusal[1]}, or set 'disabled'.`,
      );
    }
    const { envFile } = yield* fileKeys({ envFile: written.envFile });
    const fromFile = envFile === undefined ? {} : parseEnv(
      yield* Effect.mapError(
        readTextFile(resolve(workspace ?? ".", envFile)),
        (why) => `${path.join(".")}.envFile: ${why}`,
      ),
    );
    const server = yield* expand(Record.filter(written, (_, key) => !SPENT.includes(key)));
    const env = server.env ?? {};
    return Option.some(
      server.command === undefined ? server : {
        cwd: workspace,
        ...server,
        // In VS Code, null unsets a variable.
        env: isObject(env) ? withoutEmpty({ ...fromFile, ...env }) : env,
      },
    );
  });
