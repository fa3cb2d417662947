// Works out from the config where requests can go, and warns of an upstream or a fallback that none
// can reach.
import { Array, Option, Record } from "effect";
import { DEFAULT_TENANT } from "../../domain/caller.ts";
import type { Settings, UpstreamConfig } from "../../domain/config/schema.ts";
import { allTenants, isOpenTo } from "../../domain/config/tenants.ts";
import { abbreviate, quote } from "../../domain/text.ts";
import { matchesGlob } from "../../services/upstream/endpoint.ts";
import { type CheckResult, type Line, ok, warn } from "./result.ts";

export type NamedUpstream = readonly [name: string, config: UpstreamConfig];

/** The models that an upstream listed. There are none if it is down or keeps no list. */
export type Listed = (upstream: string) => ReadonlyArray<string>;

export const isPattern = (name: string): boolean => name.includes("*");

export const matchesAny = (patterns: ReadonlyArray<string>, model: string): boolean =>
  patterns.some((pattern) => matchesGlob(pattern, model));

/** The lists of OpenAI's format do not say what a model is for, so its name must. */
export const NOT_FOR_CHAT = /embed|rerank|whisper|transcribe|moderation|dall-e|\b(tts|bge)\b/i;

const tenantsOf = (settings: Settings, config: UpstreamConfig) =>
  allTenants(settings).filter((tenant) => isOpenTo(tenant, config));

/** The server's own name for a requested model. */
export const ownName = ({ aliases }: UpstreamConfig, model: string): string =>
  Option.getOrElse(Record.get(aliases, model), () => model);

/**
 * Given a pattern, it says whether every name that matches is served, since only a `*` can match
 * the `*` in it.
 */
export const serves = ({ aliases, models }: UpstreamConfig, name: string): boolean =>
  Object.hasOwn(aliases, name) || matchesAny(models, name);

/** The upstreams that a request for `name` reaches, from one tenant or another. */
export const chosenFor = (
  settings: Settings,
  name: string,
  tenants: ReadonlyArray<string> = allTenants(settings),
): ReadonlyArray<NamedUpstream> => {
  const serving = Object.entries(settings.upstreams).filter(([, config]) => serves(config, name));
  const first = tenants.map((tenant) => serving.find(([, config]) => isOpenTo(tenant, config)));
  return serving.filter((upstream) => first.includes(upstream));
};

const namesOf = ({ models, aliases }: UpstreamConfig) => [...models, ...Object.keys(aliases)];

/** The upstreams that a tenant's requests can reach, by a model's name or as a fallback. */
const reachableBy = (settings: Settings, tenant: string): ReadonlyArray<string> => {
  const reached = new Set(
    Object.values(settings.upstreams).flatMap(namesOf)
      .flatMap((name) => chosenFor(settings, name, [tenant])).map(([upstream]) => upstream),
  );
  // A Set's loop also visits what is added during it.
  for (const upstream of reached) {
    const target = fallbackOf(settings, upstream);
    if (target && isOpenTo(tenant, target[1])) reached.add(target[0]);
  }
  return [...reached];
};

const fallbackOf = ({ upstreams }: Settings, upstream: string): NamedUpstream | undefined =>
  Object.entries(upstreams).find(([name]) => name === upstreams[upstream]?.fallback?.upstream);

/** The models that an upstream's fallback would be asked for, as far as they are known. */
const fallbackModels = (
  [name, config]: NamedUpstream,
  target: UpstreamConfig,
  listed: Listed,
): ReadonlyArray<string> => {
  const requested = config.fallback?.model === undefined
    ? [...namesOf(config), ...listed(name).filter((model) => serves(config, model))]
      .filter((model) => !isPattern(model) && !NOT_FOR_CHAT.test(model))
    : [config.fallback.model];
  return Array.dedupe(requested.map((model) => ownName(target, model)));
};

/** The models that an upstream is asked for as the fallback of others. */
export const modelsAsFallback = (
  { upstreams }: Settings,
  [name, config]: NamedUpstream,
  listed: Listed,
): ReadonlyArray<string> =>
  Object.entries(upstreams).filter(([, { fallback }]) => fallback?.upstream === name)
    .flatMap((source) => fallbackModels(source, config, listed));

