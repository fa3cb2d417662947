import { Either, Record } from "effect";
import { formatPath, type Path } from "../../domain/decode.ts";
import { isObject } from "../../domain/json.ts";

export type Environment = Readonly<Record<string, string | undefined>>;

/** `${NAME}`, `${NAME:-fallback}`, editors' `${env:NAME}` and the like, or `$${` for `${`. */
const REFERENCE =
  /\$\$\{|\$\{(?:env:)?((?:input|config|command|workspaceFolder):[^:}]+|[A-Za-z_]\w*(?:-\w+)*|\/)(?::-([^}]*))?\}/g;

/** VS Code prompts for `${input:ID}`. Sluice reads it from `SLUICE_INPUT_ID` instead. */
const variableFor = (name: string): string | undefined =>
  name.startsWith("input:") ? `SLUICE_${name.toUpperCase().replace(/\W/g, "_")}` : undefined;

/**
 * Expands the variables in a parsed file's strings. Doing so after parsing means that no value can
 * change the file's structure.
 */
export const expandVariables = (
  value: unknown,
  env: Environment,
  path: Path = [],
): Either.Either<unknown, string> => {
  if (typeof value === "string") return expandText(value, env, path);
  if (Array.isArray(value)) {
    return Either.all(value.map((item, i) => expandVariables(item, env, [...path, i])));
  }
  if (!isObject(value)) return Either.right(value);
  return Either.all(Record.map(value, (item, key) => expandVariables(item, env, [...path, key])));
};

const expandText = (text: string, env: Environment, path: Path) => {
  const unset: Array<string> = [];
  const expanded = text.replace(REFERENCE, (_, name?: string, fallback?: string) => {
    if (name === undefined) return "${";
    const given = env[variableFor(name) ?? name] ?? env[name];
    const value = fallback === undefined ? given : given || fallback;
    if (value === undefined) unset.push(name);
    return value ?? "";
  });
  const [name] = unset;
  if (name === undefined) return Either.right(expanded);
  const variable = variableFor(name);
  return Either.left(
    `${formatPath(path)} uses the variable ${name}, which is not set.` +
      (variable === undefined ? "" : ` Give its value in ${variable}.`),
  );
};
