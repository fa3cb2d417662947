// Chooses the models to ask for a tool call, and asks them. Asking one may cost money, or make its
// server load gigabytes, so a long list is not gone through unless the user says so.
import { Array, Duration, Effect, Option, type Scope } from "effect";
import type { Settings, WrittenConfig } from "../../domain/config/schema.ts";
import { ConfigError } from "../../domain/errors.ts";
import { abbreviate, counted, quote } from "../../domain/text.ts";
import type { WorkingUpstream } from "../../pipeline/check/models.ts";
import { type CheckResult, skip, warn } from "../../pipeline/check/result.ts";
import {
  chosenFor,
  isPattern,
  matchesAny,
  modelsAsFallback,
  type NamedUpstream,
  NOT_FOR_CHAT,
  ownName,
  serves,
} from "../../pipeline/check/routes.ts";
import type { Config } from "../../services/config.ts";
import { type Catalog, makeCatalog } from "../../services/upstream/catalog.ts";
import { makeEndpoint } from "../../services/upstream/endpoint.ts";
import { httpTransport } from "../../services/upstream/transport.ts";
import { checkToolCall } from "./tool_call.ts";

/** An upstream with more models than this has only its configured and its loaded ones asked. */
const MAX_MODELS = 10;

const TIMEOUT = Duration.seconds(60);

/** Runs a check while the screen says so, and prints its result. */
export type Show = (key: string, run: Effect.Effect<CheckResult>) => Effect.Effect<CheckResult>;

/** The names and patterns in `--model`, by the name of the upstream that they concern. */
export type NamedModels = ReadonlyMap<string, ReadonlyArray<string>>;

/** A name goes to the upstreams that requests for it would reach. A pattern goes to each. */
export const routeModelFlag = Effect.fnUntraced(function* (
  flag: string,
  settings: Settings,
): Effect.fn.Return<NamedModels, ConfigError> {
  const [names, patterns] = Array.partition(flag.split(",").map((name) => name.trim()), isPattern);
  const named = new Map(Object.keys(settings.upstreams).map((name) => [name, [...patterns]]));
  for (const name of names) {
    const found = upstreamsFor(settings, name);
    if (name === "" || found.length === 0) {
      return yield* new ConfigError({ message: `--model: no upstream serves ${quote(name)}.` });
    }
    for (const [upstream, config] of found) named.get(upstream)?.push(ownName(config, name));
  }
  return named;
});

/** A model that no tenant can ask for by name may be a fallback's, or one that is not open yet. */
const upstreamsFor = (settings: Settings, name: string): ReadonlyArray<NamedUpstream> => {
  const chosen = chosenFor(settings, name);
  return chosen.length > 0
    ? chosen
    : Object.entries(settings.upstreams).filter((upstream) =>
      serves(upstream[1], name) ||
      modelsAsFallback(settings, upstream, () => []).includes(ownName(upstream[1], name))
    );
};

/**
 * Asks an upstream's models one at a time, since a server may have room for only one. A model
 * that the user did not name can only warn: a gateway is of use without it, and without tools.
 */
export const checkModels = Effect.fnUntraced(function* (
  working: WorkingUpstream,
  named: NamedModels | undefined,
  written: WrittenConfig,
  show: Show,
): Effect.fn.Return<ReadonlyArray<CheckResult>, never, Config | Scope.Scope> {
  const { name: upstream, config, listed } = working;
  const endpoint = makeEndpoint(upstream, config, yield* httpTransport);
  const catalog = yield* makeCatalog(endpoint, Effect.succeed(listed));
  const vendor = (yield* catalog.vendor) ?? listed[0]?.owned_by ?? "";
  const { asked, skipped } = named === undefined
    ? yield* chooseByDefault(working, catalog)
    : chooseNamed(working, named);

  const results: Array<CheckResult> = [];
  for (const [i, model] of asked.entries()) {
    const check = checkToolCall({ model, upstream, url: config.url, vendor }, written);
    const result = yield* show(
      `upstreams.${upstream}, model ${abbreviate(model)}`,
      named === undefined ? withoutFailing(check) : check,
    );
    results.push(result);
    if (result !== TOO_SLOW) continue;
    skipped.push({ models: asked.slice(i + 1), reason: "since the server may still be busy" });
    break;
  }
  for (const { models, reason } of skipped.filter(({ models }) => models.length > 0)) {
    const message = `Not asked, ${reason}: ${abbreviate(models.join(", "))}`;
    const key = `upstreams.${upstream}, ${counted(models.length, "model")}`;
    yield* show(key, Effect.succeed(skip(message, "Name one with --model to ask it.")));
  }
  return results;
}, Effect.scoped);

const TOO_SLOW = warn(
  `It did not finish in ${Duration.toSeconds(TIMEOUT)} seconds, and may still be loading.`,
  "Name it with --model to wait for it.",
);

const withoutFailing = (check: Effect.Effect<CheckResult>) =>
  check.pipe(
    Effect.map((result): CheckResult =>
      result.status === "fail" ? { ...result, status: "warn" } : result
    ),
    Effect.timeoutOption(TIMEOUT),
    Effect.map(Option.getOrElse(() => TOO_SLOW)),
  );

interface Choice {
  readonly asked: ReadonlyArray<string>;
  readonly skipped: Array<{ readonly models: ReadonlyArray<string>; readonly reason: string }>;
}

/** Each name in `--model`, and the served models that match one of its patterns. */
export const chooseNamed = ({ name, served }: WorkingUpstream, named: NamedModels): Choice => {
  const [names, patterns] = Array.partition(named.get(name) ?? [], isPattern);
  const asked = Array.union(names, served.filter((model) => matchesAny(patterns, model)));
  const models = Array.difference(served, asked);
  return { asked, skipped: [{ models, reason: "since --model leaves them out" }] };
};

const chooseByDefault = Effect.fnUntraced(function* (
  { served, configured }: WorkingUpstream,
  catalog: Catalog,
): Effect.fn.Return<Choice> {
  const [forChat, others] = Array.partition(served, (model) => NOT_FOR_CHAT.test(model));
  // A server that loads models on demand gives a window only for those that it has loaded.
  const isWanted = (model: string) =>
    Effect.map(
      catalog.published(model),
      ({ window, isListed }) => configured.includes(model) || (!isListed && window !== undefined),
    );
  const asked = forChat.length <= MAX_MODELS
    ? forChat
    : (yield* Effect.filter(forChat, isWanted)).slice(0, MAX_MODELS);
  return {
    asked,
    skipped: [
      { models: Array.difference(forChat, asked), reason: `since there are over ${MAX_MODELS}` },
      { models: others, reason: "since the name is not a chat model's" },
    ],
  };
});
