import { expect, test } from "vitest";
import { startWithModel } from "../support/gateway.ts";
import { DONE } from "../support/mcp.ts";

const BODY = '{\r\n"model": "m",\r\n"input": "café"\r\n}\r\n';

test("a body may have a byte-order mark and CRLF", async () => {
  const { gateway, model } = await startWithModel([DONE]);
  expect((await gateway.post(`\uFEFF${BODY}`)).status).toBe(200);
  expect(model.requests[0].messages).toEqual([{ role: "user", content: "café" }]);
});

test("a body in another encoding is refused, and not passed on garbled", async () => {
  const { gateway, model } = await startWithModel([DONE]);
  const http = await gateway.post("", { body: Buffer.from(BODY, "latin1") });
  expect([http.status, (await http.json()).error.message])
    .toEqual([400, expect.stringContaining("not UTF-8")]);
  expect(model.requests).toEqual([]);
});
