import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../support/process.ts";
import { finished, finishedProcess } from "./support.ts";

const read = (path) => readFileSync(join(ROOT, path), "utf8");

test("--version gives the package's version", async () => {
  const { code, stdout } = await finishedProcess(["--version"]);
  expect([code, stdout.trim()]).toEqual([0, JSON.parse(read("package.json")).version]);
});

test.each([[[]], [["--help"]], [["-h"]]])("%j lists the commands, with examples", async (args) => {
  const { code, stdout } = await finished(args);
  expect(code).toBe(0);
  expect(stdout).toMatch(/\n {2}serve .*\n {2}check .*\n {2}run [^]*Examples:\n {2}sluice /);
});

test.each(["serve", "check", "run", "login", "usage"])(
  "the help of %s is plain, and agrees with the manual",
  async (name) => {
    const { code, stdout } = await finished([name, "--store", "memory", "--help"]);
    const [flags, examples] = stdout.split("Examples:");
    const listed = flags.match(/(?<=^ {2})--[\w-]+/gm);
    const manual = read("docs/cli.md") + read("docs/configuration.md");

    expect(code).toBe(0);
    expect(stdout).not.toContain("\x1b");
    expect(examples).toContain(`sluice ${name}`);
    expect(listed).toEqual(expect.arrayContaining(examples.match(/--[\w-]+/g)));
    expect(listed.filter((flag) => !manual.includes(`| \`${flag}`))).toEqual([]);
  },
);

test("an unknown command is an error that names the right ones", async () => {
  const { code, stderr } = await finished(["srve"]);
  expect([code, stderr]).toEqual([1, expect.stringMatching(/'serve', 'check', 'run', 'login'/)]);
});
