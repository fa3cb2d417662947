// Where the spool keeps bytes: in memory, or in a private temporary directory.
import { hostname } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { FileSystem } from "@effect/platform";
import { Data, Effect, Option, Predicate, Scope, Stream, SynchronizedRef } from "effect";
import { digest } from "../../../domain/ids.ts";
import type { MediaRef } from "../../../domain/media/media.ts";
import { extensionOf } from "../extension.ts";

/**
 * The file behind a spooled entry could not be read.
 *
 * @example
 * ```ts
 * const bytes = Stream.fail(new MediaReadError({ id: "media_1", cause: "The bucket is down." }));
 * ```
 */
export class MediaReadError extends Data.TaggedError("MediaReadError")<{
  readonly id: string;
  readonly cause: unknown;
}> {}

export interface StoredBytes {
  readonly bytes: Stream.Stream<Uint8Array, MediaReadError>;
  readonly remove: Effect.Effect<void>;
}

/** Stores one entry's bytes. It cannot fail, because it can always fall back on memory. */
export type SpoolStorage = (ref: MediaRef, bytes: Uint8Array) => Effect.Effect<StoredBytes>;

const MAX_IN_MEMORY = 256 * 1024;
/** Past this, small entries go to disk as well. */
const MAX_TOTAL_IN_MEMORY = 32 * 2 ** 20;

export const memoryStorage: SpoolStorage = (_ref, bytes) =>
  // A copy, because a small view would keep the whole of a large buffer alive.
  Effect.sync(() => ({ bytes: Stream.succeed(new Uint8Array(bytes)), remove: Effect.void }));

/** Writes large media under `parent`. What is small or cannot be written stays in memory. */
export const diskStorage = Effect.fnUntraced(function* (
  parent: string,
): Effect.fn.Return<SpoolStorage, never, FileSystem.FileSystem | Scope.Scope> {
  const fs = yield* FileSystem.FileSystem;
  const self = yield* currentProcess;
  const removeOrWarn = (path: string) =>
    fs.remove(path, { recursive: true, force: true }).pipe(
      // A write that is under way can add a file to a directory that has just been emptied.
      Effect.retry({ times: 2 }),
      Effect.catchAll(({ message }) =>
        Effect.logWarning(`Could not clear spooled media: ${message}`)
      ),
    );

  // A process that is killed cannot remove its own directory.
  for (const name of yield* Effect.orElseSucceed(fs.readDirectory(parent), () => [])) {
    const owner = ownerOf(name);
    if (owner !== undefined && isDead(owner, self)) yield* removeOrWarn(join(parent, name));
  }

  // The system creates a temporary directory with mode 0700.
  const createDirectory = Effect.acquireRelease(
    fs.makeTempDirectory({ directory: parent, prefix: directoryPrefix(self) }),
    removeOrWarn,
  ).pipe(Scope.extend(yield* Effect.scope));

  // It is created on first use, and again if a cleaner of temporary files has removed it.
  const current = yield* SynchronizedRef.make(Option.none<string>());
  const directory = SynchronizedRef.modifyEffect(current, (existing) =>
    existing.pipe(
      Effect.tap((path) => fs.access(path)),
      Effect.orElse(() => createDirectory),
      Effect.map((path) => [path, Option.some(path)] as const),
    ));

  const write = Effect.fnUntraced(function* ({ id, mimeType }: MediaRef, bytes: Uint8Array) {
    const path = join(yield* directory, `${id}.${extensionOf(mimeType)}`);
    const remove = removeOrWarn(path);
    yield* Effect.onError(fs.writeFile(path, bytes, { flag: "wx", mode: 0o600 }), () => remove);
    const read = Stream.mapError(fs.stream(path), (cause) => new MediaReadError({ id, cause }));
    return { bytes: read, remove };
  });

  let inMemory = 0;
  const keep: SpoolStorage = (ref, bytes) =>
    Effect.map(memoryStorage(ref, bytes), (stored) => {
      inMemory += ref.size;
      return { ...stored, remove: Effect.sync(() => void (inMemory -= ref.size)) };
    });
  const fitsInMemory = ({ size }: MediaRef) =>
    size <= MAX_IN_MEMORY && inMemory + size <= MAX_TOTAL_IN_MEMORY;

  return (ref, bytes) =>
    fitsInMemory(ref) ? keep(ref, bytes) : write(ref, bytes).pipe(
      Effect.tapError(({ message }) =>
        Effect.logWarning(`Could not spool ${ref.size} bytes, so they stay in memory: ${message}`)
      ),
      Effect.orElse(() => keep(ref, bytes)),
    );
});

/** The process that created a directory. It is recorded in the directory's name. */
interface Owner {
  /** A process id means nothing on another host or container that shares the folder. */
  readonly host: string;
  readonly pid: number;
  /** A restarted container's process has the same id as the last one, but not the same start. */
  readonly startedAt: number;
}

const DIRECTORY_NAME = /^sluice-spool-([0-9a-f]{8})-(\d+)-(\d+)-\w{6}$/;

const directoryPrefix = ({ host, pid, startedAt }: Owner) =>
  `sluice-spool-${host}-${pid}-${startedAt}-`;

function ownerOf(name: string): Owner | undefined {
  const [, host, pid, startedAt] = DIRECTORY_NAME.exec(name) ?? [];
  return host === undefined ? undefined : { host, pid: Number(pid), startedAt: Number(startedAt) };
}

const currentProcess: Effect.Effect<Owner> = Effect.try(hostname).pipe(
  // Deno may deny access to the host name.
  Effect.orElseSucceed(() => ""),
  Effect.map((name) => ({
    host: digest(name).slice(0, 8),
    pid: process.pid,
    startedAt: Math.floor(performance.timeOrigin),
  })),
);

/** True only when certain. A process that we have no permission to signal is still alive. */
function isDead(owner: Owner, self: Owner): boolean {
  if (owner.host !== self.host) return false;
  if (owner.pid === self.pid) return owner.startedAt !== self.startedAt;
  try {
    process.kill(owner.pid, 0);
    return false;
  } catch (error) {
    return Predicate.hasProperty(error, "code") && error.code === "ESRCH";
  }
}
