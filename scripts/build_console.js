// Bundles the console's script and styles, which src/http/console/page.ts puts in one document.
import { appendFileSync } from "node:fs";
import { build } from "esbuild";
import { licencesOf } from "./licences.js";

const { metafile } = await build({
  entryPoints: ["src/http/console/browser/main.tsx", "src/http/console/browser/styles/main.css"],
  entryNames: "[name]",
  outdir: "dist/console",
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome123", "firefox125", "safari17.5"],
  metafile: true,
  logLevel: "warning",
});

const licences = licencesOf(metafile).map((licence) => `/*! ${licence}*/\n`).join("");
// A browser hashes the script after it has turned every line break into a newline.
appendFileSync("dist/console/main.js", licences.replaceAll("\r", ""));
