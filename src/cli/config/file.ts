// Reads a YAML or JSON config file. Errors never quote the file, since a line may hold a secret.
import { FileSystem } from "@effect/platform";
import { Effect, Either, Option } from "effect";
import * as jsonc from "jsonc-parser";
import { type Document, type ErrorCode, isPair, isScalar, parseDocument, visit } from "yaml";
import { ConfigError } from "../../domain/errors.ts";
import { isObject, type JsonObject } from "../../domain/json.ts";
import { describeCause, quote } from "../../domain/text.ts";

const DEFAULT_FILES = ["sluice.yaml", "sluice.yml", "sluice.json", "sluice.jsonc"];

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

    const keys = yield* readTextFile(path).pipe(
      Effect.flatMap(isJsonFile(path) ? parseJsonc : parseYaml),
      Effect.map((value) => value ?? {}),
      Effect.filterOrFail(isObject, () => "it must hold keys, such as 'upstreams'."),
      Effect.mapError((reason) => new ConfigError({ message: `${path}: ${reason}` })),
    );
    return { path, keys };
  });

export const isJsonFile = (path: string): boolean => /\.jsonc?$/i.test(path);

/** Reads UTF-8, or fails with the reason. Another encoding would silently garble paths and keys. */
export const readTextFile = (path: string): Effect.Effect<string, string, FileSystem.FileSystem> =>
  FileSystem.FileSystem.pipe(
    Effect.flatMap((fs) => fs.readFile(path)),
    Effect.mapError((error) => `it cannot be read (${describeCause(error)}).`),
    Effect.tryMap({
      try: (bytes) => new TextDecoder("utf-8", { fatal: true }).decode(bytes),
      catch: () => "it is not UTF-8 text. Save it as UTF-8.",
    }),
  );

/** Values under these keys are always text: `1.10` and `007` must not become 1.1 and 7. */
const TEXT_KEYS = ["args", "env", "headers", "apiKey", "models", "aliases", "tenants", "fallback"];

const parseYaml = (text: string): Either.Either<unknown, string> => {
  const document = parseDocument(text, { prettyErrors: false, merge: true });
  // To the parser an unknown tag is only a warning, and `!secret` would be read as empty text.
  const error = document.errors[0] ??
    document.warnings.find(({ code }) => code === "TAG_RESOLVE_FAILED");
  const typo = findTypo(document);
  if (typo && typo[0] < (error?.pos[0] ?? Infinity)) return errorAt(text, ...typo);
  if (error) {
    return errorAt(text, error.pos[0], YAML_MESSAGES[error.code] ?? withoutExcerpt(error.message));
  }
  visit(document, {
    Scalar: (_, scalar, ancestors) => {
      if (typeof scalar.value !== "number" && typeof scalar.value !== "boolean") return;
      const [block, , key = ""] = ancestors.filter(isPair).map(({ key }) => String(key));
      if (block === "apiKeys" || TEXT_KEYS.includes(key)) scalar.value = scalar.source;
    },
  });
  return Either.try({ try: (): unknown => document.toJS(), catch: describeCause });
};

const YAML_MESSAGES: Partial<Record<ErrorCode, string>> = {
  MULTIPLE_DOCS: "a second document starts here",
  TAG_RESOLVE_FAILED: "text that starts with ! needs quotes",
  BAD_ALIAS: "text that starts with * or & needs quotes",
  BAD_DQ_ESCAPE: "a backslash in double quotes must be doubled. Single quotes need no such thing",
};

/** Some messages end with a colon and the text that was found. */
const withoutExcerpt = (message: string) => message.replace(/(?<=\w): .*/s, "");

/** Finds typos that still parse. A later error would quote their text as an anchor or a key. */
const findTypo = (document: Document) => {
  const typos: Array<readonly [offset: number, reason: string]> = [];
  visit(document, {
    Alias: (_, alias) => {
      if (alias.resolve(document)) return;
      typos.push([alias.range?.[0] ?? 0, "text that starts with * needs quotes"]);
    },
    Pair: (_, { key, value }) => {
      if (value !== null || !isScalar(key) || !String(key.value).includes(":")) return;
      typos.push([key.range?.[0] ?? 0, "the colon after a key needs a space after it"]);
    },
  });
  return typos[0];
};

/** JSON with comments and trailing commas. */
const parseJsonc = (text: string): Either.Either<unknown, string> => {
  const errors: Array<jsonc.ParseError> = [];
  const tree = jsonc.parseTree(text, errors, { allowTrailingComma: true, allowEmptyContent: true });
  const [error] = errors;
  if (error) {
    const code = jsonc.printParseErrorCode(error.error);
    return errorAt(text, error.offset, JSON_MESSAGES[code] ?? camelCaseToWords(code));
  }
  const [repeated] = tree ? repeatedKeys(tree) : [];
  return repeated
    ? errorAt(text, repeated.offset, `${quote(String(repeated.value))} is given twice`)
    : Either.right(tree && jsonc.getNodeValue(tree));
};

const BACKSLASH = "a backslash in JSON must be doubled, as in C:\\\\Users";

const JSON_MESSAGES: Readonly<Record<string, string>> = {
  InvalidSymbol: "this is not JSON. Keys and text need straight double quotes",
  InvalidEscapeCharacter: BACKSLASH,
  InvalidUnicode: BACKSLASH,
};

const camelCaseToWords = (code: string) => code.replace(/\B[A-Z]/g, " $&").toLowerCase();

/** Pasting a second `mcpServers` block would otherwise lose the first. */
const repeatedKeys = ({ type, children = [] }: jsonc.Node): ReadonlyArray<jsonc.Node> => {
  const keys = type === "object"
    ? children.flatMap((property) => property.children?.[0] ?? [])
    : [];
  return [
    ...keys.filter((key) => keys.find(({ value }) => value === key.value) !== key),
    ...children.flatMap(repeatedKeys),
  ];
};

/** Mistakes from copying off a web page, for which the parsers' own messages are misleading. */
const PASTE_ERRORS: ReadonlyArray<readonly [RegExp, string]> = [
  [/^\s*```/, "this line is a Markdown fence. Remove it"],
  [/^[^"']*\u00A0/, "this line has a no-break space. Type a plain one"],
];

const errorAt = (text: string, offset: number, reason: string) => {
  const before = text.slice(0, offset).split("\n");
  const line = text.split("\n")[before.length - 1] ?? "";
  const cause = PASTE_ERRORS.find(([pattern]) => pattern.test(line))?.[1] ?? reason;
  const column = (before.at(-1)?.length ?? 0) + 1;
  return Either.left(`line ${before.length}, column ${column}: ${cause}.`);
};
