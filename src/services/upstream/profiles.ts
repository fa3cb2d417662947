// What has been learnt of a server's models from its refusals, and for whom and how long it holds.
import { isDeepStrictEqual } from "node:util";
import { Array, Clock, Effect } from "effect";
import { digest } from "../../domain/ids.ts";
import { stringifyJson } from "../../domain/json.ts";
import { jsonFormatOf } from "../../domain/responses/text_format.ts";
import { extendProfile, type Profile, startingProfile } from "../../domain/protocols/profile.ts";
import type { ModelRequest } from "../../domain/protocols/protocol.ts";
import { type AdaptationStep, subjectOf } from "../../domain/protocols/refusals/steps.ts";
import { type Expiring, expiring, makeBoundedMap, unexpired } from "./cache.ts";
import type { Catalog } from "./catalog.ts";
import type { Endpoint } from "./endpoint.ts";

/** Finding an adaptation again costs a few refused requests. */
const ADAPTATION_TTL = "1 hour";

/** For one model and tenant. The oldest are forgotten first. */
const MAX_REMEMBERED = 64;

/** A model call, and whose it is. */
export interface TenantCall {
  readonly tenant: string;
  readonly request: ModelRequest;
}

/** The profiles of one server's models, with the adaptations that have worked. */
export interface Profiles {
  /** Without a `call`, it gives only what holds for every tenant. */
  readonly get: (model: string, call?: TenantCall) => Effect.Effect<Profile>;
  readonly remember: (
    model: string,
    call: TenantCall,
    steps: ReadonlyArray<AdaptationStep>,
  ) => Effect.Effect<void>;
}

interface Remembered {
  readonly step: AdaptationStep;
  /** A digest of the part of a request that the step is for, unless it is for every request. */
  readonly subject?: string;
}

/**
 * A tenant can provoke a refusal, and can even have its own words quoted in one, so what is learnt
 * from it is that tenant's alone. Only stated image limits are shared, because a request's images
 * are fitted to its route.
 */
const isShared = ({ holdsFor }: AdaptationStep) => holdsFor === "everyone";

const keyOf = (model: string, tenant?: string) => JSON.stringify([model, tenant]);

/** Gives the digest of each step's subject in a request, working out each one once. */
const subjectsIn = (request: ModelRequest) => {
  const digests = new Map<unknown, string>();
  return (step: AdaptationStep): string | undefined => {
    const subject = subjectOf(step);
    if (subject && !digests.has(subject)) {
      digests.set(subject, digest(stringifyJson([subject(request)])));
    }
    return digests.get(subject);
  };
};

/** The kind of server matters only to tools and formats, and asking for it can take time. */
const dependsOnVendor = ({ functions, hostedTools, request }: ModelRequest) =>
  functions.length + hostedTools.length > 0 || jsonFormatOf(request) !== undefined;

export const makeProfiles = ({ config }: Endpoint, catalog: Catalog): Profiles => {
  const memory = makeBoundedMap<ReadonlyArray<Expiring<Remembered>>>();
  const host = new URL(config.url).hostname;

  return {
    get: Effect.fnUntraced(function* (model, call) {
      const shouldAsk = call && config.profile === undefined && dependsOnVendor(call.request);
      const vendor = shouldAsk ? yield* catalog.vendor : undefined;
      const version = call?.request.hostedTools.length ? yield* catalog.version : undefined;
      const identity = { model, host, vendor, version, api: config.api };
      const profile = startingProfile(config.profile, identity);
      const keys = call ? [keyOf(model), keyOf(model, call.tenant)] : [keyOf(model)];
      const now = yield* Clock.currentTimeMillis;
      const subjectFor = call && subjectsIn(call.request);
      return keys.flatMap((key) => memory.get(key) ?? [])
        .flatMap((entry) => unexpired(entry, now) ?? [])
        .filter(({ step, subject }) => subject === subjectFor?.(step))
        .reduce((all, { step }) => extendProfile(all, step.change), profile);
    }),

    remember: Effect.fnUntraced(function* (model, { tenant, request }, steps) {
      const now = yield* Clock.currentTimeMillis;
      const subjectFor = subjectsIn(request);
      for (const step of steps.filter(({ holdsFor }) => holdsFor !== "nobody")) {
        const key = keyOf(model, isShared(step) ? undefined : tenant);
        const entry = { step, subject: subjectFor(step) };
        const others = memory.get(key)?.filter(({ value }) => !isDeepStrictEqual(value, entry));
        const entries = [...others ?? [], expiring(entry, ADAPTATION_TTL, now)];
        memory.set(key, Array.takeRight(entries, MAX_REMEMBERED));
      }
    }),
  };
};
