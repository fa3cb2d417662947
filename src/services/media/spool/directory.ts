import { hostname } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { type Error as Platform, FileSystem } from "@effect/platform";
import { Effect, Option, Predicate, Scope, SynchronizedRef } from "effect";
import { digest } from "../../../domain/ids.ts";

/** The process that made a directory, as the directory's name records it. */
interface Owner {
  /** A process id means nothing on another host or container that shares the folder. */
  readonly host: string;
  readonly pid: number;
  /** Tells a restarted container's process from its forerunner, which had the same id. */
  readonly startedAt: number;
}

const NAME = /^sluice-spool-([0-9a-f]{8})-(\d+)-(\d+)-\w{6}$/;

const prefixOf = ({ host, pid, startedAt }: Owner) => `sluice-spool-${host}-${pid}-${startedAt}-`;

function ownerOf(name: string): Owner | undefined {
  const [, host, pid, startedAt] = NAME.exec(name) ?? [];
  return host === undefined ? undefined : { host, pid: Number(pid), startedAt: Number(startedAt) };
}

const thisProcess: Effect.Effect<Owner> = Effect.try(hostname).pipe(
  // Deno may withhold the host's name.
  Effect.orElseSucceed(() => ""),
  Effect.map((name) => ({
    host: digest(name).slice(0, 8),
    pid: process.pid,
    startedAt: Math.floor(performance.timeOrigin),
  })),
);

/** True only on proof: a process that may not be signalled is still alive. */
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

/** Removes a file or directory. Nothing waits on the outcome, so a failure is only logged. */
export const removeQuietly = (fs: FileSystem.FileSystem, path: string): Effect.Effect<void> =>
  fs.remove(path, { recursive: true, force: true }).pipe(
    // A write that is under way can add a file to a directory that has just been emptied.
    Effect.retry({ times: 2 }),
    Effect.catchAll((error) =>
      Effect.logWarning(`Could not clear spooled media: ${error.message}`)
    ),
  );

/** Removes the directories of processes that were killed before they could remove their own. */
export const removeAbandoned = (
  parent: string,
): Effect.Effect<void, never, FileSystem.FileSystem> =>
  Effect.gen(function* () {
    const fs = yield* FileSystem.FileSystem;
    const self = yield* thisProcess;
    for (const name of yield* Effect.orElseSucceed(fs.readDirectory(parent), () => [])) {
      const owner = ownerOf(name);
      if (owner !== undefined && isDead(owner, self)) yield* removeQuietly(fs, join(parent, name));
    }
  });

interface LazyDirectory {
  /** Makes the directory on first use, and again if a cleaner of temporary files has removed it. */
  readonly path: Effect.Effect<string, Platform.PlatformError>;
}

/** A private directory that lasts no longer than the scope. */
export const lazyDirectory = (
  parent: string,
): Effect.Effect<LazyDirectory, never, FileSystem.FileSystem | Scope.Scope> =>
  Effect.gen(function* () {
    const fs = yield* FileSystem.FileSystem;
    const scope = yield* Effect.scope;
    const prefix = prefixOf(yield* thisProcess);
    const current = yield* SynchronizedRef.make(Option.none<string>());

    // The system makes a temporary directory with mode 0700.
    const create = Effect.acquireRelease(
      fs.makeTempDirectory({ directory: parent, prefix }),
      (path) => removeQuietly(fs, path),
    ).pipe(Scope.extend(scope));

    const path = SynchronizedRef.modifyEffect(current, (known) =>
      known.pipe(
        Effect.tap((path) => fs.access(path)),
        Effect.orElse(() => create),
        Effect.map((path) => [path, Option.some(path)] as const),
      ));
    return { path };
  });
