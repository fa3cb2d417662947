// Bundles the command with Effect, whose hundreds of modules take seconds to load one by one. The
// library is not bundled, since it must share its embedder's copy of Effect. An Effect package that
// only the command uses is a development dependency, so users never install it.
import { readFileSync, writeFileSync } from "node:fs";
import { build, transform } from "esbuild";
import ts from "typescript";
import { licencesOf } from "./licences.js";

const { dependencies } = JSON.parse(readFileSync("package.json", "utf8"));

/** These stay where npm put them, so that they get their updates. One that is unused is not loaded. */
const ownDependencies = {
  name: "own-dependencies",
  setup: ({ onResolve }) => {
    const names = Object.keys(dependencies).filter((name) => !/^(effect$|@effect\/)/.test(name));
    const filter = new RegExp(`^(${names.join("|")})(/|$)`);
    onResolve({ filter }, ({ path }) => ({ path, external: true, sideEffects: false }));
  },
};

const BARREL = /^import \{([^}]*)\} from "(effect|@effect\/(?:platform|cli|sql))";/gm;

/**
 * Turns `import { Stream } from "effect"` into `import * as Stream from "effect/Stream"`. Through
 * the barrel esbuild would keep all of each module, and reach each function through a getter.
 */
const pastBarrels = {
  name: "past-barrels",
  setup: ({ onLoad }) =>
    onLoad({ filter: /\.ts$/ }, async ({ path }) => {
      const { code } = await transform(readFileSync(path), { loader: "ts", sourcefile: path });
      const direct = (from) => ([name, alias = name]) =>
        /^[A-Z]/.test(name)
          ? `import * as ${alias} from "${from}/${name}";`
          : `import { ${name} as ${alias} } from "${from}/Function";`;
      const contents = code.replace(BARREL, (_, names, from) =>
        names.split(",").map((name) =>
          name.trim().split(" as ")
        ).map(direct(from)).join("\n"));
      return { contents };
    }),
};

/**
 * In Node 20, `{ ...a, b }` gets a new hidden class each time, which slows all code that reads it.
 * A first spread of `null` changes no result, and makes V8 build the object in the ordinary way.
 */
function withPlainSpreads(code) {
  const starts = [0];
  const visit = (node) => {
    const [first, second] = ts.isObjectLiteralExpression(node) ? node.properties : [];
    if (second && ts.isSpreadAssignment(first)) starts.push(first.pos);
    ts.forEachChild(node, visit);
  };
  visit(ts.createSourceFile("chunk.js", code, ts.ScriptTarget.Latest));
  return starts.map((start, i) => code.slice(start, starts[i + 1])).join(" ...null,");
}

const { metafile } = await build({
  // The chunks are all in one folder, from which the code looks for the painter and the worker.
  entryPoints: {
    main: "src/cli/main.ts",
    painter: "src/cli/demo/painter.ts",
    "worker/main": "src/services/media/documents/worker/main.js",
  },
  chunkNames: "[name]-[hash]",
  outdir: "dist/cli",
  bundle: true,
  splitting: true,
  format: "esm",
  platform: "node",
  target: "node20",
  plugins: [ownDependencies, pastBarrels],
  // For the CommonJS packages that Effect's own bring along.
  banner: {
    js: 'import { createRequire as makeRequire } from "node:module";\n' +
      "const require = makeRequire(import.meta.url);",
  },
  metafile: true,
  logLevel: "warning",
});

for (const file of Object.keys(metafile.outputs)) {
  writeFileSync(file, withPlainSpreads(readFileSync(file, "utf8")));
}

const notices = licencesOf(metafile);
writeFileSync("dist/cli/THIRD_PARTY_LICENSES.txt", notices.join(`\n${"-".repeat(80)}\n`));
