import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import {
  chownSync,
  existsSync,
  mkdtempSync,
  readdirSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, beforeEach } from "vitest";

const DEBIAN = "/usr/lib/postgresql";

function programFolder() {
  const versions = existsSync(DEBIAN) ? readdirSync(DEBIAN).sort((a, b) => b - a) : [];
  const initdb = [
    ...process.env.PATH.split(delimiter),
    ...versions.map((version) => join(DEBIAN, version, "bin")),
  ].map((folder) => join(folder, "initdb")).find(existsSync);
  if (initdb) return dirname(realpathSync(initdb));
  throw new Error(`This test needs PostgreSQL, and initdb is neither on PATH nor in ${DEBIAN}.`);
}

/** PostgreSQL refuses to run as root. */
function account() {
  if (process.getuid() !== 0) return {};
  const id = (flag) => Number(execFileSync("id", [flag, "postgres"], { encoding: "utf8" }));
  return { uid: id("-u"), gid: id("-g") };
}

async function unusedPort() {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/**
 * A real PostgreSQL server on loopback, for all the tests of the file that calls this. A test may
 * stop it, and the next test finds it running again.
 */
export function usePostgres() {
  let programs, options, port, running;
  let databases = 0;
  const run = (program, ...args) => promisify(execFile)(join(programs, program), args, options);
  const urlOf = (database) => `postgres://sluice@127.0.0.1:${port}/${database}`;

  async function start(...extraSettings) {
    if (running) return;
    const settings = [
      `port=${port}`,
      "listen_addresses=127.0.0.1",
      "unix_socket_directories=",
      "fsync=off",
      ...extraSettings,
    ].flatMap((setting) => ["-c", setting]);
    const child = spawn(join(programs, "postgres"), ["-D", "data", ...settings], options);
    running = { child, exited: once(child, "exit") };
    let log = "";
    await new Promise((resolve, reject) => {
      child.stderr.setEncoding("utf8").on("data", (text) => {
        log = (log + text).slice(-10_000);
        if (/ready to accept (read.only )?connections/.test(log)) resolve();
      });
      running.exited.then(() => reject(new Error(`PostgreSQL did not start:\n${log}`)), reject);
    });
  }

  /** "fast" rolls back and says goodbye to each client. "immediate" is as good as a crash. */
  async function stop(mode = "fast") {
    running?.child.kill({ fast: "SIGINT", immediate: "SIGQUIT" }[mode]);
    await running?.exited;
    running = undefined;
  }

  /** Runs SQL in the database at `url`, and gives the rows as lines. */
  async function psql(url, sql, env = {}) {
    const args = ["-XAtq", "-v", "ON_ERROR_STOP=1", "-c", sql, url];
    const settings = { env: { LC_ALL: "C", HOME: options.cwd, ...env } };
    return (await promisify(execFile)(join(programs, "psql"), args, settings)).stdout.trim();
  }

  /** Writes a file that only the server can read, and returns its path. */
  function writeFile(name, content) {
    const path = join(options.cwd, name);
    writeFileSync(path, content, { mode: 0o600 });
    if (options.uid) chownSync(path, options.uid, options.gid);
    return path;
  }

  beforeAll(async () => {
    programs = programFolder();
    port = await unusedPort();
    const cwd = mkdtempSync(join(tmpdir(), "sluice-postgres-"));
    options = { cwd, env: { LC_ALL: "C" }, ...account() };
    if (options.uid) chownSync(cwd, options.uid, options.gid);
    await run("initdb", "-D", "data", "-U", "sluice", "-A", "trust", "-E", "UTF8", "--no-sync");
  });
  beforeEach(() => start());
  afterAll(async () => {
    await stop();
    if (options) rmSync(options.cwd, { recursive: true, force: true });
  });

  return {
    start,
    stop,
    psql,
    writeFile,
    /** The URL of a new, empty database. */
    async newDatabase() {
      const name = `test_${++databases}`;
      await psql(urlOf("postgres"), `CREATE DATABASE ${name}`);
      return urlOf(name);
    },
  };
}
