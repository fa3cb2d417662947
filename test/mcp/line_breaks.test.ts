import { expect, test } from "vitest";
import { itemsOf, mcpTool, startWithModel } from "../support/gateway.ts";
import { startMcp } from "../support/mcp.ts";
import { toolNamesIn } from "../support/model.ts";
import { DONE } from "../support/tools.ts";

const ODD = "a\r\n\r\nevent: forged\r\nx-forged: 1";

test("a label and a tool's name with line breaks are called, shown and logged as text", async () => {
  const mcp = await startMcp({ [ODD]: () => new Promise(() => undefined) });
  const script = (body, position) =>
    position === 0 ? { calls: [{ name: toolNamesIn(body)[0] }] } : DONE;
  const { gateway, model } = await startWithModel(script, {
    mcpServers: { s: { url: mcp.url, timeout: 1 } },
  });
  const { response, body } = await gateway.stream({
    tools: [mcpTool(ODD, { server_url: mcp.url })],
  });
  expect(toolNamesIn(model.requests[0])[0]).toMatch(/^[\w-]+$/);
  expect(mcp.calls).toMatchObject([{ name: ODD }]);
  expect(itemsOf(response, "mcp_call")).toMatchObject([{ name: ODD, server_label: ODD }]);
  expect(gateway.logs.join()).toContain("forged");
  expect(body + gateway.logs.join()).not.toMatch(/^(event: |x-)forged/m);
});

test.each([
  ["authorization", { authorization: ODD }],
  ["headers", { headers: { a: ODD } }],
  ["headers", { headers: { [ODD]: "1" } }],
])("line breaks in %s are refused, and reach no server", async (field, fields) => {
  const mcp = await startMcp({});
  const { gateway } = await startWithModel([DONE], { allowNet: [mcp.host] });
  const refusal = await gateway.refused({
    tools: [mcpTool("s", { server_url: mcp.url, ...fields })],
  });
  expect(refusal).toMatchObject({ status: 400, param: expect.stringContaining(field) });
  expect(refusal.message + gateway.logs.join()).not.toMatch(/^x-forged/m);
  expect(mcp.handshakes).toBe(0);
});
