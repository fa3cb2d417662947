import { Array, Duration, Effect, Either, type Scope } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import {
  asArray,
  asNumber,
  asObject,
  asString,
  type JsonObject,
  parseJson,
} from "../../domain/json.ts";
import { brokenUpstream } from "../../domain/protocols/errors.ts";
import { asWindow } from "../../domain/protocols/overflow.ts";
import { quote } from "../../domain/text.ts";
import { type Inquiry, makeInquiry } from "./cache.ts";
import type { Server } from "./endpoint.ts";
import { readText } from "./transport.ts";
import type { Model } from "./upstream.ts";

/** What a server says of one model. */
export interface Published {
  readonly window?: number;
  /** Whether the window is in the list of models. Such servers refuse what does not fit. */
  readonly isListed: boolean;
}

/** What a server says of itself. Nothing here fails: a server that does not answer says nothing. */
export interface Catalog {
  /** The `owned_by` of its models. */
  readonly owner: Effect.Effect<string>;
  /** `maxAge` bounds the age, in milliseconds, of an answer that changes as models are loaded. */
  readonly published: (model: string, maxAge?: number) => Effect.Effect<Published>;
}

export const makeCatalog = (server: Server): Effect.Effect<Catalog, never, Scope.Scope> =>
  Effect.gen(function* () {
    const list = yield* makeInquiry(Effect.map(fetchModels(server), summarize));
    const inquiries = new Map<Vendor | undefined, Inquiry<Loaded>>();
    for (const vendor of VENDORS) inquiries.set(vendor, yield* makeInquiry(vendor.ask(server)));

    return {
      owner: Effect.map(list(), (summary) => summary?.owner ?? ""),
      published: Effect.fnUntraced(function* (model, maxAge) {
        const { vendor, windowOf } = (yield* list()) ?? summarize([]);
        const listed = windowOf(model);
        const inquiry = inquiries.get(vendor);
        if (listed !== undefined || inquiry === undefined) {
          return { window: listed, isListed: listed !== undefined };
        }
        const loaded = yield* inquiry(vendor?.loadsOnDemand ? maxAge : undefined);
        return { window: loaded?.(model), isListed: false };
      }),
    };
  });

const summarize = (models: ReadonlyArray<Listed>) => {
  const vendor = vendorOf(models);
  const windows = new Map(models.map(({ id, window }) => [id, window]));
  const only = vendor?.takesAnyName && models.length === 1 ? models[0] : undefined;
  return {
    vendor,
    owner: models[0]?.owned_by,
    // OpenRouter takes suffixes, such as ":nitro", that it does not list.
    windowOf: (model: string) =>
      windows.get(model) ?? windows.get(model.split(":", 1).join("")) ?? only?.window,
  };
};

const LIST_LIMIT = 16 * 2 ** 20;
const LIST_TIMEOUT = "5 seconds";

/** A model in a server's own list. */
export interface Listed extends Model {
  readonly window?: number;
}

/** Gets what a server says of its models at `path`, within a bounded time and size. */
export const fetchJson = (server: Server, path: string): Effect.Effect<JsonObject, GatewayError> =>
  server.send(path).pipe(
    Effect.flatMap((body) => readText(body, LIST_LIMIT)),
    Effect.scoped,
    Effect.timeoutFail({
      duration: LIST_TIMEOUT,
      onTimeout: () =>
        brokenUpstream(`Upstream ${quote(server.name)} listed no models in ${LIST_TIMEOUT}.`),
    }),
    Effect.map((text) => asObject(parseJson(text))),
  );

/** The models that a server says it has. */
export const fetchModels = (server: Server): Effect.Effect<ReadonlyArray<Listed>, GatewayError> =>
  Effect.map(fetchJson(server, "models"), ({ data }) =>
    asArray(data).map(asObject)
      .map(({ id, created, owned_by, max_model_len, meta, context_length }) => ({
        ...model(asString(id), asString(owned_by) || server.name, asNumber(created)),
        // vLLM and SGLang, llama.cpp (for one slot), and OpenRouter.
        window: asWindow(max_model_len ?? asObject(meta).n_ctx ?? context_length),
      }))
      .filter(({ id }) => id !== ""));

/** Every model that a request can name. A server that is down costs only its own models. */
export const listModels = Effect.fnUntraced(function* (servers: ReadonlyArray<Server>) {
  const [errors, listed] = yield* Effect.partition(
    servers,
    (server) =>
      fetchModels(server).pipe(
        Effect.map((models) =>
          models.filter(({ id }) => server.serves(id)).map(({ id, owned_by, created }) =>
            model(id, owned_by, created)
          )
        ),
        Effect.tapError((error) => Effect.logWarning(error.message)),
      ),
    { concurrency: "unbounded" },
  );
  const configured = servers.flatMap(({ name, config }) =>
    [...config.models.filter((id) => !id.includes("*")), ...Object.keys(config.aliases)]
      .map((id) => model(id, name))
  );
  const byId = Array.groupBy([...listed.flat(), ...configured], ({ id }) => `model:${id}`);
  const models = Object.values(byId).map(Array.headNonEmpty);
  return models.length === 0 && errors[0] ? yield* Effect.fail(errors[0]) : models;
});

