// The order in which a call tries an upstream's replicas.
import { Array, Number, Order } from "effect";
import { digest } from "../../../domain/ids.ts";

/**
 * A replica is overloaded once it has 2.5 times the calls of the average other one, and four more. A
 * tighter bound would be met by chance, and each call that is shed misses its prefix cache.
 */
const OVERLOAD = { factor: 2.5, slack: 4 };

export interface Candidate {
  readonly url: string;
  /** The calls that this process has open on it. */
  readonly load: number;
  readonly isSetAside: boolean;
}

/**
 * Ranks replicas by a hash of `key` and their address (rendezvous hashing). So every process finds
 * the same order, and a replica that comes or goes moves only its own conversations. Those that are
 * overloaded come after the rest, and those that are set aside come last.
 */
export const rank = <A extends Candidate>(
  replicas: ReadonlyArray<A>,
  key: string,
): ReadonlyArray<A> => {
  const healthy = replicas.filter(({ isSetAside }) => !isSetAside);
  const total = Number.sumAll(healthy.map(({ load }) => load));
  const isOverloaded = ({ load }: Candidate) =>
    healthy.length > 1 &&
    load >= OVERLOAD.factor * (total - load) / (healthy.length - 1) + OVERLOAD.slack;
  return Array.sortWith(
    replicas,
    (one) => [one.isSetAside, isOverloaded(one), digest(`${key} ${one.url}`)] as const,
    Order.tuple(Order.boolean, Order.boolean, Order.string),
  );
};
