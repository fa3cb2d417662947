import { mkdirSync, renameSync, rmSync, symlinkSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { stringify } from "yaml";
import { startCli } from "../../cli/in_process.ts";
import { listening, scratchFolder } from "../../support/process.ts";

/** Runs `sluice serve --watch` on a sluice.yaml, in this process unless `start` is another way. */
export async function startWatching(
  config,
  { args = [], cwd = scratchFolder(), env = {}, start = startCli } = {},
) {
  const path = join(cwd, "sluice.yaml");
  const textOf = (keys) => typeof keys === "string" ? keys : stringify(keys);
  const replace = (keys) => {
    writeFileSync(`${path}.new`, textOf(keys));
    renameSync(`${path}.new`, path);
  };
  if (config !== undefined) replace(config);
  const gateway = await listening(
    start(["serve", "--watch", "--port", "0", "--store", "memory", ...args], { cwd, env }),
  );
  const logs = () =>
    gateway.stderr.split("\n").slice(0, -1).flatMap((line) =>
      line[0] === "{" ? JSON.parse(line) : []
    );
  const outcomes = () =>
    logs().map(({ message }) => message).filter((text) => /^Reloaded|not reloaded/.test(text));
  /** Makes a change, and gives the line that says what became of it. */
  const after = async (change) => {
    const seen = outcomes().length;
    change();
    await expect.poll(() => outcomes().length, { interval: 10 }).toBeGreaterThan(seen);
    return outcomes()[seen];
  };
  const reload = (keys) => after(() => replace(keys));
  return Object.assign(gateway, { path, logs, outcomes, after, replace, reload });
}

/** As the kubelet does: the file is a link into `..data`, which is a link that is renamed over. */
export function swapVolume(folder, text, n) {
  mkdirSync(join(folder, `..${n}`));
  writeFileSync(join(folder, `..${n}/sluice.yaml`), text);
  utimesSync(join(folder, `..${n}/sluice.yaml`), 1, 1);
  symlinkSync(`..${n}`, join(folder, "..data_tmp"));
  renameSync(join(folder, "..data_tmp"), join(folder, "..data"));
  if (n === 0) symlinkSync("..data/sluice.yaml", join(folder, "sluice.yaml"));
  else rmSync(join(folder, `..${n - 1}`), { recursive: true });
}

export const bearer = (key) => ({ authorization: `Bearer ${key}` });

export const statusOf = async ({ url }, headers = {}) =>
  (await fetch(`${url}/console/setup`, { headers })).status;
