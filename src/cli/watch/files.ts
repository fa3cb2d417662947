// Notices when the files that the config is read from have changed. It compares their contents,
// because events and times of change miss swapped symlinks, mounted volumes and copied files.
import { isDeepStrictEqual } from "node:util";
import { FileSystem } from "@effect/platform";
import type { PlatformError } from "@effect/platform/Error";
import { Array, Effect, Either, Option, Schedule, Stream } from "effect";
import { ConfigError } from "../../domain/errors.ts";
import { isJsonFile } from "../config/file.ts";

/** A change counts once two reads in a row agree, so that a write has time to finish. */
const POLL = Schedule.spaced("200 millis");

type Content = Either.Either<Uint8Array, PlatformError>;
type Files = ReadonlyMap<string, Content>;

/**
 * Runs `load` now, and again whenever a file that it read has changed. It is given the very bytes
 * that were seen to have settled, and its result is an error if they look half written.
 */
export const loadOnChange = <A>(
  load: Effect.Effect<A, ConfigError, FileSystem.FileSystem>,
): Stream.Stream<Either.Either<A, ConfigError>, never, FileSystem.FileSystem> =>
  Stream.unwrap(Effect.map(FileSystem.FileSystem, (fs) => {
    const read = (path: string) => Effect.either(fs.readFile(path));
    let lastGood: Files = new Map();
    let lastTried: Files = new Map();
    let lastRead: Files = new Map();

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
      const outcome = Either.andThen(checkFinished(used, lastGood), () => loaded);
      lastTried = used;
      if (Either.isRight(outcome)) lastGood = used;
      return outcome;
    });

    const poll = Effect.gen(function* () {
      const paths = [...lastTried.keys()];
      const files = new Map(Array.zip(paths, yield* Effect.forEach(paths, read)));
      const hasSettled = areSame(files, lastRead);
      lastRead = files;
      return hasSettled && !areSame(files, lastTried)
        ? Option.some(yield* loadFrom(files))
        : Option.none();
    });
    const changes = Stream.filterMap(Stream.repeatEffectWithSchedule(poll, POLL), (some) => some);
    return Stream.concat(Stream.fromEffect(loadFrom(new Map())), changes);
  }));

const areSame = (a: Files, b: Files): boolean => isDeepStrictEqual(comparable(a), comparable(b));

const comparable = (files: Files) =>
  [...files].map(([path, content]) => [path, Either.getOrElse(content, ({ message }) => message)]);

const LINE_FEED = 0x0a;

/** A writer may stall or die. Half of a JSON file does not parse, but half of any other may. */
const checkFinished = (files: Files, before: Files): Either.Either<void, ConfigError> => {
  for (const [path, content] of files) {
    const [bytes, old] = [content, before.get(path)].map((one) =>
      one && Either.getOrUndefined(one)
    );
    if (bytes === undefined || !old?.length) continue;
    const refuse = (why: string) => Either.left(new ConfigError({ message: `${path}: ${why}` }));
    if (new TextDecoder().decode(bytes).trim() === "") return refuse("it is empty.");
    if (!isJsonFile(path) && old.at(-1) === LINE_FEED && bytes.at(-1) !== LINE_FEED) {
      return refuse("it may be half written. If it is whole, end its last line with a line break.");
    }
  }
  return Either.void;
};
