// The kinds of key that the configuration has. Editors show `description`, from the JSON Schema.
import { Schema } from "effect";

type Defaulted<A, I> = Schema.PropertySignature<":", A, never, "?:", I | null | undefined, true>;
type Optional<A, I> = Schema.PropertySignature<
  "?:",
  A | undefined,
  never,
  "?:",
  I | null | undefined
>;

// YAML reads a key with nothing after it as null, so null means the same as leaving it out.

export const withDefault = <A, I>(
  schema: Schema.Schema<A, I>,
  value: NoInfer<A>,
  description: string,
): Defaulted<A, I> =>
  Schema.optionalWith(schema, { default: () => value, nullable: true }).annotations({
    description,
  });

export const optional = <A, I>(schema: Schema.Schema<A, I>, description: string): Optional<A, I> =>
  Schema.optionalWith(schema, { nullable: true }).annotations({ description });

/** A block whose keys all have defaults, so that the block can be left out too. */
export const section = <A, I>(schema: Schema.Schema<A, I>, description: string): Defaulted<A, I> =>
  withDefault(schema, Schema.decodeUnknownSync(schema)({}), description);

/** A block whose keys are names of the user's choosing. */
export const named = <A, I>(
  value: Schema.Schema<A, I>,
  description: string,
): Defaulted<Readonly<Record<string, A>>, Readonly<Record<string, I>>> =>
  withDefault(Schema.Record({ key: Schema.String, value }), {}, description);

const BooleanText = Schema.String.pipe(
  Schema.filter((text) => /^(true|yes|on|1|false|no|off|0)$/i.test(text), {
    description: "true or false",
  }),
);

/** A boolean. It may be text, which is all that a variable can hold, and how YAML reads `yes`. */
export const Flag = Schema.transform(Schema.Union(Schema.Boolean, BooleanText), Schema.Boolean, {
  decode: (given) => /^(true|yes|on|1)$/i.test(String(given)),
  encode: (on) => on,
});
