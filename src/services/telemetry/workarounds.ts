import { Effect } from "effect";
import { LRUCache } from "lru-cache";
import { digest } from "../../domain/ids.ts";
import type { Route } from "../../domain/protocols/mod.ts";
import { quote } from "../../domain/text.ts";
import type { Workaround } from "../../domain/workarounds.ts";
import { metrics } from "./metrics.ts";

/** Clients choose the names of models, so what has been logged is remembered within a bound. */
const MAX_LOGGED = 10_000;

export type ReportWorkarounds = (
  route: Route,
  workarounds: ReadonlyArray<Workaround>,
) => Effect.Effect<void>;

/** Counts every workaround, and logs each the first time that a model needs it. */
export const makeWorkaroundReporter = (): ReportWorkarounds => {
  const logged = new LRUCache<string, true>({ max: MAX_LOGGED });
  return Effect.fnUntraced(function* ({ upstream, model }, workarounds) {
    for (const { kind, name, description } of workarounds) {
      metrics[kind]({ upstream, name }, 1);
      const key = digest(JSON.stringify([upstream, model, kind, name]));
      if (logged.get(key)) continue;
      logged.set(key, true);
      yield* Effect.logInfo(
        `Model ${quote(model)} on upstream ${quote(upstream)} needs the ${kind} ${name}. ` +
          description,
      );
    }
  });
};
