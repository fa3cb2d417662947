import { unescape } from "node:querystring";
import { Either, Redacted, Schema } from "effect";
import { ConfigError } from "../../domain/errors.ts";
import { type HeaderMap, HeaderRecord, HttpUrl, splitPair } from "../../domain/headers.ts";
import type { Environment } from "../config/variables.ts";

export interface TraceSettings {
  readonly url: string;
  readonly json: boolean;
  readonly headers: Redacted.Redacted<HeaderMap>;
  /** From `OTEL_RESOURCE_ATTRIBUTES`. */
  readonly resource: Readonly<Record<string, string>>;
  readonly serviceName: string;
}

/** Where OpenTelemetry's standard variables send traces, if they send them anywhere. */
export const traceSettings = (
  env: Environment,
): Either.Either<TraceSettings | undefined, ConfigError> => {
  const option = (name: string) => {
    const specific = `OTEL_EXPORTER_OTLP_TRACES_${name}`;
    const variable = env[specific] ? specific : `OTEL_EXPORTER_OTLP_${name}`;
    return {
      value: env[variable] ?? "",
      isSpecific: variable === specific,
      mustBe: (what: string) =>
        Either.left(new ConfigError({ message: `${variable} must be ${what}.` })),
    };
  };
  const [endpoint, protocol, given] = [option("ENDPOINT"), option("PROTOCOL"), option("HEADERS")];
  const isOff = env.OTEL_SDK_DISABLED?.toLowerCase() === "true" ||
    env.OTEL_TRACES_EXPORTER === "none";
  if (isOff || endpoint.value === "") return Either.right(undefined);

  if (!Schema.is(HttpUrl)(endpoint.value)) return endpoint.mustBe("an http:// or https:// URL");
  if (!["", "http/protobuf", "http/json"].includes(protocol.value)) {
    return protocol.mustBe("http/protobuf or http/json, which collectors take on port 4318");
  }
  const headers = pairsOf(given.value);
  if (!Schema.is(HeaderRecord)(headers)) return given.mustBe("headers, as NAME=VALUE,NAME=VALUE");
  const url = new URL(endpoint.value);
  if (!endpoint.isSpecific) url.pathname = url.pathname.replace(/\/?$/, "/v1/traces");
  const { "service.name": named = "sluice", ...resource } = pairsOf(env.OTEL_RESOURCE_ATTRIBUTES);
  return Either.right({
    url: url.href,
    json: protocol.value === "http/json",
    headers: Redacted.make(headers),
    resource,
    serviceName: env.OTEL_SERVICE_NAME || named,
  });
};

const pairsOf = (text = ""): Record<string, string> =>
  Object.fromEntries(
    text.split(",").filter((pair) => pair.trim() !== "").map(splitPair)
      .map(([name, value]) => [name.trim(), unescape(value.trim())]),
  );
