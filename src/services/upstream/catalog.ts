// What model servers say of their models: which they have, and with what context window.
import { Array, Effect, Order, type Scope } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import {
  asNumber,
  asObject,
  asObjects,
  asString,
  type JsonObject,
  parseJson,
} from "../../domain/json.ts";
import { brokenUpstream } from "../../domain/protocols/errors.ts";
import { asWindow } from "../../domain/protocols/refusals/overflow.ts";
import { quote } from "../../domain/text.ts";
import { type CachedProbe, makeCachedProbe } from "./cached_probe.ts";
import type { Endpoint } from "./endpoint.ts";
import { readText } from "./transport.ts";

const MAX_LIST_BYTES = 16 * 2 ** 20;
const LIST_TIMEOUT = "5 seconds";

/** What a server says of one model. */
interface PublishedWindow {
  readonly window?: number;
  /** Whether the window is in the list of models. Such servers refuse what does not fit. */
  readonly isListed: boolean;
  /** Whether the server is of a kind that drops a part of a long prompt, and gives no error. */
  readonly truncates: boolean;
}

/** What a server says of itself. Nothing here fails: a server that does not answer says nothing. */
export interface Catalog {
  /** The kind of server, if its list of models shows that. */
  readonly vendor: Effect.Effect<Vendor["name"] | undefined>;
  /** The server's release, if it is of a kind that tells it. */
  readonly version: Effect.Effect<string | undefined>;
  /** `maxAge` bounds the age, in milliseconds, of an answer that changes as models are loaded. */
  readonly published: (model: string, maxAge?: number) => Effect.Effect<PublishedWindow>;
}

/** A caller that has the server's list of models already can pass it as `models`. */
export const makeCatalog = Effect.fnUntraced(
  function* (
    endpoint: Endpoint,
    models: Effect.Effect<ModelList, GatewayError> = fetchModels(endpoint),
  ): Effect.fn.Return<Catalog, never, Scope.Scope> {
    const list = yield* makeCachedProbe(Effect.map(models, summarize));
    const vendorProbes = new Map<Vendor | undefined, CachedProbe<LoadedWindows>>();
    for (const vendor of VENDORS) {
      vendorProbes.set(vendor, yield* makeCachedProbe(vendor.fetchWindows(endpoint)));
    }

    const version = yield* makeCachedProbe(Effect.flatMap(list(), (summary) => {
      const path = summary?.vendor?.versionPath;
      return path ? fetchJson(endpoint, path) : Effect.succeed<JsonObject>({});
    }));

    return {
      version: Effect.map(version(), (answer) => asString(answer?.version) || undefined),
      vendor: Effect.map(list(), (summary) => summary?.vendor?.name),
      published: Effect.fnUntraced(function* (model, maxAge) {
        const { vendor, windowOf } = (yield* list()) ?? summarize([]);
        const listed = windowOf(model);
        if (listed !== undefined) return { window: listed, isListed: true, truncates: false };
        const probe = vendorProbes.get(vendor);
        const loaded = probe && (yield* probe(vendor?.loadsOnDemand ? maxAge : undefined));
        return { window: loaded?.(model), isListed: false, truncates: vendor?.truncates ?? false };
      }),
    };
  },
);

/** What an upstream's replicas say together. Prompts must fit the smallest of their windows. */
export const mergeCatalogs = (catalogs: () => Array.NonEmptyReadonlyArray<Catalog>): Catalog => {
  const askAll = <A>(ask: (catalog: Catalog) => Effect.Effect<A>) =>
    Effect.suspend(() => Effect.forEach(catalogs(), ask, { concurrency: "unbounded" }));
  const firstKnown = <A>(all: ReadonlyArray<A>) => all.find((one) => one !== undefined);
  return {
    vendor: Effect.map(askAll(({ vendor }) => vendor), firstKnown),
    version: Effect.map(askAll(({ version }) => version), firstKnown),
    published: (model, maxAge) =>
      Effect.map(askAll(({ published }) => published(model, maxAge)), (all) => ({
        ...Array.min(all, BY_WINDOW),
        truncates: all.some(({ truncates }) => truncates),
      })),
  };
};

const BY_WINDOW = Order.mapInput(Order.number, ({ window = Infinity }: PublishedWindow) => window);

const summarize = (models: ModelList) => {
  // Every model must agree, since a hosted API can list a few that look the part.
  const vendor = VENDORS.find(({ matches }) => models.length > 0 && models.every(matches));
  const windows = new Map(models.map(({ id, window }) => [id, window]));
  const only = vendor?.takesAnyName && models.length === 1 ? models[0] : undefined;
  return {
    vendor,
    // OpenRouter takes suffixes, such as ":nitro", that it does not list.
    windowOf: (model: string) =>
      windows.get(model) ?? windows.get(model.split(":", 1).join("")) ?? only?.window,
  };
};

/**
 * A model as `/v1/models` shows it.
 *
 * @example
 * ```ts
 * const own: ListedModel = { id: "own", object: "model", created: 0, owned_by: "me" };
 * ```
 */
