// What has been learnt of a server's models from its refusals, and for whom and how long it holds.
import { isDeepStrictEqual } from "node:util";
import { Array, Clock, Effect } from "effect";
import { DEFAULT_TENANT } from "../../../domain/caller.ts";
import { digest } from "../../../domain/ids.ts";
import { stringifyJson } from "../../../domain/json.ts";
import { jsonFormatOf } from "../../../domain/responses/text_format.ts";
import type { Route } from "../../../domain/protocols/mod.ts";
import { extendProfile, type Profile, startingProfile } from "../../../domain/protocols/profile.ts";
import type { ModelRequest } from "../../../domain/protocols/protocol.ts";
import { type AdaptationStep, subjectOf } from "../../../domain/protocols/refusals/steps.ts";
import { type Expiring, expiring, makeTenantMap, unexpired } from "../cache.ts";
import type { Catalog } from "../catalog.ts";
import type { Endpoint } from "../endpoint.ts";
import type { SharedLimits } from "./shared_limits.ts";

/** Finding an adaptation again costs a few refused requests. */
const ADAPTATION_TTL = "1 hour";

/** For one model and tenant. The oldest are forgotten first. */
const MAX_REMEMBERED = 64;

/** A model call, and whose it is. */
export interface TenantCall {
  readonly tenant: string;
  readonly request: ModelRequest;
}

/**
 * The profiles of one server's models, with the adaptations that have worked. A tenant can provoke
 * a refusal, so what is learnt from one is that tenant's alone.
 */
export interface Profiles {
  /** What a request is prepared by. Of all that was learnt, it has only the stated image limits. */
  readonly forRoute: (model: string, tenant: string) => Effect.Effect<Profile>;
  readonly get: (model: string, call: TenantCall) => Effect.Effect<Profile>;
  readonly remember: (
    route: Route,
    call: TenantCall,
    steps: ReadonlyArray<AdaptationStep>,
  ) => Effect.Effect<void>;
}

interface Remembered {
  readonly step: AdaptationStep;
  /** A digest of the part of a request that the step is for, unless it is for every request. */
  readonly subject?: string;
}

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

export const makeProfiles = (
  { config }: Endpoint,
  catalog: Catalog,
  shared: SharedLimits,
): Profiles => {
  const memory = makeTenantMap<ReadonlyArray<Expiring<Remembered>>>();
  const host = new URL(config.url).hostname;

  const withLearnt = Effect.fnUntraced(function* (
    profile: Profile,
    model: string,
    tenant: string,
    applies: (entry: Remembered) => boolean,
  ) {
    const now = yield* Clock.currentTimeMillis;
    const maxCount = yield* shared.maxImages(model);
    return (memory.get(tenant, model) ?? [])
      .flatMap((entry) => unexpired(entry, now) ?? [])
      .filter(applies)
      .reduce(
        (all, { step }) => extendProfile(all, step.change),
        maxCount === undefined ? profile : extendProfile(profile, { images: { maxCount } }),
      );
  });

  return {
    forRoute: (model, tenant) => {
      const profile = startingProfile(config.profile, { model, host, api: config.api });
      return withLearnt(profile, model, tenant, ({ step }) => step.isStated === true);
    },

    get: Effect.fnUntraced(function* (model, { tenant, request }) {
      const shouldAsk = config.profile === undefined && dependsOnVendor(request);
      const vendor = shouldAsk ? yield* catalog.vendor : undefined;
      const version = request.hostedTools.length > 0 ? yield* catalog.version : undefined;
      const identity = { model, host, vendor, version, api: config.api };
      const subjectFor = subjectsIn(request);
      const applies = ({ step, subject }: Remembered) => subject === subjectFor(step);
      return yield* withLearnt(startingProfile(config.profile, identity), model, tenant, applies);
    }),

    remember: Effect.fnUntraced(function* (route, { tenant, request }, steps) {
      const now = yield* Clock.currentTimeMillis;
      const subjectFor = subjectsIn(request);
      for (const step of steps.filter(({ holdsFor }) => holdsFor !== "nobody")) {
        const entry = { step, subject: subjectFor(step) };
        const others = memory.get(tenant, route.model)
          ?.filter(({ value }) => !isDeepStrictEqual(value, entry));
        const entries = [...others ?? [], expiring(entry, ADAPTATION_TTL, now)];
        memory.set(tenant, route.model, Array.takeRight(entries, MAX_REMEMBERED));

        const maxCount = step.isStated && step.change.images?.maxCount;
        // Without keys there is only the default tenant, and nobody to share a limit with.
        if (maxCount !== undefined && tenant !== DEFAULT_TENANT) {
          yield* shared.propose(route, maxCount);
        }
      }
    }),
  };
};
