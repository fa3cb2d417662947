import { Clock, Effect } from "effect";
import { type Profile, startingProfile } from "../../domain/protocols/profile.ts";
import type { Catalog } from "./catalog.ts";
import type { Server } from "./endpoint.ts";
import { type Expiring, lasting, makeBoundedMap, unexpired } from "./remembered.ts";

/** Learning again costs one refused request. */
const REMEMBERED_FOR = "1 hour";

/** What is known of one server's models. */
export interface Profiles {
  /** `identify` asks the server what it is, which matters only to a request with tools. */
  readonly get: (model: string, identify: boolean) => Effect.Effect<Profile>;
  readonly remember: (model: string, change: Partial<Profile>) => Effect.Effect<void>;
}

export const makeProfiles = ({ config }: Server, catalog: Catalog): Profiles => {
  const memories = makeBoundedMap<Expiring<Partial<Profile>>>();
  return {
    get: Effect.fnUntraced(function* (model, identify) {
      const owner = identify && config.profile === undefined ? yield* catalog.owner : "";
      const learnt = unexpired(memories.get(model), yield* Clock.currentTimeMillis);
      return { ...startingProfile(config.profile, model, owner), ...learnt };
    }),
    remember: (model, change) =>
      Effect.map(Clock.currentTimeMillis, (now) => {
        const learnt = { ...unexpired(memories.get(model), now), ...change };
        memories.set(model, lasting(learnt, REMEMBERED_FOR, now));
      }),
  };
};
