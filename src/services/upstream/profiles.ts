import { Cache, Clock, Duration, Effect, Exit } from "effect";
import { digest } from "../../domain/ids.ts";
import { fetchModels } from "./models.ts";
import { type Profile, startingProfile } from "./profile.ts";
import type { Server } from "./server.ts";

/** Clients choose model names, so what is remembered by name must be bounded. */
const REMEMBERED_MODELS = 1000;

/** A server can be restarted with other limits. Learning again costs one refused request. */
const REMEMBERED_FOR = Duration.toMillis("1 hour");

/** What is known of one server's models. */
export interface Profiles {
  /** `identify` asks the server what it is, which matters only to a request with tools. */
  readonly get: (model: string, identify: boolean) => Effect.Effect<Profile>;
  readonly remember: (model: string, change: Partial<Profile>) => Effect.Effect<void>;
}

export const makeProfiles = (server: Server): Effect.Effect<Profiles> =>
  Effect.gen(function* () {
    const memories = new Map<
      string,
      { readonly learnt: Partial<Profile>; readonly until: number }
    >();
    const owners = yield* Cache.makeWith({
      capacity: 1,
      lookup: () => Effect.map(fetchModels(server), (models) => models[0]?.owned_by ?? ""),
      timeToLive: (exit) => Duration.minutes(Exit.isSuccess(exit) ? 10 : 1),
    });
    const configured = server.config.profile;

    const recall = (model: string, now: number) => {
      const memory = memories.size > 0 ? memories.get(digest(model)) : undefined;
      return memory && now < memory.until ? memory.learnt : {};
    };

    return {
      get: Effect.fnUntraced(function* (model, identify) {
        const owner = identify && configured === undefined
          ? yield* Effect.orElseSucceed(owners.get(undefined), () => "")
          : "";
        const learnt = recall(model, yield* Clock.currentTimeMillis);
        return { ...startingProfile(configured, model, owner), ...learnt };
      }),
      remember: (model, change) =>
        Effect.map(Clock.currentTimeMillis, (now) => {
          const learnt = { ...recall(model, now), ...change };
          memories.set(digest(model), { learnt, until: now + REMEMBERED_FOR });
          const [oldest = ""] = memories.keys();
          if (memories.size > REMEMBERED_MODELS) memories.delete(oldest);
        }),
    };
  });
