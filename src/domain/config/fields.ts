// Building blocks for the configuration's schema. Editors show each `description`, which they read
// from the JSON Schema. YAML reads a key with no value as null, so null means the same as no key.
import { Array, Either, ParseResult, Redacted, Schema } from "effect";

type Nullish<I> = I | null | undefined;
type Defaulted<A, I> = Schema.PropertySignature<":", A, never, "?:", Nullish<I>, true>;
type Optional<A, I> = Schema.PropertySignature<"?:", A | undefined, never, "?:", Nullish<I>>;

export const withDefault = <A, I>(
  schema: Schema.Schema<A, I>,
  value: NoInfer<A>,
  description: string,
): Defaulted<A, I> =>
  Schema.optionalWith(schema, { default: () => value, nullable: true })
    .annotations({ description });

export const optional = <A, I>(schema: Schema.Schema<A, I>, description: string): Optional<A, I> =>
  Schema.optionalWith(schema, { nullable: true }).annotations({ description });

/** A block whose keys all have defaults, so that the block can be left out too. */
export const section = <A, I>(schema: Schema.Schema<A, I>, description: string): Defaulted<A, I> =>
  withDefault(schema, Schema.decodeUnknownSync(schema)({}), description);

export type ByName<Value> = Readonly<Record<string, Value>>;

/** A block whose keys are names of the user's choosing. */
export const named = <A, I>(
  value: Schema.Schema<A, I>,
  description: string,
): Defaulted<ByName<A>, ByName<I>> =>
  withDefault(Schema.Record({ key: Schema.String, value }), {}, description);

/** One value, or a list of at least one. */
export const oneOrMore = <A, I>(
  item: Schema.Schema<A, I>,
): Schema.Schema<A | Array.NonEmptyReadonlyArray<A>, I | ReadonlyArray<I>> =>
  Schema.Union(
    item,
    Schema.Array(item).pipe(
      Schema.filter(Array.isNonEmptyReadonlyArray, {
        description: "a list of at least one",
        jsonSchema: { minItems: 1 },
      }),
    ),
  );

const BooleanText = Schema.String.pipe(
  Schema.filter((text) => /^(true|yes|on|1|false|no|off|0)$/i.test(text), {
    description: "true or false",
  }),
);

/** A boolean. It may be text, because variables hold only text and YAML reads `yes` as text. */
export const Flag = Schema.transform(Schema.Union(Schema.Boolean, BooleanText), Schema.Boolean, {
  decode: (given) => /^(true|yes|on|1)$/i.test(String(given)),
  encode: (on) => on,
});

/** A whole number. It may be text, because variables hold only text. */
export const wholeNumber = (min: number, max: number): Schema.Schema<number, number | string> => {
  const description = `a whole number from ${min} to ${max}`;
  return Schema.Union(Schema.Number, Schema.NumberFromString.annotations({ description })).pipe(
    Schema.filter((n) => Number.isInteger(n) && n >= min && n <= max, { description }),
  );
};

export const Count = wholeNumber(1, 1_000_000_000);

/** What each unit is worth, by its name in lower case. The name "" stands for a bare number. */
type Units = Readonly<Record<string, number>> & { readonly "": number };

/** A positive number, or text such as `"64 MiB"` in one of `units`. */
const quantity = (description: string, units: Units, max = Number.MAX_SAFE_INTEGER) =>
  Schema.transformOrFail(Schema.Union(Schema.Number, Schema.String), Schema.Number, {
    decode: (input, _, ast) => {
      const text = String(input).trim();
      const [, amount, unit = ""] = /^(\d+(?:\.\d+)?)\s*([a-z]*)$/i.exec(text) ?? [];
      const value = Math.round(Number(amount) * (units[unit.toLowerCase()] ?? NaN));
      return value > 0 && value <= max
        ? ParseResult.succeed(value)
        : ParseResult.fail(new ParseResult.Type(ast, input));
    },
    encode: (value) => ParseResult.succeed(value / units[""]),
  }).annotations({ description });

export const MiB = 2 ** 20;

export const Size = quantity(
  "a size, such as 65536 or '64 MiB'",
  { "": 1, b: 1, kb: 1e3, mb: 1e6, gb: 1e9, kib: 2 ** 10, mib: 2 ** 20, gib: 2 ** 30 },
);

/** Timers overflow, and fire at once, past this many milliseconds. */
export const MAX_TIMER_MILLIS = 2 ** 31 - 1;

const unitNames = (factor: number, ...names: ReadonlyArray<string>) =>
  Object.fromEntries(names.map((name) => [name, factor]));

const TIME_UNITS: Units = {
  "": 1000,
  ...unitNames(1, "ms", "millis"),
  ...unitNames(1000, "s", "sec", "second", "seconds"),
  ...unitNames(60_000, "m", "min", "minute", "minutes"),
  ...unitNames(3_600_000, "h", "hour", "hours"),
  ...unitNames(86_400_000, "d", "day", "days"),
  ...unitNames(604_800_000, "w", "week", "weeks"),
};

const duration = (description: string, maxMillis?: number) =>
  Schema.compose(quantity(description, TIME_UNITS, maxMillis), Schema.DurationFromMillis);

/** A duration to wait for. */
export const Timeout = duration(
  "a duration of up to 24 days: seconds, or text such as '500ms', '30s' or '2 minutes'",
  MAX_TIMER_MILLIS,
);

/** How old something may get. It needs a unit, because nobody means 30 seconds by "30" here. */
export const Age = Schema.compose(
  Schema.String.pipe(
    Schema.pattern(/[a-z]\s*$/i, { description: "a duration with its unit, such as '30 days'" }),
  ),
  duration("a duration, such as '12 hours' or '30 days'"),
  { strict: false },
);

export type StoreLocation =
  | { readonly _tag: "Memory" }
  | { readonly _tag: "Sqlite"; readonly path: string }
  | { readonly _tag: "Postgres"; readonly url: Redacted.Redacted };

const parseStoreUrl = (url: string): StoreLocation | undefined => {
  if (/^(memory|sqlite:(\/\/)?:memory:)$/.test(url)) return { _tag: "Memory" };
  if (/^postgres(ql)?:\/\//.test(url)) return { _tag: "Postgres", url: Redacted.make(url) };
  const path = /^sqlite:(?:\/\/)?(.+)$/.exec(url)?.[1];
  return path === undefined ? undefined : { _tag: "Sqlite", path };
};

const formatStoreUrl = (location: StoreLocation): string => {
  if (location._tag === "Memory") return "memory";
  return location._tag === "Sqlite" ? `sqlite:${location.path}` : Redacted.value(location.url);
};

export const StoreUrl: Schema.Schema<StoreLocation, string> = Schema.transformOrFail(
  Schema.String,
  Schema.declare((location): location is StoreLocation => typeof location === "object"),
  {
    decode: (url, _, ast) =>
      Either.fromNullable(parseStoreUrl(url), () => new ParseResult.Type(ast, url)),
    encode: (location) => ParseResult.succeed(formatStoreUrl(location)),
  },
).annotations({ description: "sqlite:PATH, a postgres:// URL, or memory" });
