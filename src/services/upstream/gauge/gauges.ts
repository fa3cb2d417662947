import { Effect } from "effect";
import { SOON } from "../cache.ts";
import type { Catalog, Published } from "../catalog.ts";
import type { Server } from "../endpoint.ts";
import { makeBoundedMap } from "../remembered.ts";
import { type Gauger, gauger } from "../window_estimator.ts";
import type { Memory } from "./memory.ts";

/** The windows and token scales of one server's models. */
export interface Gauges {
  /** The window that is configured or published, which holds for everyone. */
  readonly window: (model: string) => Effect.Effect<number | undefined>;
  /** Prompts shape what is learnt from their answers, so each tenant learns for itself alone. */
  readonly of: (model: string, tenant: string) => Gauger;
}

export const makeGauges = ({ name, config }: Server, catalog: Catalog): Gauges => {
  /** The window that was last published, which outlasts the model's being unloaded. */
  const published = makeBoundedMap<number>();
  const memories = makeBoundedMap<Memory>();

  const ask = (model: string, maxAge?: number): Effect.Effect<Published> =>
    Effect.tap(catalog.published(model, maxAge), ({ window }) => {
      if (window !== undefined) published.set(model, window);
    });

  const windowOf = Effect.fnUntraced(function* (model: string, maxAge?: number) {
    if (config.contextWindow !== undefined) return config.contextWindow;
    yield* ask(model, maxAge ?? (published.get(model) === undefined ? SOON : undefined));
    return published.get(model);
  });

  return {
    window: windowOf,
    of: (model, tenant) => {
      const key = JSON.stringify([model, tenant]);
      const recall = (): Memory => {
        const [memory = {}, loaded] = [memories.get(key), published.get(model)];
        // A model that is loaded anew owes nothing to its old limits.
        const isReloaded = memory.published !== undefined && memory.published !== loaded;
        return { ...memory, published: loaded, learnt: isReloaded ? undefined : memory.learnt };
      };
      return gauger({
        upstream: name,
        model,
        configured: config.contextWindow,
        ask: (maxAge) => ask(model, maxAge),
        refresh: (maxAge) => Effect.asVoid(windowOf(model, maxAge)),
        recall,
        note: (change) => memories.set(key, { ...recall(), ...change }),
      });
    },
  };
};
