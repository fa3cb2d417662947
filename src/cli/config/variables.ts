import { Either } from "effect";
import { formatPath, type Path } from "../../domain/decode.ts";
import { isObject } from "../../domain/json.ts";

export type Environment = Readonly<Record<string, string | undefined>>;

/** `${NAME}`, editors' `${env:NAME}`, `${NAME:-fallback}`, or `$${` for a literal `${`. */
const REFERENCE = /\$\$\{|\$\{(?:env:)?((?:input:)?[A-Za-z_]\w*(?:-\w+)*)(?::-([^}]*))?\}/g;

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
  return Either.all(Object.fromEntries(
    Object.entries(value).map(([key, item]) => [key, expandVariables(item, env, [...path, key])]),
  ));
};

const expandText = (text: string, env: Environment, path: Path) => {
  const unset: Array<string> = [];
  const expanded = text.replace(REFERENCE, (_, name?: string, fallback?: string) => {
    if (name === undefined) return "${";
    const value = fallback === undefined ? env[name] : env[name] || fallback;
    if (value === undefined) unset.push(name);
    return value ?? "";
  });
  return unset.length === 0
    ? Either.right(expanded)
    : Either.left(`${formatPath(path)} uses the variable ${unset.join(", ")}, which is not set.`);
};
