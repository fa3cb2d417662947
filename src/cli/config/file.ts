import { FileSystem } from "@effect/platform";
import { Effect, Either, Option } from "effect";
import * as jsonc from "jsonc-parser";
import { parseDocument } from "yaml";
import { ConfigError } from "../../domain/errors.ts";
import { isObject, type JsonObject } from "../../domain/json.ts";
import { describeCause } from "../../domain/text.ts";

const DEFAULT_FILES = ["sluice.yaml", "sluice.yml", "sluice.json"];

export interface ConfigFile {
  readonly path: string;
  readonly keys: JsonObject;
}

/** Reads the named config file, or else the default one if there is one. */
export const readConfigFile = (
  named: string | undefined,
): Effect.Effect<ConfigFile | undefined, ConfigError, FileSystem.FileSystem> =>
  Effect.gen(function* () {
    const fs = yield* FileSystem.FileSystem;
    const exists = (path: string) => Effect.orElseSucceed(fs.exists(path), () => false);
    const path = named ?? Option.getOrUndefined(yield* Effect.findFirst(DEFAULT_FILES, exists));
    if (path === undefined) return undefined;

    const keys = yield* fs.readFileString(path).pipe(
      Effect.mapError((error) => `it cannot be read (${describeCause(error)}).`),
      Effect.flatMap(/\.jsonc?$/i.test(path) ? parseJsonc : parseYaml),
      Effect.map((value) => value ?? {}),
      Effect.filterOrFail(isObject, () => "it must hold keys, such as 'upstreams'."),
      Effect.mapError((why) => new ConfigError({ message: `${path}: ${why}` })),
    );
    return { path, keys };
  });

// Neither parser's excerpt of the file is shown, since the line may hold a secret.

const parseYaml = (text: string): Either.Either<unknown, string> => {
  const document = parseDocument(text, { prettyErrors: false, merge: true });
  const [error] = document.errors;
  return error
    ? Either.left(`${position(text, error.pos[0])}: ${error.message}.`)
    : Either.try({ try: (): unknown => document.toJS(), catch: describeCause });
};

const parseJsonc = (text: string): Either.Either<unknown, string> => {
  const errors: Array<jsonc.ParseError> = [];
  const options = { allowTrailingComma: true, allowEmptyContent: true };
  const value: unknown = jsonc.parse(text, errors, options);
  const [error] = errors;
  return error
    ? Either.left(`${position(text, error.offset)}: ${jsonc.printParseErrorCode(error.error)}.`)
    : Either.right(value);
};

const position = (text: string, offset: number): string => {
  const lines = text.slice(0, offset).split("\n");
  return `line ${lines.length}, column ${(lines.at(-1)?.length ?? 0) + 1}`;
};
