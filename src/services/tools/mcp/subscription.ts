// In the current revision, a server announces a change of its tools only to a client that asks.
import { type Client, ProtocolError } from "@modelcontextprotocol/client";
import { Deferred, Effect, Schedule, type Scope } from "effect";

/** The first listing waits this long for the subscription, so that it need not be made twice. */
const FIRST_WAIT = "1 second";

const RETRIES = Schedule.union(Schedule.exponential("1 second"), Schedule.spaced("1 minute"));

/** Proxies cut idle streams, so one that ends is opened again, though not in a tight loop. */
const REOPENINGS = Schedule.fixed("5 seconds");

/**
 * Keeps a subscription to changes of the tool list open until the scope closes, and returns a test
 * of whether it is open now. `onOpen` is called each time, since a change may have been missed.
 */
export const subscribeToToolChanges = Effect.fnUntraced(function* (
  client: Client,
  onOpen: () => void,
): Effect.fn.Return<() => boolean, never, Scope.Scope> {
  const answered = yield* Deferred.make<void>();
  let isOpen = false;

  /** Lasts as long as one stream. It gives false if the server does not announce changes. */
  const listen = Effect.gen(function* () {
    const subscription = yield* Effect.tryPromise(() => client.listen({ toolsListChanged: true }));
    if (subscription.honoredFilter.toolsListChanged !== true) {
      return yield* Effect.as(Effect.promise(() => subscription.close()), false);
    }
    isOpen = true;
    onOpen();
    yield* Deferred.succeed(answered, undefined);
    yield* Effect.promise(() => subscription.closed);
    isOpen = false;
    return true;
  });

  yield* listen.pipe(
    Effect.ensuring(Deferred.succeed(answered, undefined)),
    Effect.retry({ schedule: RETRIES, until: ({ cause }) => cause instanceof ProtocolError }),
    Effect.repeat({ schedule: REOPENINGS, while: (isSupported) => isSupported }),
    Effect.ignore,
    Effect.interruptible,
    Effect.forkScoped,
  );
  yield* Effect.timeoutOption(Deferred.await(answered), FIRST_WAIT);
  return () => isOpen;
});
