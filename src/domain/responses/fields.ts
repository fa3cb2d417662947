// Building blocks for the API's schemas. The `identifier` of a refinement is OpenAI's error code.
import { Schema } from "effect";

/** Clients send `null` and omit a field interchangeably. */
export const maybe = <A, I>(
  schema: Schema.Schema<A, I>,
): Schema.optional<Schema.NullOr<Schema.Schema<A, I>>> => Schema.optional(Schema.NullOr(schema));

/** The API gives a time in whole seconds. */
export const toSeconds = (millis: number): number => Math.floor(millis / 1000);

export const AnyObject = Schema.Record({ key: Schema.String, value: Schema.Unknown });

/** An object that is told apart by its `type`, and whose other fields are not examined. */
export const Typed = Schema.Struct({ type: Schema.String }, AnyObject);
export type Typed = typeof Typed.Type;

export const integerFrom = (min: number): Schema.Schema<number> =>
  Schema.Number.pipe(
    Schema.int({ identifier: "invalid_type", description: "an integer" }),
    Schema.greaterThanOrEqualTo(min, {
      identifier: "integer_below_min_value",
      description: `an integer >= ${min}`,
    }),
  );

export const decimalIn = (min: number, max: number): Schema.Schema<number> => {
  const description = `a number from ${min} to ${max}`;
  return Schema.Number.pipe(
    Schema.greaterThanOrEqualTo(min, { identifier: "decimal_below_min_value", description }),
    Schema.lessThanOrEqualTo(max, { identifier: "decimal_above_max_value", description }),
  );
};

export const Name = Schema.String.pipe(
  Schema.minLength(1, { identifier: "empty_string", description: "a non-empty string" }),
);

const fitsMetadata = (pairs: ReadonlyArray<readonly [string, string]>) =>
  pairs.length <= 16 && pairs.every(([key, value]) => key.length <= 64 && value.length <= 512);

export const Metadata = Schema.Record({ key: Schema.String, value: Schema.String }).pipe(
  Schema.filter((metadata) => fitsMetadata(Object.entries(metadata)), {
    description: "at most 16 keys of up to 64 characters, with values of up to 512",
  }),
);
