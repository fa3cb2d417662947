import type { FileSystem } from "@effect/platform";
import { Effect, Record } from "effect";
import { ConfigError } from "../../domain/errors.ts";
import { asObject, isObject, type JsonObject } from "../../domain/json.ts";
import { readServer } from "./editors.ts";
import { readLayout } from "./editors/layout.ts";
import { editorVariables, workspaceOf } from "./editors/workspace.ts";
import type { ConfigFile } from "./file.ts";
import { type Environment, expandVariables } from "./variables.ts";

/** What a file says, in the gateway's own keys and with its variables expanded. */
export interface Written {
  readonly keys: JsonObject;
  /** An editor's settings that are not about MCP servers. */
  readonly ignored: ReadonlyArray<string>;
  /** Makes an error that names the file, and the key as the file has it. */
  readonly blame: (message: string) => ConfigError;
}

export const NOTHING_WRITTEN: Written = {
  keys: {},
  ignored: [],
  blame: (message) => new ConfigError({ message }),
};

/** Reads a file of Sluice's own, or of Claude Desktop, Cursor or VS Code. */
export const interpret = (
  file: ConfigFile,
  env: Environment,
): Effect.Effect<Written, ConfigError, FileSystem.FileSystem> =>
  Effect.gen(function* () {
    const inFile = (message: string) => new ConfigError({ message: `${file.path}: ${message}` });
    const layout = yield* Effect.mapError(readLayout(file.keys), inFile);
    const blame = (message: string) => inFile(message.replace(/^mcpServers\b/, layout.serversKey));
    const workspace = workspaceOf(file.path);
    const variables = { ...env, ...editorVariables(layout.inputs, workspace) };

    const { mcpServers, ...rest } = layout.keys;
    const keys = asObject(yield* Effect.mapError(expandVariables(rest, variables), blame));
    // What has the wrong shape is left for the schema to report.
    const servers = !isObject(mcpServers) ? mcpServers : Record.getSomes(
      yield* Effect.all(Record.map(mcpServers, (server, label) =>
        isObject(server)
          ? Effect.mapError(readServer(label, server, variables, workspace), blame)
          : Effect.succeedSome(server))),
    );
    return { keys: { ...keys, mcpServers: servers }, ignored: layout.ignored, blame };
  });
