import { Effect } from "effect";
import type { GatewayError } from "./errors.ts";

/**
 * A signal that stops one response, and holds the error that it ends with. It is not a `Deferred`,
 * because that takes a fiber for each listener, and a response has several listeners.
 * @example
 * ```ts
 * const pause = (halt: Halt) => Effect.raceFirst(Effect.sleep("1 second"), halt.await);
 * ```
 */
export class Halt {
  readonly #listeners = new Set<(error: GatewayError) => void>();
  #error: GatewayError | undefined;

  get error(): GatewayError | undefined {
    return this.#error;
  }

  /** Fails once the response has been stopped. */
  get await(): Effect.Effect<never, GatewayError> {
    return Effect.async((resume) =>
      Effect.sync(this.onStop((error) => resume(Effect.fail(error))))
    );
  }

  /** Only the first call counts. */
  stop(error: GatewayError): Effect.Effect<void> {
    return Effect.sync(() => {
      if (this.#error !== undefined) return;
      this.#error = error;
      for (const listener of this.#listeners) listener(error);
    });
  }

  /** Calls `listener` on the stop, or at once if already stopped. Returns a way to unsubscribe. */
  onStop(listener: (error: GatewayError) => void): () => void {
    if (this.#error === undefined) this.#listeners.add(listener);
    else listener(this.#error);
    return () => void this.#listeners.delete(listener);
  }
}
