import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

/** The name and licence of each package that esbuild put in a bundle. */
export function licencesOf(metafile) {
  const bundled = Object.values(metafile.outputs).flatMap(({ inputs }) => Object.keys(inputs));
  const folders = new Set(
    bundled.flatMap((path) => /.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? []),
  );
  return [...folders].sort().map((folder) => {
    const read = (file) => readFileSync(join(folder, file), "utf8");
    const { name, license } = JSON.parse(read("package.json"));
    const files = readdirSync(folder).filter((file) => /^licen[cs]e/i.test(file));
    return [`${name} (${license})`, ...files.map(read)].join("\n\n");
  });
}
