import { createRequire } from "node:module";
import { dirname, join } from "node:path";

/** A file of a package that test/real/package.json or the project's own installs. */
export const installedFile = (name, path) =>
  join(dirname(createRequire(import.meta.url).resolve(`${name}/package.json`)), path);
