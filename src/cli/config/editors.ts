// Reads the MCP config files of Claude Desktop and Claude Code, Cursor, VS Code, Gemini CLI and
// opencode.
import { homedir } from "node:os";
import { basename, dirname, resolve, sep } from "node:path";
import { parseEnv } from "node:util";
import type { FileSystem } from "@effect/platform";
import { Effect, Either, Option, Record, Schema } from "effect";
import { distance } from "fastest-levenshtein";
import { describeIssue } from "../../domain/config/decode.ts";
import { Flag, optional, withDefault } from "../../domain/config/fields.ts";
import { ConfigKeys } from "../../domain/config/schema.ts";
import { decode } from "../../domain/decode.ts";
import {
  asArray,
  asObject,
  asString,
  isObject,
  type JsonObject,
  withoutEmpty,
} from "../../domain/json.ts";
import { Name } from "../../domain/responses/fields.ts";
import { readOAuth } from "./editor_oauth.ts";
import { readTextFile } from "./file.ts";
import { opencodeServers } from "./opencode.ts";
import { type Environment, expandVariables } from "./variables.ts";

/** A file's keys, with an editor's servers moved to where Sluice has them. */
interface EditorFile {
  readonly keys: JsonObject;
  /** The file's own name for `mcpServers`. */
  readonly serversKey: string;
  /** What VS Code would ask its user for. */
  readonly inputs: ReadonlyArray<JsonObject>;
  /** The editor's own settings. */
  readonly ignored: ReadonlyArray<string>;
  /** Whether it has servers, and no other key that looks like Sluice's. */
  readonly hasOnlyServers: boolean;
}

const OWN_KEYS = Object.keys(ConfigKeys.fields);

/** Claude Desktop's other settings, which are often pasted along with `mcpServers`. */
const PASTED_KEYS = ["globalShortcut", "preferences"];

/** Finds the servers: in `mcpServers`, VS Code's `servers`, or the `mcp` of it or of opencode. */
export const findServers = (file: JsonObject): Either.Either<EditorFile, string> => {
  const { mcpServers, servers, inputs, mcp, ...rest } = file;
  const blocks = Object.entries({
    mcpServers,
    servers,
    "mcp.servers": asObject(mcp).servers,
    mcp: opencodeServers(mcp),
  })
    .filter(([, block]) => block != null);
  if (blocks.length > 1) {
    return Either.left(`${blocks.map(([key]) => key).join(" and ")} both list servers. Keep one.`);
  }
  const [serversKey, block] = blocks[0] ?? ["mcpServers", undefined];
  // Any other use of `mcp` is kept, so that servers put directly under it are reported.
  const others = mcp === undefined || ["mcp", "mcp.servers"].includes(serversKey)
    ? rest
    : { ...rest, mcp };

  // Editors often add settings, so any file counts as theirs unless a key looks like Sluice's.
  const hasOnlyServers = block !== undefined && !Object.keys(others).some(resemblesOwnKey);
  const ignored = Object.keys(others).filter((key) =>
    key !== "$schema" && (hasOnlyServers || PASTED_KEYS.includes(key))
  );
  return Either.right({
    keys: { ...Record.filter(others, (_, key) => !ignored.includes(key)), mcpServers: block },
    serversKey,
    inputs: asArray(inputs ?? asObject(mcp).inputs).filter(isObject),
    ignored,
    hasOnlyServers,
  });
};

const resemblesOwnKey = (key: string): boolean =>
  key !== "$schema" && OWN_KEYS.some((own) => distance(key.toLowerCase(), own.toLowerCase()) <= 2);

/** The server keys that only a file can have. `readServer` applies and removes them. */
export const FileServerKeys = Schema.Struct({
  disabled: withDefault(Flag, false, "Leaves the server out."),
  envFile: optional(Name, "A file of NAME=VALUE lines to add to env."),
});

/** These matter only inside an editor, and the server runs the same without them. */
const IGNORED_KEYS = [
  "name",
  "description",
  "version",
  "gallery",
  "dev",
  "autoApprove",
  "alwaysAllow",
];

const FILE_ONLY_KEYS = [
  ...Object.keys(FileServerKeys.fields),
  ...IGNORED_KEYS,
  "sandbox",
  "sandboxEnabled",
];

interface FileOrigin {
  readonly workspace: string | undefined;
  readonly isEditorFile: boolean;
}

/** Converts a file's server entry to the gateway's own form. Returns `None` if it is disabled. */
export const readServer = (
  label: string,
  raw: JsonObject,
  variables: Environment,
  { workspace, isEditorFile }: FileOrigin,
): Effect.Effect<Option.Option<JsonObject>, string, FileSystem.FileSystem> =>
  Effect.gen(function* () {
    const path = ["mcpServers", label];
    const expand = (keys: JsonObject) =>
      Effect.map(expandVariables(keys, variables, path), asObject);
    const fileKeys = (keys: JsonObject) =>
      Effect.flatMap(expand(keys), (expanded) =>
        Effect.mapError(
          decode(FileServerKeys, expanded),
          (issue) => describeIssue({ ...issue, path: [...path, ...issue.path] }),
        ));

    // `disabled` is read first, since the variables of a disabled server need not be set.
    if ((yield* fileKeys({ disabled: raw.disabled })).disabled) return Option.none();
    // Ignoring it would run the server less safely than its user meant.
    if (raw.sandboxEnabled) {
      return yield* Effect.fail(
        `${path.join(".")}.sandboxEnabled: Sluice has no sandbox. Remove this key to run the ` +
          "server without one, or set 'disabled'.",
      );
    }
    const { envFile } = yield* fileKeys({ envFile: raw.envFile });
    const fromFile = envFile === undefined ? {} : parseEnv(
      yield* Effect.mapError(
        readTextFile(resolve(workspace ?? ".", envFile)),
        (reason) => `${path.join(".")}.envFile: ${reason}`,
      ),
    );
    const kept = yield* expand(Record.filter(raw, (_, key) => !FILE_ONLY_KEYS.includes(key)));
    const server = yield* Either.mapLeft(
      readOAuth(withUrl(kept), isEditorFile),
      (problem) => `${path.join(".")}.${problem}, or set 'disabled'.`,
    );
    if (server.command === undefined) return Option.some(server);
    const given = server.env ?? {};
    // In VS Code, null unsets a variable.
    const env = isObject(given) ? withoutEmpty({ ...fromFile, ...given }) : given;
    return Option.some({ cwd: workspace, ...server, env });
  });

/** Gemini CLI has a key of its own for streamable HTTP, which outranks its `url`. */
const withUrl = ({ httpUrl, ...server }: JsonObject): JsonObject =>
  httpUrl == null ? server : { ...server, url: httpUrl };

/** The project that an editor's file belongs to. One in the home folder serves every project. */
export const workspaceOf = (file: string): string | undefined => {
  const folder = dirname(resolve(file));
  const inProject = [".vscode", ".cursor"].includes(basename(folder));
  return inProject && dirname(folder) !== homedir() ? dirname(folder) : undefined;
};

/** The variables that VS Code and Cursor define, and the defaults of VS Code's inputs. */
export const editorVariables = (
  inputs: ReadonlyArray<JsonObject>,
  workspace = process.cwd(),
): Environment => ({
  workspaceFolder: workspace,
  workspaceFolderBasename: basename(workspace),
  userHome: homedir(),
  pathSeparator: sep,
  "/": sep,
  ...Object.fromEntries(
    inputs.map((input) => [`input:${asString(input.id)}`, asString(input.default) || undefined]),
  ),
});
