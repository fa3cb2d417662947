// Installs and builds whatever is missing or stale, so that a fresh clone needs only Node.
// Each argument names another folder with a package.json to install.
import { execSync } from "node:child_process";
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";

const modified = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

const run = (what, command, cwd) => {
  console.error(`${what}...`);
  execSync(command, { cwd, stdio: ["ignore", process.stderr, process.stderr] });
};

for (const folder of [".", ...process.argv.slice(2)]) {
  const installed = modified(join(folder, "node_modules/.package-lock.json"));
  if (installed >= modified(join(folder, "package-lock.json"))) continue;
  const what = `Installing the dependencies of ${join(folder, "package.json")}`;
  run(what, "npm ci --include=dev --ignore-scripts --loglevel=error", folder);
}

const built = modified("dist/cli/main.js");
const sources = readdirSync("src", { recursive: true }).map((path) => join("src", path));
if (sources.some((path) => modified(path) > built)) run("Building", "npm run --silent build");
