import { Cache, Duration, Effect, Exit } from "effect";
import { digest } from "../../domain/ids.ts";
import { fetchModels } from "./models.ts";
import { type Profile, startingProfile } from "./profile.ts";
import type { Server } from "./server.ts";

/** Clients choose model names, so what is remembered by name must be bounded. */
const REMEMBERED_MODELS = 1000;

/** What is known of one server's models. */
export interface Profiles {
  /** `identify` asks the server what it is, which matters only to a request with tools. */
  readonly get: (model: string, identify: boolean) => Effect.Effect<Profile>;
  readonly remember: (model: string, change: Partial<Profile>) => void;
}

export const makeProfiles = Effect.fnUntraced(function* (server: Server) {
  const learnt = new Map<string, Partial<Profile>>();
  const owners = yield* Cache.makeWith({
    capacity: 1,
    lookup: () => Effect.map(fetchModels(server), (models) => models[0]?.owned_by ?? ""),
    timeToLive: (exit) => Duration.minutes(Exit.isSuccess(exit) ? 10 : 1),
  });
  const { profile } = server.config;

  return {
    get: (model, identify) =>
      Effect.map(
        identify && profile === undefined
          ? Effect.orElseSucceed(owners.get(undefined), () => "")
          : Effect.succeed(""),
        (owner) => ({ ...startingProfile(profile, model, owner), ...learnt.get(digest(model)) }),
      ),
    remember: (model, change) => {
      const key = digest(model);
      learnt.set(key, { ...learnt.get(key), ...change });
      const [oldest = key] = learnt.keys();
      if (learnt.size > REMEMBERED_MODELS) learnt.delete(oldest);
    },
  } satisfies Profiles;
});
