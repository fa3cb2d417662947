import { Duration } from "effect";
import { digest } from "../../domain/ids.ts";

/** Clients choose model names, so what is remembered by name must be bounded. */
const REMEMBERED_MODELS = 1000;

export interface ByModel<A> {
  readonly get: (model: string) => A | undefined;
  readonly set: (model: string, value: A) => void;
}

/** A map that forgets the model written to longest ago. */
export const makeByModel = <A>(): ByModel<A> => {
  const values = new Map<string, A>();
  return {
    get: (model) => values.size > 0 ? values.get(digest(model)) : undefined,
    set: (model, value) => {
      const key = digest(model);
      values.delete(key);
      values.set(key, value);
      const [oldest = ""] = values.keys();
      if (values.size > REMEMBERED_MODELS) values.delete(oldest);
    },
  };
};

/** Something learnt of a server, which can be restarted with other limits. */
export interface Expiring<A> {
  readonly value: A;
  readonly until: number;
}

export const lasting = <A>(value: A, span: Duration.DurationInput, now: number): Expiring<A> => ({
  value,
  until: now + Duration.toMillis(span),
});

export const unexpired = <A>(fact: Expiring<A> | undefined, now: number): A | undefined =>
  fact && now < fact.until ? fact.value : undefined;
