// Some formats write every value as plain text. The tool's schema says what that text is.
import { asArray, asObject, asString, type JsonObject, parseJson } from "../../../json.ts";
import { SchemaBranches } from "../../../json_schema/branches.ts";
import { typesOf } from "../../../json_schema/read.ts";
import { parseLiteral } from "./literals.ts";

/** The work allowed for one call. Past it, every value is a string. */
const MAX_STEPS = 20_000;

/** The parameters of one tool. */
export class ToolParameters {
  readonly #root: JsonObject;
  readonly #branches: SchemaBranches;

  constructor(schema: unknown) {
    this.#root = asObject(schema);
    this.#branches = new SchemaBranches(this.#root, MAX_STEPS);
  }

  has(key: string): boolean {
    return this.#schemasOf(key).length > 0;
  }

  required(): ReadonlyArray<string> {
    return asArray(this.#root.required).map(asString);
  }

  /** The JSON for a value that was written as `text`. It stays a string unless it is another type. */
  toJson(key: string, text: string): string {
    const types = new Set(this.#schemasOf(key).flatMap(this.#partsOf).flatMap(typesOf));
    const string = JSON.stringify(text);
    if (this.#branches.isExhausted) return string;
    if (types.size === 0) return parseJson(text) === undefined ? string : text.trim();
    if (!types.has("string")) return parseLiteral(text) ?? string;
    if (types.size === 1) return string;
    // "5" is as good a string as it is a number, so only these are taken for something else.
    const literal = parseLiteral(text) ?? string;
    const type = literal === "null" ? "null" : { "{": "object", "[": "array" }[literal.charAt(0)];
    return type !== undefined && types.has(type) ? literal : string;
  }

  #schemasOf(key: string): ReadonlyArray<unknown> {
    return this.#partsOf(this.#root).map(({ properties }) => asObject(properties))
      .flatMap((properties) => Object.hasOwn(properties, key) ? [properties[key]] : []);
  }

  /** A schema, with all that it refers to or is made of. */
  readonly #partsOf = (schema: unknown): ReadonlyArray<JsonObject> => [
    ...new Set(this.#branches.of([schema]).flat()),
  ];
}
