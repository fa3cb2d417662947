// The forms that upload a file: those that other clients write, and those that are wrong.
import { once } from "node:events";
import { request } from "node:http";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { range } from "../store/support.ts";
import {
  contentOf,
  filesOf,
  FORM_END,
  FORM_HEADERS,
  formPart,
  PURPOSE_PART,
} from "../support/files.ts";
import { startGateway } from "../support/gateway.ts";

const FILE_PART = formPart('name="file"; filename="a.txt"', "Hello");
const FORM = PURPOSE_PART + FILE_PART + FORM_END;

async function post({ url }, body, headers = FORM_HEADERS) {
  const response = await fetch(`${url}/v1/files`, { method: "POST", headers, body });
  const json = await response.json();
  return json.error ? { status: response.status, ...json.error } : json;
}

const expiry = (anchor, seconds) =>
  formPart('name="expires_after[anchor]"', anchor) +
  formPart('name="expires_after[seconds]"', seconds);

test.each([
  ["has text before and after it", `Hi.\r\n${FORM}Bye.\r\n`],
  ["has no last line break", FORM.trimEnd()],
  ["has a field that is not known", formPart('name="__proto__"', "x") + FORM],
  ["quotes its boundary", FORM, { "content-type": 'Multipart/Form-Data; a=b; boundary="edge"' }],
  ["is compressed", gzipSync(FORM), { ...FORM_HEADERS, "content-encoding": "gzip" }],
])("a form that %s is read", async (_, body, headers) => {
  const gateway = await startGateway({});
  expect(String(await contentOf(filesOf(gateway), await post(gateway, body, headers))))
    .toBe("Hello");
});

test("a file keeps the bytes that look like a delimiter", async () => {
  const gateway = await startGateway({});
  for (const content of ["\r\n", "\r", "--", "\r\n\r\n--edg", "a--edge--\r\n-"]) {
    const file = await post(gateway, FORM.replace("Hello", content));
    expect(String(await contentOf(filesOf(gateway), file))).toBe(content);
  }
});

test.each([
  ["filename=a.txt; filename*=utf-8''%E6%8A%A5.txt", "报.txt"],
  ["filename*=utf-8''a%00b%0D%0Ac", "a b  c"],
  ['filename="say \\"hi\\" %22x%22"', 'say "hi" "x"'],
  ['filename=""', "upload"],
  [`filename="${"报".repeat(999)}.pdf"`, `${"报".repeat(330)}…${"报".repeat(9)}.pdf`],
])("name %# is made fit to store and to send in a header", async (parameters, filename) => {
  const gateway = await startGateway({});
  const file = await post(gateway, FORM.replace('filename="a.txt"', parameters));
  expect(await filesOf(gateway).retrieve(file.id)).toMatchObject({ filename });
  expect(String(await contentOf(filesOf(gateway), file))).toBe("Hello");
});

test.each([
  ["missing_required_parameter", "file", PURPOSE_PART + FORM_END],
  ["missing_required_parameter", "purpose", FILE_PART + FORM_END],
  ["invalid_value", "file", FILE_PART + FORM],
  ["invalid_value", "file", FORM.replace('; filename="a.txt"', "")],
  ["invalid_value", "purpose", FORM.replace("user_data", "fun")],
  ["invalid_value", "expires_after.anchor", expiry("now", 3600) + FORM],
  ["integer_below_min_value", "expires_after.seconds", expiry("created_at", 3599) + FORM],
  ["integer_above_max_value", "expires_after.seconds", expiry("created_at", 2592001) + FORM],
  ["invalid_type", "expires_after", formPart('name="expires_after"', "3600") + FORM],
  ["invalid_form", null, FORM.replace("a.txt", "a\0")],
  ["invalid_form", null, FORM.replace('filename="a.txt"', "filename*=utf-8''%E6")],
  ["invalid_form", null, PURPOSE_PART.repeat(40) + FORM],
  ["invalid_form", null, "{}", { "content-type": "application/json" }],
])("wrong form %# gets %s for %s", async (code, param, body, headers) => {
  expect(await post(await startGateway({}), body, headers))
    .toMatchObject({ status: 400, code, param });
});

test("a form that is cut anywhere, or lacks any byte, gets an answer", async () => {
  const gateway = await startGateway({});
  for (const at of range(FORM.trimEnd().length)) {
    expect(await post(gateway, FORM.slice(0, at)), `cut at ${at}`)
      .toMatchObject({ status: 400, code: "invalid_form" });
    const { status } = await post(gateway, FORM.slice(0, at) + FORM.slice(at + 1));
    expect([400, "processed"], `without byte ${at}`).toContain(status);
  }
});

test.each([
  ["fileSize", { fileSize: "1 MiB" }],
  ["inFlight", { fileSize: "1 GiB", inFlight: "64 MiB" }],
])("a length past limits.%s is refused before the body is sent", async (name, limits) => {
  const { url } = await startGateway({ limits });
  const headers = { ...FORM_HEADERS, "content-length": 2 ** 27 };
  const call = request(`${url}/v1/files`, { method: "POST", headers });
  call.flushHeaders();
  const [response] = await once(call, "response");
  expect([response.statusCode, String(await once(response, "data"))])
    .toEqual([413, expect.stringContaining(`(limits.${name})`)]);
  call.destroy();
});

test.each(["limit=0", "limit=10001", "limit=x", "order=up", "after=%00"])(
  "a list with %s is refused",
  async (query) => {
    const response = await fetch(`${(await startGateway({})).url}/v1/files?${query}`);
    expect([response.status, (await response.json()).error.param])
      .toEqual([400, query.split("=")[0]]);
  },
);
