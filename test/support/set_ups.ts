import { readFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "./process.ts";

/** The code under a heading of docs/clients.md, pointed at this gateway. */
export function printedSetUp(heading, gateway) {
  const page = readFileSync(join(ROOT, "docs/clients.md"), "utf8");
  const [, code] = /```\w+\n([^]*?)```/.exec(page.split(`\n## ${heading}\n`)[1]);
  return code.replace("http://127.0.0.1:4100", gateway.url);
}
