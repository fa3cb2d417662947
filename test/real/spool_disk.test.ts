import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, extname, join } from "node:path";
import { Error as Platform, FileSystem } from "@effect/platform";
import * as NodeFileSystem from "@effect/platform-node/NodeFileSystem";
import { afterEach, beforeEach, describe, expect, it } from "@effect/vitest";
import { Duration, Effect, Fiber, Logger, Stream, TestClock } from "effect";
import { onTestFinished } from "vitest";
import { MediaSpool } from "../../src/services/media/spool/media_spool.ts";
import { diskStorage } from "../../src/services/media/spool/storage.ts";
import { noiseBytes } from "../support/images.ts";

const LARGE = noiseBytes(256 * 1024 + 1);

let parent: string;
beforeEach(() => {
  parent = mkdtempSync(join(tmpdir(), "sluice-test-"));
});
afterEach(() => rmSync(parent, { recursive: true }));

const withSpool = (options: { maxSize?: number; parent?: string } = {}) =>
  Effect.provide(
    MediaSpool.layer({ maxSize: 2 ** 30, maxAge: Duration.hours(1), parent, ...options }),
  );

const put = (bytes: Uint8Array, mimeType = "image/png") =>
  Effect.scoped(Effect.flatMap(MediaSpool, (spool) => spool.put("alice", bytes, mimeType)));
const collect = <E>(bytes: Stream.Stream<Uint8Array, E>) =>
  Effect.map(Stream.runCollect(bytes), (chunks) => Buffer.concat([...chunks]));
const read = (id: string) =>
  Effect.flatMap(MediaSpool, (spool) => Effect.flatten(spool.get("alice", id))).pipe(
    Effect.flatMap((media) => collect(media.bytes)),
    Effect.scoped,
  );

const directories = () => readdirSync(parent).map((name) => join(parent, name));
const files = () =>
  directories().flatMap((path) => readdirSync(path).map((name) => join(path, name)));

const logTo = (lines: Array<string>) =>
  Effect.provide(Logger.replace(
    Logger.defaultLogger,
    Logger.make(({ logLevel, message }) => lines.push(`${logLevel.label} ${String(message)}`)),
  ));

describe("the spool's files", () => {
  it.effect("start at one byte over 256 KiB", () =>
    Effect.gen(function* () {
      const small = yield* put(LARGE.subarray(1));
      expect(directories()).toEqual([]);
      const large = yield* put(LARGE);
      expect(files()).toEqual([expect.stringContaining(`${large.id}.png`)]);
      expect((yield* read(small.id)).equals(LARGE.subarray(1))).toBe(true);
      expect((yield* read(large.id)).equals(LARGE)).toBe(true);
    }).pipe(withSpool()));

  it.effect("share one directory, and are private", () =>
    Effect.gen(function* () {
      yield* Effect.replicateEffect(put(LARGE), 3, { concurrency: "unbounded" });
      const modes = [...directories(), ...files()].map((path) => statSync(path).mode & 0o777);
      expect(modes).toEqual([0o700, 0o600, 0o600, 0o600]);
    }).pipe(withSpool()));

  it.effect.each([
    ["image/jpeg", ".jpg"],
    ["Audio/WAV; rate=44100", ".wav"],
    ["application/x-unheard-of", ".bin"],
    ["image/../../up", ".bin"],
    ["constructor", ".bin"],
  ])("take the extension of their type: %s", ([mimeType, extension]) =>
    Effect.gen(function* () {
      yield* put(LARGE, mimeType);
      expect(files().map((path) => extname(path))).toEqual([extension]);
    }).pipe(withSpool()));

  it.effect("are removed when the spool is over its size", () =>
    Effect.gen(function* () {
      yield* put(LARGE);
      const { id } = yield* put(LARGE);
      expect(files()).toEqual([expect.stringContaining(id)]);
    }).pipe(withSpool({ maxSize: LARGE.length * 1.5 })));

  it.effect("are removed with age while the spool is idle", () =>
    Effect.gen(function* () {
      yield* put(LARGE);
      yield* TestClock.adjust("59 minutes");
      expect(files()).toHaveLength(1);
      yield* TestClock.adjust("2 minutes");
      yield* Effect.promise(() => expect.poll(files).toEqual([]));
    }).pipe(withSpool()));

  it.effect("give a typed error once something else removes them, and new ones are still written", () =>
    Effect.gen(function* () {
      const { id } = yield* put(LARGE);
      for (const path of files()) rmSync(dirname(path), { recursive: true });
      expect(yield* Effect.flip(read(id))).toMatchObject({ _tag: "MediaReadError", id });
      yield* put(LARGE);
      expect(files()).toHaveLength(1);
    }).pipe(withSpool()));
});

