// The Files API of the built command, with files of the largest size that it takes by default.
import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { promisify } from "node:util";
import OpenAI7, { toStreamingFile } from "openai-7";
import { expect, test } from "vitest";
import { NO_ROWS, openDatabase, range, sqliteUrl } from "../store/support.ts";
import { contentOf, filesOf, upload } from "../support/files.ts";
import { inFlightOf } from "../support/gateway.ts";
import { folderWith, launch, listening, ROOT, scratchFolder, sluice } from "../support/process.ts";
import { MiB } from "./support/load.ts";
import { usePostgres } from "./support/postgres.ts";

const postgres = usePostgres();

const LARGEST = randomBytes(50 * MiB);
const TOO_LARGE = { status: 413, message: expect.stringContaining("50 MiB (limits.fileSize)") };

const folderFor = (store) =>
  folderWith({ port: 0, store, upstreams: { local: { url: "http://127.0.0.1:1/v1" } } });

const serve = (store) =>
  listening(sluice(["serve"], {
    cwd: folderFor(store),
    env: { NODE_OPTIONS: "--max-old-space-size=1024" },
  }));

test.each([
  ["SQLite", sqliteUrl],
  ["PostgreSQL", postgres.newDatabase],
])("two processes on one %s share a file of 50 MiB, and store it once", async (_, newUrl) => {
  const store = await newUrl();
  const [a, b] = (await Promise.all([serve(store), serve(store)])).map((run) => filesOf(run));
  const [first, second] = await Promise.all([upload(a, LARGEST), upload(b, LARGEST)]);
  const { rows } = await openDatabase(store);
  expect(await rows()).toMatchObject({ files: 2, blobs: 1 });
  await a.delete(second.id);
  expect((await b.list()).data).toEqual([first]);
  expect((await contentOf(b, first)).equals(LARGEST)).toBe(true);
  await b.delete(first.id);
  expect(await rows()).toEqual(NO_ROWS);
});

test("an upload to one replica keeps its bytes while the other deletes the same bytes", async () => {
  const store = await postgres.newDatabase();
  const [a, b] = (await Promise.all([serve(store), serve(store)])).map((run) => filesOf(run));
  let file = await upload(a, "same");
  for (const round of range(50)) {
    [file] = await Promise.all([upload(a, "same"), b.delete(file.id)]);
    expect(String(await contentOf(b, file)), `round ${round}`).toBe("same");
  }
});

/** Makes a function that uploads `content` with curl, and gives the JSON of the answer. */
function curlUpload({ url }, name, content) {
  const cwd = scratchFolder();
  writeFileSync(join(cwd, name), content);
  const form = ["-sS", `${url}/v1/files`, "-F", `file=@${name}`, "-F", "purpose=user_data"];
  return async (...args) =>
    JSON.parse((await promisify(execFile)("curl", [...form, ...args], { cwd })).stdout);
}

// Ten uploads from one process would stall each other in the client.
test("of many large uploads by curl, each is stored or told to try again", async () => {
  const gateway = await serve("memory");
  const send = curlUpload(gateway, "报告.pdf", LARGEST);
  const answers = await Promise.all(range(10).map(() => send()));
  expect(answers.filter(({ error }) => error && error.code !== "overloaded")).toEqual([]);
  const file = answers.find(({ error }) => !error);
  expect(file.filename).toBe("报告.pdf");
  expect((await contentOf(filesOf(gateway), file)).equals(LARGEST)).toBe(true);
  await expect.poll(() => inFlightOf(gateway)).toBe(0);
});

test("curl is told of a file that is too large, with a length or without", async () => {
  const send = curlUpload(await serve("memory"), "big", Buffer.alloc(60 * MiB));
  for (const args of [[], ["-H", "Transfer-Encoding: chunked"]]) {
    expect((await send(...args)).error.code).toBe("file_too_large");
  }
});

test("files work under Deno", async () => {
  const deno = createRequire(import.meta.url)("deno/install_api.cjs").runInstall();
  const gateway = await listening(
    launch(deno, ["run", "-A", join(ROOT, "dist/cli/main.js"), "serve"], {
      cwd: folderFor(sqliteUrl()),
      env: { DENO_DIR: scratchFolder(), DENO_NO_UPDATE_CHECK: "1" },
    }),
  );
  const files = filesOf(gateway, { Sdk: OpenAI7 });
  for (const bytes of [Buffer.from("small"), LARGEST]) {
    const file = await upload(files, bytes, "报告.pdf");
    expect(file.filename).toBe("报告.pdf");
    expect((await contentOf(files, file)).equals(bytes)).toBe(true);
  }
  await expect(upload(files, Buffer.alloc(60 * MiB))).rejects.toMatchObject(TOO_LARGE);
  const file = toStreamingFile(ReadableStream.from([LARGEST, LARGEST]), "twice");
  await expect(files.create({ file, purpose: "user_data" })).rejects.toMatchObject(TOO_LARGE);
});
