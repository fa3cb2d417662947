// Passes values from Effect's `Config` straight to a gateway. releases.test.ts type-checks it
// against the built package.
import { Config, ConfigProvider, Duration, Effect, Layer, Redacted } from "effect";
import {
  Config as Settings,
  Gateway,
  type GatewayConfig,
  type GatewayConfigInput,
} from "sluice-gateway";

const configOf = (
  secret: Redacted.Redacted,
  url: Redacted.Redacted,
  time: Duration.Duration,
): GatewayConfigInput => ({
  upstreams: {
    each: { url, apiKey: secret, headers: { "x-key": secret, "x-team": "tides" } },
    whole: { url, headers: Redacted.make({ "x-key": "key" }) },
  },
  mcpServers: {
    remote: { url, headers: { authorization: secret }, timeout: time },
    each: { command: "unused", args: ["--key", secret], env: { KEY: secret, PORT: 8080 } },
    whole: { command: "unused", env: Redacted.make({ KEY: "key" }) },
  },
  apiKeys: { ann: secret },
  sealKeys: [secret],
  proxy: { http: url, https: url, bypass: "*" },
  store: Redacted.make("memory"),
  retention: Duration.infinity,
  limits: { toolSilence: time, drain: time, toolTotal: "1 hour", rounds: 8 },
});

export const refused: ReadonlyArray<GatewayConfigInput> = [
  // @ts-expect-error: a count is not a time.
  { limits: { rounds: Duration.seconds(1) } },
  // @ts-expect-error: messages show the host.
  { host: Redacted.make("localhost") },
  // @ts-expect-error: an upstream still needs its URL.
  { upstreams: { local: { apiKey: Redacted.make("key") } } },
  // @ts-expect-error: the key is misspelt.
  { upstreams: { local: { url: "", apikey: Redacted.make("key") } } },
];

/** A program that reads a `GatewayConfig` still finds plain values in it. */
export const keyOf = (config: GatewayConfig): string | null | undefined =>
  config.upstreams?.local?.apiKey;

const GatewayLive = Layer.unwrapEffect(Effect.map(
  Config.all([Config.redacted("KEY"), Config.redacted("URL"), Config.duration("TIME")]),
  (values) => Gateway.layer(configOf(...values)),
));

const variables = { KEY: "k".repeat(32), URL: "http://127.0.0.1:8000/v1", TIME: "90 seconds" };

const { apiKeys, limits } = await Settings.pipe(
  Effect.provide(GatewayLive),
  Effect.withConfigProvider(ConfigProvider.fromJson(variables)),
  Effect.runPromise,
);
console.log(Object.values(apiKeys).map(Redacted.value).join(), Duration.format(limits.drain));
