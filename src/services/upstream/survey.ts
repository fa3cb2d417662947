import { Duration, Effect, Either } from "effect";
import type { Server } from "./endpoint.ts";
import { fetchModels } from "./models.ts";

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
