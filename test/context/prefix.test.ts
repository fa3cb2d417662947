import { expect, test } from "vitest";
import { user } from "../support/codex.ts";
import { startWithModel } from "../support/gateway.ts";
import { DONE } from "../support/mcp.ts";

test("an item of an unknown type goes upstream unchanged on a later, stored turn", async () => {
  const { gateway, model } = await startWithModel([DONE, DONE], { api: "responses" });
  const { id } = await gateway.create({ input: [user("hi"), { type: "memo" }, user("And?")] });
  await gateway.create({ previous_response_id: id, input: "More." });
  expect(model.requests.map(({ input }) => input[1])).toEqual([{ type: "memo" }, { type: "memo" }]);
});
