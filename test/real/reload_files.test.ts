// The ways in which a config file changes, and the files that must not be applied.
import { renameSync, rmSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startCli } from "../cli/in_process.ts";
import { scratchFolder } from "../support/process.ts";
import { bearer, startWatching, statusOf, swapVolume } from "./support/watch.ts";

const UPSTREAMS = "upstreams:\n  local:\n    url: http://127.0.0.1:1/v1\n";
const withKey = (key) => `${UPSTREAMS}apiKeys:\n  ann: ${key}\n`;
const APPLIED = "Reloaded sluice.yaml, and applied apiKeys.ann.";

const expectOnlyKey = async (gateway, key, other) =>
  expect(await Promise.all([bearer(key), bearer(other), {}].map((one) => statusOf(gateway, one))))
    .toEqual([200, 401, 401]);

const write = (path, text) => (writeFileSync(path, text), utimesSync(path, 1, 1));

test.each(Object.entries({
  "written in place": (folder, text) => write(join(folder, "sluice.yaml"), text),
  "replaced by a rename": (folder, text) => {
    write(join(folder, "new"), text);
    renameSync(join(folder, "new"), join(folder, "sluice.yaml"));
  },
  "swapped as Kubernetes does": swapVolume,
}))("applies a file that is %s, again and again, with the same size and time", async (_, put) => {
  const cwd = scratchFolder();
  put(cwd, withKey("key0"), 0);
  const gateway = await startWatching(undefined, { cwd });
  for (const n of [1, 2, 3]) {
    expect(await gateway.after(() => put(cwd, withKey(`key${n}`), n))).toBe(APPLIED);
    await expectOnlyKey(gateway, `key${n}`, `key${n - 1}`);
  }
  expect(gateway.outcomes()).toHaveLength(3);
});

test("logs each bad file once with its cause, keeps the old settings, and applies the next good one", async () => {
  const gateway = await startWatching(withKey("first-secret"));
  // Sluice reads the file once more as it starts, and that read must not be of a bad one.
  await gateway.reload(withKey("old-secret"));
  const causes = [
    [UPSTREAMS, /apiKeys is missing/],
    ["", /it is empty/],
    [`${UPSTREAMS}apiKeys:\n`, /apiKeys is missing/],
    [`${UPSTREAMS}apiKeys: [new-secret\n`, /line \d+, column \d+/],
    [`${withKey("new-secret")}prot: 1\n`, /prot is not a known key. Did you mean 'port'/],
    [withKey("${NOT_SET_ANYWHERE}"), /NOT_SET_ANYWHERE, which is not set/],
    ["upstreams: &loop\n  local: *loop\n", /not reloaded.*\. sluice\.yaml: /],
    ["apiKeys:\n  ann: new-secret\n", /No upstream is configured/],
  ];
  for (const [text, cause] of causes) {
    expect(await gateway.after(() => writeFileSync(gateway.path, text))).toMatch(cause);
    await expectOnlyKey(gateway, "old-secret", "new");
  }
  expect(await gateway.after(() => rmSync(gateway.path))).toMatch(/cannot be read/);
  expect(await gateway.reload(withKey("new-secret"))).toBe(APPLIED);
  await expectOnlyKey(gateway, "new-secret", "old-secret");
  expect(gateway.outcomes()).toHaveLength(causes.length + 3);
  expect(gateway.stderr).not.toContain("-secret");
});

test("applies a file that does not end with a line break", async () => {
  const gateway = await startWatching(withKey("old"));
  expect(await gateway.reload(withKey("new").trimEnd())).toBe(APPLIED);
  await expectOnlyKey(gateway, "new", "old");
});

test("does not apply the same settings twice", async () => {
  const gateway = await startWatching(withKey("a"));
  expect(await gateway.reload(`# A comment\n${withKey("a")}port: 4100\n`)).toMatch(/no change/);
  expect(gateway.stderr).not.toContain("restart");
});

test("follows a server's envFile, also one that a later config names", async () => {
  const cwd = scratchFolder();
  const gateway = await startWatching(UPSTREAMS, { cwd });
  const setEnv = (text) => gateway.after(() => writeFileSync(join(cwd, "s.env"), text));
  expect(await gateway.reload(`${UPSTREAMS}mcpServers:\n  s: { command: x, envFile: s.env }\n`))
    .toMatch(/not reloaded.*envFile: it cannot be read/);
  expect(await setEnv("TOKEN=1\n")).toMatch(/applied mcpServers\.s\.$/);
  expect(await setEnv("TOKEN=2\n")).toMatch(/applied mcpServers\.s\.$/);
  expect(await setEnv("")).toMatch(/s\.env: it is empty/);
  // It does not hold up a later change, which may revoke a key.
  const revoking = `${withKey("new")}mcpServers:\n  s: { command: x, envFile: s.env }\n`;
  expect(await gateway.reload(revoking)).toMatch(/applied apiKeys\.ann, mcpServers\.s\.$/);
});

test.each([["--demo"], ["--upstream=http://127.0.0.1:1/v1"]])(
  "--watch with %s and no file is an error",
  async (flag) => {
    const run = startCli(["serve", "--watch", flag]);
    expect([await run.exited, run.stderr])
      .toEqual([1, expect.stringContaining("--watch needs a config file")]);
  },
);
