import { expect, test } from "vitest";
import { DONE, startWithTools } from "../support/mcp.ts";
import { toolNamesIn } from "../support/model.ts";

test.each([
  [{}, { "x-sluice-attach": "false" }],
  [{ tool_choice: "none" }, {}],
])("with %j and %j, an attached server is not reached", async (fields, headers) => {
  const { gateway, model, mcp } = await startWithTools(() => DONE, { tide: () => "Low." });
  await gateway.create(fields, headers);
  expect([mcp.handshakes, toolNamesIn(model.requests[0])]).toEqual([0, []]);
  await gateway.create();
  expect([mcp.handshakes, toolNamesIn(model.requests[1])[0]]).toEqual([1, "s__tide"]);
});
