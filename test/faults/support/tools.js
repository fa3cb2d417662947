import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { appendFileSync } from "node:fs";

/** Large enough to be spooled to the disk. */
const BLOB = randomBytes(300_000).toString("base64");

/**
 * Tools that misbehave as their arguments say. Each run is first appended to the file `runLog`,
 * which is the side effect of `act`. `host` can make their server die or restart.
 */
export function faultyTools(runLog, host) {
  const behaviours = {
    works: () => "Done.",
    returnsBlob: () => ({
      content: [{ type: "resource", resource: { uri: "file:///a.bin", blob: BLOB } }],
    }),
    throws: () => Promise.reject(new Error("It went wrong.")),
    hangs: (signal) => once(signal, "abort"),
    dies: host.die,
    restarts: host.restart,
  };
  const run = (tool) => ({ token, how }, { signal }) => {
    appendFileSync(runLog, `${JSON.stringify({ tool, token, how, host: host.name })}\n`);
    return behaviours[how](signal) ?? "Done.";
  };
  return { act: run("act"), look: { run: run("look"), annotations: { readOnlyHint: true } } };
}