export interface Model {
  readonly id: string;
  readonly object: "model";
  readonly created: number;
  readonly owned_by: string;
}

/** A server's own list of models. */
export type ModelList = ReadonlyArray<Model & { readonly window?: number }>;

/** Gets what a server says of its models at `path`, within a bounded time and size. */
const fetchJson = (endpoint: Endpoint, path: string): Effect.Effect<JsonObject, GatewayError> =>
  endpoint.send(path).pipe(
    Effect.flatMap((body) => readText(body, MAX_LIST_BYTES)),
    Effect.scoped,
    Effect.timeoutFail({
      duration: LIST_TIMEOUT,
      onTimeout: () =>
        brokenUpstream(`Upstream ${quote(endpoint.name)} listed no models in ${LIST_TIMEOUT}.`),
    }),
    Effect.map((text) => asObject(parseJson(text))),
  );

/** The models that a server says it has. */
export const fetchModels = (endpoint: Endpoint): Effect.Effect<ModelList, GatewayError> =>
  Effect.map(fetchJson(endpoint, "models"), ({ data }) =>
    asObjects(data)
      .map(({ id, created, owned_by, max_model_len, meta, context_length }) => ({
        ...listedModel(asString(id), asString(owned_by) || endpoint.name, asNumber(created)),
        // vLLM and SGLang, llama.cpp (for one slot), and OpenRouter.
        window: asWindow(max_model_len ?? asObject(meta).n_ctx ?? context_length),
      }))
      .filter(({ id }) => id !== ""));

export const listedModel = (id: string, owner: string, created = 0): Model => ({
  id,
  object: "model",
  created,
  owned_by: owner,
});

/** The window that a model is loaded with, if it is loaded. */
type LoadedWindows = (model: string) => number | undefined;

/** A kind of server whose list of models lacks the loaded window, which it gives elsewhere. */
interface Vendor {
  readonly name: "llama.cpp" | "ollama" | "lm-studio";
  readonly matches: (model: Model) => boolean;
  readonly fetchWindows: (endpoint: Endpoint) => Effect.Effect<LoadedWindows, GatewayError>;
  /** Whether a model has no window until its first call. */
  readonly loadsOnDemand: boolean;
  /** Whether a server with one model answers to every name. */
  readonly takesAnyName: boolean;
  readonly truncates?: true;
  readonly versionPath?: string;
}

const windowsByName = (windows: ReadonlyArray<readonly [unknown, unknown]>): LoadedWindows => {
  const byName = new Map(windows.map(([name, size]) => [asString(name).toLowerCase(), size]));
  return (model) => asWindow(byName.get(model.toLowerCase()));
};

const llamaCpp: Vendor = {
  name: "llama.cpp",
  matches: ({ owned_by }) => owned_by === "llamacpp",
  fetchWindows: (endpoint) =>
    Effect.map(fetchJson(endpoint, "../props"), ({ default_generation_settings }) => {
      const window = asWindow(asObject(default_generation_settings).n_ctx);
      return () => window;
    }),
  loadsOnDemand: false,
  takesAnyName: true,
};

const ollama: Vendor = {
  name: "ollama",
  // Its names are [NAMESPACE/]MODEL:TAG, and it gives the namespace as the owner.
  matches: ({ id, owned_by }) =>
    owned_by === "library" || (id.includes(":") && id.includes(`${owned_by}/`)),
  fetchWindows: (endpoint) =>
    Effect.map(fetchJson(endpoint, "../api/ps"), ({ models }) => {
      const loaded = windowsByName(asObjects(models).map((one) => [one.name, one.context_length]));
      return (model) => loaded(model) ?? loaded(`${model}:latest`);
    }),
  loadsOnDemand: true,
  takesAnyName: false,
  truncates: true,
  versionPath: "../api/version",
};

const instancesOf = ({ key, loaded_instances }: JsonObject) =>
  asObjects(loaded_instances).flatMap(({ id, config }) =>
    [key, id].map((name) => [name, asObject(config).context_length] as const)
  );

/** The format before LM Studio 0.4. */
const oldLmStudioWindows = ({ data }: JsonObject) =>
  windowsByName(asObjects(data).map((one) => [one.id, one.loaded_context_length]));

const lmStudio: Vendor = {
  name: "lm-studio",
  matches: ({ owned_by }) => owned_by === "organization_owner",
  fetchWindows: (endpoint) =>
    fetchJson(endpoint, "../api/v1/models").pipe(
      Effect.filterOrFail(({ models }) => Array.isArray(models)),
      Effect.map(({ models }) => windowsByName(asObjects(models).flatMap(instancesOf))),
      Effect.orElse(() => Effect.map(fetchJson(endpoint, "../api/v0/models"), oldLmStudioWindows)),
    ),
  loadsOnDemand: true,
  takesAnyName: false,
};

const VENDORS: ReadonlyArray<Vendor> = [llamaCpp, ollama, lmStudio];