const model = (id: string, owner: string, created = 0): Model => ({
  id,
  object: "model",
  created,
  owned_by: owner,
});

/** How a model server answered just now, when it was asked for its models. */
export interface UpstreamHealth {
  readonly name: string;
  readonly millis: number;
  /** Those that the config routes to it. */
  readonly models: ReadonlyArray<{ readonly id: string; readonly window?: number }>;
  /** Why it gave no list. */
  readonly error?: string;
}

export const survey = (servers: ReadonlyArray<Server>): Effect.Effect<Array<UpstreamHealth>> =>
  Effect.forEach(servers, stateOf, { concurrency: "unbounded" });

const stateOf = Effect.fnUntraced(function* (server: Server) {
  const [took, listed] = yield* Effect.timed(Effect.either(fetchModels(server)));
  const { name, config, serves } = server;
  const asked = { name, millis: Duration.toMillis(took) };
  return Either.match(listed, {
    onLeft: ({ message }): UpstreamHealth => ({ ...asked, models: [], error: message }),
    onRight: (models): UpstreamHealth => ({
      ...asked,
      models: models.filter(({ id }) => serves(id))
        .map(({ id, window }) => ({ id, window: config.contextWindow ?? window })),
    }),
  });
});

// Servers whose list of models lacks the loaded window have it at an endpoint of their own.

/** The window that a model is loaded with, if it is loaded. */
export type Loaded = (model: string) => number | undefined;

export interface Vendor {
  readonly owns: (model: Listed) => boolean;
  readonly ask: (server: Server) => Effect.Effect<Loaded, GatewayError>;
  /** Whether a model has no window until its first call. */
  readonly loadsOnDemand: boolean;
  /** Whether a server with one model answers to every name. */
  readonly takesAnyName: boolean;
}

const objectsIn = (list: unknown) => asArray(list).map(asObject);

const lookUp = (windows: ReadonlyArray<readonly [name: unknown, window: unknown]>): Loaded => {
  const byName = new Map(windows.map(([name, size]) => [asString(name).toLowerCase(), size]));
  return (model) => asWindow(byName.get(model.toLowerCase()));
};

const llamaCpp: Vendor = {
  owns: ({ owned_by }) => owned_by === "llamacpp",
  ask: (server) =>
    Effect.map(fetchJson(server, "../props"), ({ default_generation_settings }) => {
      const window = asWindow(asObject(default_generation_settings).n_ctx);
      return () => window;
    }),
  loadsOnDemand: false,
  takesAnyName: true,
};

const ollama: Vendor = {
  // Its names are [NAMESPACE/]MODEL:TAG, and it gives the namespace as the owner.
  owns: ({ id, owned_by }) =>
    owned_by === "library" || (id.includes(":") && id.includes(`${owned_by}/`)),
  ask: (server) =>
    Effect.map(fetchJson(server, "../api/ps"), ({ models }) => {
      const loaded = lookUp(objectsIn(models).map((one) => [one.name, one.context_length]));
      return (model) => loaded(model) ?? loaded(`${model}:latest`);
    }),
  loadsOnDemand: true,
  takesAnyName: false,
};

const instancesOf = ({ key, loaded_instances }: JsonObject) =>
  objectsIn(loaded_instances).flatMap(({ id, config }) =>
    [key, id].map((name) => [name, asObject(config).context_length] as const)
  );

const lmStudio: Vendor = {
  owns: ({ owned_by }) => owned_by === "organization_owner",
  ask: (server) =>
    fetchJson(server, "../api/v1/models").pipe(
      Effect.filterOrFail(({ models }) => Array.isArray(models)),
      Effect.map(({ models }) => lookUp(objectsIn(models).flatMap(instancesOf))),
      // Before LM Studio 0.4.
      Effect.orElse(() =>
        Effect.map(
          fetchJson(server, "../api/v0/models"),
          ({ data }) => lookUp(objectsIn(data).map((one) => [one.id, one.loaded_context_length])),
        )
      ),
    ),
  loadsOnDemand: true,
  takesAnyName: false,
};

export const VENDORS: ReadonlyArray<Vendor> = [llamaCpp, ollama, lmStudio];

/** Every model must agree, since a hosted API can list a few that look the part. */
export const vendorOf = (models: ReadonlyArray<Listed>): Vendor | undefined =>
  models.length > 0 ? VENDORS.find(({ owns }) => models.every(owns)) : undefined;
