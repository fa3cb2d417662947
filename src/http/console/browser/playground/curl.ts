import type { JsonObject } from "../../../../domain/json.ts";
import { urlOf } from "../client.ts";
import { formatJson } from "../format.ts";

const quoted = (text: string) => `'${text.replaceAll("'", `'\\''`)}'`;

/** JSON leaves these as they are, and a terminal would act on them. */
const withoutControls = (json: string) =>
  json.replace(/[\x7f-\x9f]/g, (char) => `\\u00${char.charCodeAt(0).toString(16)}`);

/**
 * A request as a command for a POSIX shell. The body is a quoted here-document: nothing in it is
 * expanded, no line of JSON can end it, and an image may be longer than an argument can be.
 */
export const curlFor = (request: JsonObject, needsKey: boolean): string =>
  [
    `curl --no-buffer ${quoted(urlOf("v1/responses"))} \\`,
    ...needsKey ? [`  -H "Authorization: Bearer $SLUICE_KEY" \\`] : [],
    "  -H 'Content-Type: application/json' \\",
    "  --data-binary @- <<'JSON'",
    withoutControls(formatJson(request)),
    "JSON\n",
  ].join("\n");
