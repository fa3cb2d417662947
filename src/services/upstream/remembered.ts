import { Duration } from "effect";
import { digest } from "../../domain/ids.ts";

/** Clients choose the keys, such as the names of models, so what is remembered must be bounded. */
const MAX_KEYS = 1000;

/** Nor may a key be large. */
const keyOf = (name: string) => name.length < 64 ? name : digest(name);

export interface BoundedMap<A> {
  readonly get: (name: string) => A | undefined;
  readonly set: (name: string, value: A) => void;
}

/** A map that forgets the key written to longest ago. */
export const makeBoundedMap = <A>(): BoundedMap<A> => {
  const values = new Map<string, A>();
  return {
    get: (name) => values.get(keyOf(name)),
    set: (name, value) => {
      const key = keyOf(name);
      values.delete(key);
      values.set(key, value);
      const [oldest = ""] = values.keys();
      if (values.size > MAX_KEYS) values.delete(oldest);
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
