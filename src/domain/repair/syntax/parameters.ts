// Some formats write every value as plain text. The tool's schema says what that text is.
import { asArray, asObject, asString, isObject, type JsonObject, parseJson } from "../../json.ts";
import { parseLiteral } from "./literals.ts";

/** How many parts of a schema are read for one value. References may form a cycle. */
const MAX_PARTS = 64;

/** The parameters of one tool. */
export class Parameters {
  readonly #root: JsonObject;

  constructor(schema: unknown) {
    this.#root = asObject(schema);
  }

  has(key: string): boolean {
    return this.#schemasOf(key).length > 0;
  }

  required(): ReadonlyArray<string> {
    return asArray(this.#root.required).map(asString);
  }

  /** The JSON for a value that was written as `text`. It stays a string unless it is another type. */
  toJson(key: string, text: string): string {
    const types = new Set(this.#partsOf(this.#schemasOf(key)).flatMap(typesIn));
    const string = JSON.stringify(text);
    if (types.size === 0) return parseJson(text) === undefined ? string : text.trim();
    if (!types.has("string")) return parseLiteral(text) ?? string;
    if (types.size === 1) return string;
    // "5" is as good a string as it is a number, so only these are taken for something else.
    const literal = parseLiteral(text) ?? string;
    const type = literal === "null" ? "null" : { "{": "object", "[": "array" }[literal.charAt(0)];
    return type !== undefined && types.has(type) ? literal : string;
  }

  #schemasOf(key: string): ReadonlyArray<unknown> {
    return this.#partsOf([this.#root]).map(({ properties }) => asObject(properties))
      .flatMap((properties) => Object.hasOwn(properties, key) ? [properties[key]] : []);
  }

  /** The schemas, with all that they refer to or are made of. */
  #partsOf(schemas: ReadonlyArray<unknown>): ReadonlyArray<JsonObject> {
    const parts = new Set(schemas.filter(isObject));
    for (const { $ref, anyOf, oneOf, allOf } of parts) {
      for (const part of [this.#resolve($ref), ...[anyOf, oneOf, allOf].flatMap(asArray)]) {
        if (parts.size >= MAX_PARTS) return [...parts];
        if (isObject(part)) parts.add(part);
      }
    }
    return [...parts];
  }

  #resolve(reference: unknown): unknown {
    const [base, ...path] = asString(reference).split("/");
    return base === "#"
      ? path.reduce<unknown>((at, key) => asObject(at)[key], this.#root)
      : undefined;
  }
}

const typesIn = (schema: JsonObject): ReadonlyArray<string> => {
  if (schema.type !== undefined) return [schema.type].flat().map(asString);
  const values = "const" in schema ? [schema.const] : asArray(schema.enum);
  return values.map((value) => value === null ? "null" : typeof value);
};
