// Checks an upstream: its one server, or each of its replicas and whether they are alike.
import { Array, Effect, type Scope } from "effect";
import type { UpstreamConfig } from "../../domain/config/schema.ts";
import { abbreviate, counted, quote } from "../../domain/text.ts";
import { makeCatalog } from "../../services/upstream/catalog.ts";
import { makeEndpoint } from "../../services/upstream/endpoint.ts";
import type { Transport } from "../../services/upstream/transport.ts";
import { checkList, checkModelServer, type ServerResult } from "./model_server.ts";
import { type CheckResult, fail, type Line, ok, warn } from "./result.ts";
import { matchesAny } from "./routes.ts";

const CONCURRENCY = 8;

/** Two servers with different catalogs could differ in hundreds. */
const MAX_DIFFERENCES = 3;

/** A replica that answers. */
interface Replica {
  readonly label: string;
  /** The models that it lists and that requests can name, each with its window if that is known. */
  readonly windows: ReadonlyMap<string, number | undefined>;
}

export const checkUpstream = Effect.fnUntraced(function* (
  name: string,
  config: UpstreamConfig,
  transport: Transport,
): Effect.fn.Return<CheckResult> {
  if (config.replicas === undefined) return yield* checkModelServer(name, config, transport);
  const checked = yield* Effect.forEach(
    config.replicas,
    (url, index) =>
      checkReplica(name, { ...config, url, replicas: undefined }, `url[${index}]`, transport),
    { concurrency: CONCURRENCY },
  );
  const working = checked.flatMap(({ replica }) => replica ?? []);
  const details = checked.map(({ key, result }): Line => [
    `upstreams.${name}.${key}`,
    // A fleet is meant to outlast an outage, but a refused key or a wrong url will not pass.
    result.isDown && working.length > 0 ? { ...result, status: "warn" } : result,
  ]);
  const server = checked.find(({ result }) => result.server)?.result.server;
  return { ...summarize(working, checked.length, config), server, details };
});

/** Only lists the models. The result is that of the first server that answers, if any does. */
export const listUpstream = (
  name: string,
  config: UpstreamConfig,
  transport: Transport,
): Effect.Effect<CheckResult | undefined> =>
  Effect.forEach(
    config.replicas ?? [config.url],
    (url) => checkList(makeEndpoint(name, { ...config, url }, transport)),
    { concurrency: CONCURRENCY },
  ).pipe(Effect.map((results) => results.find(({ server }) => server)));

const checkReplica = Effect.fnUntraced(function* (
  name: string,
  config: UpstreamConfig,
  label: string,
  transport: Transport,
): Effect.fn.Return<
  { key: string; result: ServerResult; replica?: Replica },
  never,
  Scope.Scope
> {
  // Only the host is shown, since the rest of a URL can hold a secret.
  const key = `${label} (${new URL(config.url).host})`;
  const result = yield* checkModelServer(name, config, transport);
  if (result.server === undefined) return { key, result };
  const { models } = result.server;
  const catalog = yield* makeCatalog(makeEndpoint(name, config, transport), Effect.succeed(models));
  const windows = yield* Effect.forEach(
    models.map(({ id }) => id).filter(isUsedBy(config)),
    (model) => Effect.map(catalog.published(model), ({ window }) => [model, window] as const),
  );
  return { key, result, replica: { label, windows: new Map(windows) } };
}, Effect.scoped);

/** An upstream with no `models` is a fallback, which can be asked for any. */
const isUsedBy = ({ models, aliases }: UpstreamConfig) => (model: string) =>
  models.length === 0 || matchesAny(models, model) || Object.values(aliases).includes(model);

const summarize = (
  working: ReadonlyArray<Replica>,
  total: number,
  config: UpstreamConfig,
): CheckResult => {
  const summary = `${working.length} of ${counted(total, "replica")} working`;
  if (working.length === 0) return fail(summary, "Mend at least one of the replicas below.");
  const differences = differencesAmong(working, config);
  if (differences.length === 0) {
    return working.length === total ? ok(summary) : { status: "warn", message: summary };
  }
  const [shown, rest] = Array.splitAt(differences, MAX_DIFFERENCES);
  const lines = [
    `${summary}, but they differ`,
    ...shown.map(({ message }) => message),
    ...rest.length > 0 ? [`And ${counted(rest.length, "more difference")}.`] : [],
  ];
  return warn(lines.join("\n"), Array.dedupe(shown.map(({ advice }) => advice)).join("\n"));
};

const differencesAmong = (replicas: ReadonlyArray<Replica>, { contextWindow }: UpstreamConfig) => {
  const models = [...new Set(replicas.flatMap(({ windows }) => [...windows.keys()]))];
  return models.flatMap((model) => {
    const lacking = replicas.filter(({ windows }) => !windows.has(model)).map(({ label }) => label);
    if (lacking.length > 0) {
      return {
        message: `${quote(model)} is not listed by ${abbreviate(lacking.join(", "))}.`,
        advice: "Any replica may get any request, so load the same models on each.",
      };
    }
    const known = replicas.flatMap(({ label, windows }) => {
      const window = windows.get(model);
      return window === undefined ? [] : { label, window };
    });
    const smallest = Math.min(...known.map(({ window }) => window));
    const fitsAll = contextWindow !== undefined && contextWindow <= smallest;
    if (fitsAll || known.every(({ window }) => window === smallest)) return [];
    const sizes = known.map(({ label, window }) => `${window.toLocaleString("en")} on ${label}`);
    return {
      message: `The window of ${quote(model)} is ${abbreviate(sizes.join(", "))}.`,
      advice: `Start each with the same window, or set contextWindow to ${smallest}.`,
    };
  });
};
