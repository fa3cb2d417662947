import { execFile } from "node:child_process";
import { cpSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { ROOT } from "../../support/process.ts";

export const MANIFEST = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));

/** Once these tests have run with the registry in reach, they run from npm's cache without it. */
const env = {
  ...process.env,
  npm_config_prefer_offline: "true",
  npm_config_audit: "false",
};

/** Runs a program, and gives its output. Its failure holds that too. */
export const runIn = (cwd, command, ...args) =>
  promisify(execFile)(command, args, { cwd, env }).then(
    ({ stdout }) => stdout,
    ({ message, stdout }) => Promise.reject(new Error(`${message}\n${stdout}`)),
  );

/** The working tree with nothing built. Packing builds, which must not happen under other tests. */
function copySources(to) {
  const left = ["node_modules", "dist", ".git", ".cache"];
  cpSync(ROOT, to, { recursive: true, filter: (path) => !left.includes(basename(path)) });
}

async function tarballIn(folder) {
  copySources(folder);
  symlinkSync(join(ROOT, "node_modules"), join(folder, "node_modules"));
  await runIn(folder, "npm", "pack");
  rmSync(join(folder, "node_modules"));
  return join(folder, `${MANIFEST.name}-${MANIFEST.version}.tgz`);
}

async function gitUrlIn(folder) {
  copySources(folder);
  const settings = ["user.name=Test", "user.email=test@example.invalid", "commit.gpgsign=false"];
  const git = (...args) => runIn(folder, "git", ...settings.flatMap((one) => ["-c", one]), ...args);
  await git("init");
  await git("add", ".");
  await git("commit", "--message", "The working tree");
  return `git+${pathToFileURL(folder).href}`;
}

export const SOURCES = { tarball: tarballIn, git: gitUrlIn };

const RANGES = { ...MANIFEST.dependencies, ...MANIFEST.devDependencies };

/** Makes a TypeScript app of these examples, with the packages that they need beside Sluice. */
function writeApp(folder, examples, dependencies) {
  for (const name of examples) cpSync(join(ROOT, "examples", name), join(folder, name));
  const write = (name, json) => writeFileSync(join(folder, name), JSON.stringify(json));
  write("package.json", {
    name: "app",
    type: "module",
    dependencies: { ...asHere("typescript", "@types/node"), ...dependencies },
  });
  write("tsconfig.json", {
    compilerOptions: { strict: true, module: "nodenext", types: ["node"], outDir: "out" },
  });
}

const asHere = (...names) => Object.fromEntries(names.map((name) => [name, RANGES[name]]));

const EFFECT_4_EXAMPLE = "effect_4.ts";

/** Makes an Effect 3 app of the examples, and installs Sluice in it from one of `SOURCES`. */
export async function installApp(folder, source) {
  const examples = readdirSync(join(ROOT, "examples")).filter((name) => name !== EFFECT_4_EXAMPLE);
  // The declarations of @effect/platform-node need those of ws.
  const own = asHere("effect", "@effect/platform", "@effect/platform-node", "@types/ws");
  writeApp(folder, examples, own);
  await runIn(folder, "npm", "install", source);
}

/** Effect 4's packages work together only at the same version. */
export const EFFECT_4 = "4.2.1";

/** Makes an app of the Effect 4 example, and runs `npm install` for each list of packages in turn. */
export async function installEffect4App(folder, ...steps) {
  writeApp(folder, [EFFECT_4_EXAMPLE], {});
  for (const packages of steps) await runIn(folder, "npm", "install", ...packages);
}
