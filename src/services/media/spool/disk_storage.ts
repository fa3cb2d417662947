import { join } from "node:path";
import { FileSystem } from "@effect/platform";
import { Effect, type Scope, Stream } from "effect";
import type { MediaRef } from "../../../domain/media/media.ts";
import { extensionOf } from "../extension.ts";
import { lazyDirectory, removeAbandoned, removeQuietly } from "./directory.ts";
import { MediaReadError, memoryStorage, type Storage, type Stored } from "./storage.ts";

const MAX_IN_MEMORY = 256 * 1024;

/** Keeps large media in files under `parent`, and in memory whatever is small or cannot be written. */
export const diskStorage = (
  parent: string,
): Effect.Effect<Storage, never, FileSystem.FileSystem | Scope.Scope> =>
  Effect.gen(function* () {
    const fs = yield* FileSystem.FileSystem;
    yield* removeAbandoned(parent);
    const directory = yield* lazyDirectory(parent);

    const write = Effect.fnUntraced(function* ({ id, mimeType }: MediaRef, bytes: Uint8Array) {
      const path = join(yield* directory.path, `${id}.${extensionOf(mimeType)}`);
      const discard = removeQuietly(fs, path);
      yield* Effect.onError(
        fs.writeFile(path, bytes, { flag: "wx", mode: 0o600 }),
        () => discard,
      );
      return {
        bytes: Stream.mapError(fs.stream(path), (cause) => new MediaReadError({ id, cause })),
        discard,
      } satisfies Stored;
    });

    return (ref, bytes) =>
      bytes.length <= MAX_IN_MEMORY ? memoryStorage(ref, bytes) : write(ref, bytes).pipe(
        Effect.tapError(({ message }) =>
          Effect.logWarning(`Could not spool ${ref.size} bytes, so they stay in memory: ${message}`)
        ),
        Effect.orElse(() => memoryStorage(ref, bytes)),
      );
  });
