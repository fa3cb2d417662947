// Servers whose list of models lacks the loaded window have it at an endpoint of their own.
import { Effect } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import { asArray, asObject, asString, type JsonObject } from "../../domain/json.ts";
import { asWindow } from "../../domain/protocols/overflow.ts";
import type { Server } from "./endpoint.ts";
import { fetchJson, type Listed } from "./models.ts";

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
