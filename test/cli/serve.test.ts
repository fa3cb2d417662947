import { readFileSync } from "node:fs";
import { join } from "node:path";
import sharp from "sharp";
import { expect, test } from "vitest";
import { answerOf, typesOf } from "../support/gateway.ts";
import { serveOnLoopback } from "../support/loopback.ts";
import { DONE } from "../support/mcp.ts";
import { startModel } from "../support/model.ts";
import { folderWith, launch, listening, ROOT, sluice } from "../support/process.ts";
import { startCli } from "./in_process.ts";

test.each([
  [[], /--upstream/],
  [["--upstream", "http://u.example", "--host", "gateway.example"], /apiKeys.*--no-auth/],
  [["--upstream", "nowhere"], /--upstream: .*http:\/\//],
  [["--upstrem", "x"], /'--upstrem' is not a flag of serve. Did you mean '--upstream'/],
  [["--api-key=hunter2"], /^(?![^]*hunter2).*'--api-key' is not a flag/],
  [["--wizard"], /'--wizard' is not a flag/],
  [["--log-level", "debug"], /'--log-level' is not a flag/],
])("refuses to start with %j, and says what to do", async (args, message) => {
  const run = startCli(["serve", ...args]);
  expect(await run.exited).toBe(1);
  expect(run.stderr).toMatch(message);
  expect(run.stderr).not.toMatch(/\n\s+at /);
});

test("says when the port is taken", async () => {
  const { port } = await serveOnLoopback(() => undefined);
  const run = sluice(["serve", "--demo", "--port", String(port)]);
  expect([await run.exited, run.stderr]).toEqual([
    1,
    expect.stringContaining("the port is in use"),
  ]);
});

test("serves the upstream in the flag, even with --demo", async () => {
  const model = await startModel([DONE]);
  const gateway = await listening(
    startCli(["serve", "--demo", "--upstream", model.url, "--port", "0"]),
  );
  expect(answerOf(await gateway.create())).toBe("Done.");
  expect(gateway.stdout).toMatch(/^listening on http:\/\/127\.0\.0\.1:\d+\n$/);
});

test("warns of a stdio server that is given the config file's folder", async () => {
  const mcpServers = {
    wide: { command: "x", args: ["."] },
    narrow: { command: "x", args: ["./work"] },
  };
  const gateway = await listening(
    startCli(["serve", "--demo", "--port", "0"], { cwd: folderWith({ mcpServers }) }),
  );
  await expect.poll(() => gateway.stderr).toMatch(/'wide'.*config file/);
  expect(gateway.stderr).not.toContain("narrow");
});

test("the README's request shows the demo's tool loop and the downsized image", async () => {
  const [, body] = /curl .*\/v1\/responses[^']*'(.*)'/.exec(
    readFileSync(join(ROOT, "README.md"), "utf8"),
  );
  const gateway = await listening(sluice(["serve", "--demo", "--port", "0"]));
  const { response } = await gateway.read(await gateway.post(body));

  expect(gateway.stdout).toMatch(/demo.*scripted/);
  expect(gateway.stdout).toContain(body);
  expect(gateway.stdout).toContain(`The console is at ${gateway.url}/\n`);
  expect(typesOf(response.output)).toEqual(["mcp_list_tools", "message", "mcp_call", "message"]);
  expect(answerOf(response)).toMatch(/^\[Scripted demo model\].*6000×4000.*2000×1333 PNG/);
  const { rounds } = await (await fetch(`${gateway.url}/console/responses/${response.id}`)).json();
  expect(rounds.map(({ context }) => context.window)).toEqual([65_536, 65_536]);
  const original = await fetch(/\((http.*)\)/.exec(response.output[2].output)[1]);
  expect(await sharp(await original.arrayBuffer()).metadata()).toMatchObject({
    width: 6000,
    height: 4000,
  });
});

test("stopping `npm start` stops the gateway", async () => {
  // Without the set-up script, which must not rebuild under the other tests.
  const args = ["start", "--ignore-scripts", "--", "--port", "0"];
  const gateway = await listening(launch("npm", args, { cwd: ROOT }));
  expect((await fetch(`${gateway.url}/healthz`)).status).toBe(200);
  gateway.child.kill("SIGTERM");
  await gateway.exited;
  await expect(fetch(`${gateway.url}/healthz`)).rejects.toThrow();
});

test("`npm start` says when npm has kept a flag, and does not serve the demo", async () => {
  const args = ["start", "--ignore-scripts", "--upstream=http://u.example", "--", "--port", "0"];
  const run = launch("npm", args, { cwd: ROOT });
  expect([await run.exited, run.stderr])
    .toEqual([1, expect.stringContaining("npm start -- --upstream")]);
});
