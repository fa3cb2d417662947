// Keeps OAuth credentials sealed, and lets one caller in all processes renew each of them.
import { randomBytes, randomUUID } from "node:crypto";
import {
  Context,
  Effect,
  type Either,
  Fiber,
  FiberMap,
  Layer,
  Option,
  Redacted,
  Schedule,
  type Scope,
} from "effect";
import type { StoreError } from "../../domain/errors.ts";
import { Config } from "../config.ts";
import { runDetached } from "../fibers.ts";
import { makeTextSealer } from "../sealer.ts";
import { type CredentialTable, RENEW_EVERY, type StoreService } from "./contract.ts";
import { Store } from "./store.ts";

export interface Credential {
  readonly id: string;
  /** It changes with every write, and is empty until the first. */
  readonly version: string;
  /** Absent if nothing is stored, or if none of this process's keys opens it. */
  readonly text?: Redacted.Redacted;
}

export interface Credentials {
  /** Whether another process can read what this one writes. */
  readonly isShared: boolean;
  /** The first of these that is stored, or else the last. */
  readonly find: (ids: ReadonlyArray<string>) => Effect.Effect<Credential, StoreError>;
  readonly write: (id: string, text: string) => Effect.Effect<void, StoreError>;
  /**
   * Replaces a credential with the text that `make` gives, unless another caller does so first, and
   * returns what is stored then. Interrupting it does not stop `make`, whose result may be the only
   * copy of a rotated token.
   */
  readonly renew: <E>(
    stale: Credential,
    make: Effect.Effect<string, E>,
  ) => Effect.Effect<Credential, E | StoreError>;
  /** Stores a text if there is none, and returns the first. It is not sealed, so it outlives keys. */
  readonly keepFirst: (id: string, text: string) => Effect.Effect<string, StoreError>;
}

/** The MCP client looks for this when it connects, and without it keeps credentials in memory. */
export class CredentialStore
  extends Context.Tag("sluice/CredentialStore")<CredentialStore, Credentials>() {
  static readonly layer: Layer.Layer<CredentialStore, never, Config | Store> = Layer.scoped(
    CredentialStore,
    Effect.flatMap(Store, (store) => makeCredentials(store)),
  );
}

const LOCK_POLL = "100 millis";
const SAVE_RETRY = Schedule.spaced("1 second");

/** How long a process that is stopping waits for a renewal to be stored. */
const STOP_TIMEOUT = "10 seconds";

export const makeCredentials = Effect.fnUntraced(function* (
  store?: StoreService,
): Effect.fn.Return<Credentials, never, Config | Scope.Scope> {
  const { sealKeys } = yield* Config;
  const table = store?.credentials?.table ?? makeMemoryTable();
  const storeKey = store?.sealKey ?? Redacted.make(randomBytes(32).toString("base64url"));
  // Each is sealed for its own id, so that one tenant's cannot be copied into another's row.
  const { seal, open } = makeTextSealer(sealKeys, storeKey);
  const renewals = yield* FiberMap.make<string, Either.Either<Credential, unknown>, never>();
  // If two fibers both found no renewal, the second to start one would interrupt the first.
  const starting = yield* Effect.makeSemaphore(1);
  yield* Effect.addFinalizer(() =>
    FiberMap.awaitEmpty(renewals).pipe(
      Effect.timeoutOption(STOP_TIMEOUT),
      Effect.interruptible,
      runDetached,
    )
  );

  const find: Credentials["find"] = (ids) =>
    Effect.map(table.find(ids), (found) => {
      const id = ids.find((id) => found.has(id)) ?? ids.at(-1) ?? "";
      const version = found.get(id) ?? "";
      return {
        id,
        version,
        text: Option.getOrUndefined(Option.map(open(id, version), Redacted.make)),
      };
    });

  const renew = <E>(stale: Credential, make: Effect.Effect<string, E>) =>
    Effect.suspend(() => {
      const key = `${stale.id} ${stale.version}`;
      const sealed = Effect.map(make, (text) => seal(stale.id, text));
      const renewal = Effect.zipRight(replaceUnderLock(table, stale, sealed), find([stale.id]));
      return FiberMap.get(renewals, key).pipe(
        Effect.orElse(() =>
          FiberMap.run(renewals, key, Effect.interruptible(Effect.either(renewal)))
        ),
        starting.withPermits(1),
        Effect.flatMap(Fiber.join),
        // Those who renew the same credential do so in the same way.
        Effect.flatMap((result) => result as Either.Either<Credential, E | StoreError>),
      );
    });

  return {
    isShared: store?.credentials?.isShared ?? false,
    find,
    write: (id, text) => table.write(id, seal(id, text)),
    renew,
    keepFirst: (id, text) =>
      Effect.zipRight(table.write(id, text, ""), table.find([id])).pipe(
        Effect.map((found) => found.get(id) ?? text),
      ),
  };
});

/** Waits until it holds the lock or the credential has changed. It does nothing if it has. */
const replaceUnderLock = Effect.fnUntraced(function* <E>(
  table: CredentialTable,
  { id, version }: Credential,
  make: Effect.Effect<string, E>,
) {
  const holder = randomUUID();
  const lock = table.lock(id, version, holder);
  const isUnchanged = Effect.map(table.find([id]), (found) => (found.get(id) ?? "") === version);
  while (!(yield* lock)) {
    if (!(yield* isUnchanged)) return;
    yield* Effect.sleep(LOCK_POLL);
  }

  const keepLock = Effect.forever(Effect.delay(Effect.ignore(lock), RENEW_EVERY));
  yield* make.pipe(
    Effect.flatMap((value) => Effect.retry(table.write(id, value, version), SAVE_RETRY)),
    Effect.raceFirst(keepLock),
    Effect.tapError(() => Effect.ignore(table.unlock(id, holder))),
  );
});

/** For a store that has no table of its own. `renew` already takes turns within one process. */
const makeMemoryTable = (): CredentialTable => {
  const values = new Map<string, string>();
  const holds = (id: string, expected: string) => (values.get(id) ?? "") === expected;
  return {
    find: () => Effect.succeed(values),
    write: (id, value, expected) =>
      Effect.sync(() => {
        if (expected === undefined || holds(id, expected)) values.set(id, value);
      }),
    lock: (id, expected) => Effect.sync(() => holds(id, expected)),
    unlock: () => Effect.void,
  };
};
