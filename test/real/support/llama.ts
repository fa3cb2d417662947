import { execFileSync, spawnSync } from "node:child_process";
import { join } from "node:path";
import { assert, expect } from "vitest";
import { freePort } from "../../support/loopback.ts";
import { launch, scratchFolder } from "../../support/process.ts";
import { dataPath } from "./data.ts";

export const CONTEXT_WINDOW = 4096;

/** Serves a generated model named "tiny", whose tokens are about a byte each. Gives its base URL. */
export const startLlama = async (window = CONTEXT_WINDOW, moreFlags = []) =>
  (await launchLlama({ window, moreFlags })).url;

/** The same, but gives its process too. With `port`, it takes the place of one that has ended. */
export async function launchLlama(
  { window = CONTEXT_WINDOW, moreFlags = [], port = undefined } = {},
) {
  assert(
    spawnSync("llama-server", ["--version"]).status === 0,
    "Put llama-server on PATH. .ci/run shows how to install it.",
  );
  const model = join(scratchFolder(), "tiny.gguf");
  execFileSync("python3", [dataPath("tools/make_tiny_gguf.py"), model]);

  port ??= await freePort();
  const flags = `--host 127.0.0.1 --port ${port} --offline --no-webui --jinja --alias tiny ` +
    `--ctx-size ${window} --parallel 1 --threads 1 --seed 1`;
  const run = launch("llama-server", ["--model", model, ...flags.split(" "), ...moreFlags]);
  const url = `http://127.0.0.1:${port}`;
  const health = () => fetch(`${url}/health`).then(({ status }) => status, () => run.stderr);
  await expect.poll(health).toBe(200);
  return Object.assign(run, { port, url: `${url}/v1` });
}
