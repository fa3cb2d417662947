// Installs and builds whatever is missing or stale, so that a fresh clone needs only Node.
import { execSync } from "node:child_process";
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";

const modified = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

const run = (what, command) => {
  console.error(`${what}...`);
  execSync(command, { stdio: ["ignore", process.stderr, process.stderr] });
};

if (modified("node_modules/.package-lock.json") < modified("package-lock.json")) {
  run("Installing dependencies", "npm ci --include=dev --ignore-scripts --loglevel=error");
}

const built = modified("dist/cli/main.js");
const sources = readdirSync("src", { recursive: true }).map((path) => join("src", path));
if (sources.some((path) => modified(path) > built)) run("Building", "npm run --silent build");
