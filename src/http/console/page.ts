// The console is one document, so it works under any prefix and has nothing else to fetch.
import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { HttpServerResponse } from "@effect/platform";
import { Effect } from "effect";

const ICON = encodeURIComponent(
  '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" stroke="#0e8f86" stroke-width="3" ' +
    'stroke-linecap="round"><path d="M3 5h18M6.5 12h11M10 19h4"/></svg>',
);

/** Found through the package's `imports`, since this module runs from several folders. */
const readAsset = (name: string) =>
  Effect.promise(() =>
    readFile(createRequire(import.meta.url).resolve(`#console/${name}`), "utf8")
  );

const hashSource = (text: string) =>
  `'sha256-${createHash("sha256").update(text).digest("base64")}'`;

const contentSecurityPolicy = (script: string, style: string) =>
  [
    "default-src 'none'",
    `script-src ${hashSource(script)}`,
    `style-src ${hashSource(style)}`,
    "connect-src 'self'",
    "img-src blob: data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    // These forbid `innerHTML` and the like, so that no string can ever become markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
  ].join("; ");

const html = (script: string, style: string) =>
  `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Sluice</title>
<link rel="icon" href="data:image/svg+xml,${ICON}">
<style>${style}</style>
<noscript>The console needs JavaScript. The API is at /v1/responses.</noscript>
<div id="console"></div>
<script type="module">${script}</script>
</html>`;

/** The page holds no data, and so needs no key. */
export const consolePage: Effect.Effect<HttpServerResponse.HttpServerResponse> = Effect.zipWith(
  readAsset("main.js"),
  readAsset("main.css"),
  (script, style) =>
    HttpServerResponse.text(html(script, style), {
      contentType: "text/html; charset=utf-8",
      headers: {
        "content-security-policy": contentSecurityPolicy(script, style),
        "cross-origin-opener-policy": "same-origin",
        "x-content-type-options": "nosniff",
        "referrer-policy": "same-origin",
        "cache-control": "no-cache",
      },
    }),
);
