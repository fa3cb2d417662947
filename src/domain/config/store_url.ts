import { ParseResult, Redacted, Schema } from "effect";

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
    decode: (url, _, ast) => {
      const location = parseStoreUrl(url);
      return location
        ? ParseResult.succeed(location)
        : ParseResult.fail(new ParseResult.Type(ast, url));
    },
    encode: (location) => ParseResult.succeed(formatStoreUrl(location)),
  },
).annotations({ description: "sqlite:PATH, a postgres:// URL, or memory" });
