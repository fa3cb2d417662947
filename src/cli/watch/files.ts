// Notices when the files that the config is read from have changed. It compares their contents,
// because events and times of change miss swapped symlinks, mounted volumes and copied files.
import { isDeepStrictEqual } from "node:util";
import { FileSystem } from "@effect/platform";
import type { PlatformError } from "@effect/platform/Error";
import { Array, Effect, Either, Option, Schedule, Stream } from "effect";
import { ConfigError } from "../../domain/errors.ts";
import { isJsonFile } from "../config/file.ts";

const POLL = Schedule.spaced("200 millis");

/**
 * How many more reads must agree with the one that found a change, so that a write has time to
 * finish. Some editors end a file with no line break, but so does a writer that has stalled.
 */
const READS_TO_SETTLE = { whole: 1, inMidLine: 10 };

type Content = Either.Either<Uint8Array, PlatformError>;
type Files = ReadonlyMap<string, Content>;

/**
 * Runs `load` now, and again whenever a file that it read has changed. It is given the very bytes
 * that were seen to have settled, and its result is an error if a file has been emptied.
 */
export const loadOnChange = <A>(
  load: Effect.Effect<A, ConfigError, FileSystem.FileSystem>,
): Stream.Stream<Either.Either<A, ConfigError>, never, FileSystem.FileSystem> =>
  Stream.unwrap(Effect.map(FileSystem.FileSystem, (fs) => {
    const read = (path: string) => Effect.either(fs.readFile(path));
    let lastTried: Files = new Map();
    let lastRead: Files = new Map();
    let agreeing = 0;

    const loadFrom = Effect.fnUntraced(function* (settled: Files) {
      const used = new Map<string, Content>();
      const readFile = Effect.fnUntraced(function* (path: string) {
        const content = used.get(path) ?? settled.get(path) ?? (yield* read(path));
        used.set(path, content);
        return yield* content;
      });
      const loaded = yield* Effect.either(
        Effect.provideService(load, FileSystem.FileSystem, { ...fs, readFile }),
      );
      const outcome = Either.andThen(checkNotEmptied(used, lastTried), () => loaded);
      lastTried = used;
      return outcome;
    });

    const poll = Effect.gen(function* () {
      const paths = [...lastTried.keys()];
      const files = new Map(Array.zip(paths, yield* Effect.forEach(paths, read)));
      agreeing = [...files].every(([path, now]) => isSame(now, lastRead.get(path)))
        ? agreeing + 1
        : 0;
      lastRead = files;
      const changed = new Map(
        [...files].filter(([path, now]) => !isSame(now, lastTried.get(path))),
      );
      const hasSettled =
        agreeing >= READS_TO_SETTLE[endsInMidLine(changed) ? "inMidLine" : "whole"];
      return hasSettled && changed.size > 0 ? Option.some(yield* loadFrom(files)) : Option.none();
    });
    const changes = Stream.filterMap(Stream.repeatEffectWithSchedule(poll, POLL), (some) => some);
    return Stream.concat(Stream.fromEffect(loadFrom(new Map())), changes);
  }));

const isSame = (a: Content, b: Content | undefined): boolean =>
  b !== undefined && isDeepStrictEqual(comparable(a), comparable(b));

const comparable = (content: Content) => Either.getOrElse(content, ({ message }) => message);

const LINE_FEED = 0x0a;

/** Half of a JSON file does not parse, but half of any other may. */
const endsInMidLine = (files: Files): boolean =>
  [...files].some(([path, content]) =>
    !isJsonFile(path) && Either.isRight(content) && content.right.at(-1) !== LINE_FEED
  );

/** A writer may die after it has emptied a file. */
const checkNotEmptied = (files: Files, before: Files): Either.Either<void, ConfigError> => {
  const isEmpty = (content: Content) =>
    Either.isRight(content) && new TextDecoder().decode(content.right).trim() === "";
  for (const [path, content] of files) {
    const old = before.get(path);
    if (old && Either.isRight(old) && !isEmpty(old) && isEmpty(content)) {
      return Either.left(
        new ConfigError({
          message: `${path}: it is empty. If that is meant, write a comment in it.`,
        }),
      );
    }
  }
  return Either.void;
};