/** A line for each upstream that can never be chosen, and one for each fallback. */
export const checkRoutes = (settings: Settings, listed: Listed): ReadonlyArray<Line> => {
  const reachable = new Set(allTenants(settings).flatMap((one) => reachableBy(settings, one)));
  return Object.entries(settings.upstreams).flatMap((upstream): ReadonlyArray<Line> => {
    const [name] = upstream;
    if (!reachable.has(name)) {
      return [[`upstreams.${name}, routing`, whyNeverChosen(settings, upstream, listed)]];
    }
    const target = fallbackOf(settings, name);
    return target
      ? [[`upstreams.${name}.fallback`, checkFallback(settings, upstream, target, listed)]]
      : [];
  });
};

const quoteAll = (names: ReadonlyArray<string>) => abbreviate(names.map(quote).join(", "));

const whyNeverChosen = (settings: Settings, upstream: NamedUpstream, listed: Listed) => {
  const never = (reason: string, advice: string) =>
    warn(`It can never be chosen, since ${reason}.`, advice);
  const [, config] = upstream;
  const tenants = tenantsOf(settings, config);
  if (tenants.length === 0) {
    return config.tenants?.length === 0
      ? never("its tenants are none", "Name a tenant there, or remove that key.")
      : never(
        `with no apiKeys every caller is the tenant ${quote(DEFAULT_TENANT)}`,
        "Give its tenants their apiKeys, or remove its tenants.",
      );
  }
  const earlier = Array.dedupeWith(
    namesOf(config).flatMap((name) => chosenFor(settings, name, tenants)),
    ([a], [b]) => a === b,
  );
  if (earlier.length === 0) {
    return never(
      "it serves no name, and no request can fall back to it",
      "Give it models, or make it the fallback of an upstream that its tenants use.",
    );
  }
  const names = quoteAll(earlier.map(([name]) => name));
  const twin = earlier.find((other) => haveSameModels(other, upstream, listed));
  return never(
    `every name that it serves goes to ${names} first`,
    twin
      ? `To share the load, list both servers under the url of ${quote(twin[0])}, as in ` +
        "url: [FIRST, SECOND].\nTo keep this one in reserve, make it that upstream's fallback."
      : `Narrow the models of ${names}, or give this upstream its own and put it first.`,
  );
};

/** Where a server gave no list, the config's names have to tell. */
const haveSameModels = (a: NamedUpstream, b: NamedUpstream, listed: Listed) => {
  const areListed = listed(a[0]).length > 0 && listed(b[0]).length > 0;
  const modelsOf = ([name, config]: NamedUpstream) =>
    new Set(areListed ? listed(name).filter((model) => serves(config, model)) : config.models);
  const [first, second] = [modelsOf(a), modelsOf(b)];
  return first.size > 0 && first.size === second.size && [...first].every((id) => second.has(id));
};

const checkFallback = (
  settings: Settings,
  source: NamedUpstream,
  [name, target]: NamedUpstream,
  listed: Listed,
): CheckResult => {
  const [refused, served] = Array.partition(
    tenantsOf(settings, source[1]),
    (tenant) => isOpenTo(tenant, target),
  );
  if (served.length === 0) {
    return warn(
      `It is never used, since none of this upstream's tenants may use ${quote(name)}.`,
      `Add one of them to upstreams.${name}.tenants, or choose another fallback.`,
    );
  }
  const model = source[1].fallback?.model;
  const ids = listed(name);
  const unlisted = fallbackModels(source, target, listed).filter((id) => !ids.includes(id));
  if (ids.length > 0 && unlisted.length > 0) {
    return warn(
      `${quote(name)} does not list ${quoteAll(unlisted)}.`,
      `Set the fallback's model to one that it lists, or add an alias to upstreams.${name}.`,
    );
  }
  const asked = model === undefined ? "the requested model" : `model ${ownName(target, model)}`;
  return ok(`${name}, ${asked}${refused.length > 0 ? `, but not for ${quoteAll(refused)}` : ""}`);
};
