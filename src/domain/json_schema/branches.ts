// Spells out the choices in a JSON Schema, by resolving `$ref`, `allOf`, `anyOf` and `oneOf`.
import { asArray, isObject, type JsonObject } from "../json.ts";
import { resolveReference } from "./read.ts";

/** One way to meet a schema: the value has to meet the plain keywords of each of these. */
export type Branch = ReadonlyArray<JsonObject>;

type Branches = ReadonlyArray<Branch>;

/** What a schema counts as when it cannot be read, so that no value is changed for its sake. */
const ANYTHING: Branches = [[]];

const MAX_NESTING = 32;

/** The branches of the parts of one schema. It gives up after a number of steps. */
export class SchemaBranches {
  readonly #root: JsonObject;
  readonly #known = new Map<JsonObject, Branches>();
  #stepsLeft: number;

  constructor(root: JsonObject, steps: number) {
    this.#root = root;
    this.#stepsLeft = steps;
  }

  /** Once this is true, no result can be trusted. */
  get isExhausted(): boolean {
    return this.#stepsLeft < 0;
  }

  /** Counts some work, and says whether it may be done. */
  spend(steps: number): boolean {
    this.#stepsLeft -= steps;
    return !this.isExhausted;
  }

  /** The ways to meet all of `schemas` at once. */
  of(schemas: ReadonlyArray<unknown>): Branches {
    return this.#allOf(schemas.map((schema) => this.#expand(schema, 0)));
  }

  #expand(schema: unknown, nesting: number): Branches {
    if (schema === false) return [];
    if (!isObject(schema) || nesting > MAX_NESTING || !this.spend(1)) return ANYTHING;
    const known = this.#known.get(schema);
    if (known) return this.spend(known.length) ? known : ANYTHING;
    // This ends a cycle of references.
    this.#known.set(schema, ANYTHING);

    const expand = (part: unknown) => this.#expand(part, nesting + 1);
    const unions = [schema.anyOf, schema.oneOf].map(asArray).filter(({ length }) => length > 0);
    const branches = this.#allOf([
      [[schema]],
      expand(resolveReference(schema.$ref, this.#root)),
      ...asArray(schema.allOf).map(expand),
      ...unions.map((union) => union.flatMap(expand)),
    ]);
    this.#known.set(schema, branches);
    return branches;
  }

  #allOf([first = ANYTHING, ...rest]: ReadonlyArray<Branches>): Branches {
    return rest.reduce(
      (left, right) =>
        this.spend(sizeOf(left) * right.length + sizeOf(right) * left.length)
          ? left.flatMap((a) => right.map((b) => [...a, ...b]))
          : ANYTHING,
      first,
    );
  }
}

const sizeOf = (branches: Branches): number =>
  branches.reduce((size, { length }) => size + length + 1, 0);
