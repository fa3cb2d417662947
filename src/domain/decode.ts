// Decodes with Schema, and reduces the issues that it reports to the one a user most needs to see.
import { Either, Option, ParseResult, Schema, SchemaAST } from "effect";
import type { AST } from "effect/SchemaAST";
import { isObject, parseJsonOrThrow, rounded, stringifyJson } from "./json.ts";

export type Path = ReadonlyArray<PropertyKey>;

/** Why a schema rejected a value, and where in the value. */
export type DecodeIssue =
  | { readonly _tag: "Missing"; readonly path: Path }
  | { readonly _tag: "Unknown"; readonly path: Path; readonly known: ReadonlyArray<string> }
  | {
    readonly _tag: "WrongType" | "WrongValue";
    readonly path: Path;
    readonly expected: string;
    readonly actual: unknown;
    /** From the schema's `identifier`, on a refinement that has an error code of its own. */
    readonly code?: string;
  };

/** Decodes a value, or gives the most specific issue in it. */
export const decode = <A, I>(
  schema: Schema.Schema<A, I>,
  value: unknown,
  options?: SchemaAST.ParseOptions,
): Either.Either<A, DecodeIssue> =>
  ParseResult.decodeUnknownEither(schema)(value, options)
    .pipe(Either.mapLeft((issue) => reduceIssue(issue, [], schema.ast)));

/** Like `Schema.parseJson`, but it rounds no number. */
export const fromJson = <A, I>(schema: Schema.Schema<A, I>): Schema.Schema<A, string> =>
  Schema.transformOrFail(Schema.String, schema, {
    strict: false,
    decode: (text, _, ast) =>
      ParseResult.try({
        try: () => parseJsonOrThrow(text),
        catch: () => new ParseResult.Type(ast, text, "It is not JSON."),
      }),
    encode: (value) => ParseResult.succeed(stringifyJson(value)),
  });

export const formatPath = (path: Path): string =>
  path.map((key, i) => typeof key === "number" ? `[${key}]` : `${i > 0 ? "." : ""}${String(key)}`)
    .join("");

/** Names the kind of a value and not the value, which may be a secret. */
export const kindOf = (value: unknown): string => {
  if (value === null || value === undefined) return "null";
  if (Array.isArray(value)) return "an array";
  return isObject(value) ? "an object" : `a ${typeof rounded(value)}`;
};

const reduceIssue = (issue: ParseResult.ParseIssue, path: Path, parent: AST): DecodeIssue => {
  switch (issue._tag) {
    case "Pointer":
      return reduceIssue(issue.issue, path.concat(issue.path), parent);
    case "Missing":
      return { _tag: "Missing", path };
    case "Unexpected": {
      const known = SchemaAST.getPropertySignatures(parent).map(({ name }) => String(name));
      return { _tag: "Unknown", path, known };
    }
    case "Refinement":
    case "Transformation": {
      const code = Option.getOrUndefined(SchemaAST.getIdentifierAnnotation(issue.ast));
      return issue.kind === "Predicate" || issue.kind === "Transformation"
        ? { _tag: "WrongValue", path, ...mismatch(issue), code }
        : reduceIssue(issue.issue, path, issue.ast);
    }
    case "Composite": {
      const issues = [issue.issues].flat().map((inner) => reduceIssue(inner, path, issue.ast));
      // Of a union's members, the one that matched furthest is probably the one that was meant.
      const best = issues.reduce((a, b) => specificity(b) > specificity(a) ? b : a);
      return best._tag === "WrongType" && best.path.length === path.length
        ? { _tag: "WrongType", path, ...mismatch(issue) }
        : best;
    }
    case "Type":
    case "Forbidden":
      return { _tag: "WrongType", path, ...mismatch(issue) };
  }
};

const specificity = (issue: DecodeIssue): number =>
  issue.path.length * 2 + (issue._tag === "WrongValue" ? 1 : 0);

const mismatch = ({ ast, actual }: { readonly ast: AST; readonly actual: unknown }) => ({
  actual,
  expected: [...new Set(expectations(ast))].join(" or "),
});

const expectations = (ast: AST): ReadonlyArray<string> => {
  switch (ast._tag) {
    case "Union":
      return ast.types.flatMap(expectations);
    case "UndefinedKeyword":
      return [];
    case "Literal":
      return ast.literal === null ? [] : [`'${String(ast.literal)}'`];
    case "TupleType":
      return ["an array"];
    case "TypeLiteral":
      return ["an object"];
    default:
      return Option.match(SchemaAST.getDescriptionAnnotation(ast), {
        onSome: (description) => [description],
        onNone: () => ast._tag === "Transformation" ? expectations(ast.from) : [String(ast)],
      });
  }
};