describe("a failing disk", () => {
  it.scoped("leaves no partial file, logs a warning and loses nothing", () =>
    Effect.gen(function* () {
      const fs = yield* FileSystem.FileSystem;
      const noSpace = new Platform.SystemError({
        module: "FileSystem",
        method: "writeFile",
        reason: "Unknown",
        description: "ENOSPC",
      });
      const storage = yield* Effect.provideService(diskStorage(parent), FileSystem.FileSystem, {
        ...fs,
        writeFile: (path, data) =>
          Effect.andThen(fs.writeFile(path, data.subarray(0, 100)), noSpace),
      });
      const lines: Array<string> = [];
      const ref = { id: "media_1", mimeType: "image/png", size: LARGE.length };
      const stored = yield* storage(ref, LARGE).pipe(logTo(lines));
      expect(directories()).toHaveLength(1);
      expect(files()).toEqual([]);
      expect(lines).toEqual([expect.stringMatching(/^WARN .*stay in memory.*ENOSPC/)]);
      expect((yield* collect(stored.bytes)).equals(LARGE)).toBe(true);
    }).pipe(Effect.provide(NodeFileSystem.layer)));

  it.effect("is tried again after the directory could not be made", () =>
    Effect.gen(function* () {
      const { id } = yield* put(LARGE).pipe(logTo([]));
      expect((yield* read(id)).equals(LARGE)).toBe(true);
      mkdirSync(join(parent, "late"));
      yield* put(LARGE);
      expect(readdirSync(join(parent, "late"))).toHaveLength(1);
    }).pipe(withSpool({ parent: join(parent, "late") })));
});

describe("the spool's directory", () => {
  const fill = Effect.tap(put(LARGE), () => expect(files()).toHaveLength(1));

  it.effect("is removed on shutdown", () =>
    Effect.map(fill.pipe(withSpool()), () => expect(directories()).toEqual([])));

  it.effect("is removed on failure", () =>
    Effect.gen(function* () {
      yield* fill.pipe(Effect.andThen(Effect.fail("broken")), withSpool(), Effect.flip);
      expect(directories()).toEqual([]);
    }));

  it.effect("is removed on interruption", () =>
    Effect.gen(function* () {
      const filled = yield* Effect.makeLatch();
      const fiber = yield* Effect.fork(
        Effect.all([fill, filled.open, Effect.never]).pipe(withSpool()),
      );
      yield* filled.await;
      yield* Fiber.interrupt(fiber);
      expect(directories()).toEqual([]);
    }));

  it("is removed by the next start once its process has been killed, and not before", async () => {
    const entry = new URL("../../src/services/media/spool/media_spool.ts", import.meta.url);
    const script = `
      import { Duration, Effect } from "effect";
      import { MediaSpool } from ${JSON.stringify(entry)};
      MediaSpool.pipe(
        Effect.flatMap((spool) => spool.put("alice", new Uint8Array(300000), "image/png")),
        Effect.andThen(Effect.log("ready")),
        Effect.andThen(Effect.never),
        Effect.scoped,
        Effect.provide(MediaSpool.layer({ maxSize: 1e9, maxAge: Duration.hours(1), parent: process.argv[1] })),
        Effect.runFork,
      );`;
    const child = spawn(process.execPath, [
      "--import=tsx",
      "--input-type=module",
      "-e",
      script,
      parent,
    ], {
      stdio: ["ignore", "pipe", "inherit"],
    });
    onTestFinished(() => void child.kill("SIGKILL"));
    const start = () => Effect.runPromise(Effect.void.pipe(withSpool()));

    await once(child.stdout, "data");
    await start();
    expect(files()).toHaveLength(1);

    child.kill("SIGKILL");
    await once(child, "exit");
    await start();
    expect(directories()).toEqual([]);
  });

  it.effect("is removed if an earlier process had this process's id, and nothing else is", () =>
    Effect.gen(function* () {
      yield* fill;
      const [own = ""] = readdirSync(parent);
      const [, , host, pid] = own.split("-");
      const kept = [`sluice-spool-00000000-${pid}-1-abcdef`, "sluice-spool-notes", "other"];
      for (const name of [...kept, `sluice-spool-${host}-${pid}-1-abcdef`]) {
        mkdirSync(join(parent, name));
        writeFileSync(join(parent, name, "file"), "");
      }
      yield* Effect.void.pipe(withSpool());
      expect(readdirSync(parent).sort()).toEqual([own, ...kept].sort());
    }).pipe(withSpool()));
});
