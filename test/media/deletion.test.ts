import { expect, test } from "vitest";
import { itemsOf } from "../support/gateway.ts";
import { noise } from "../support/images.ts";
import { calling, DONE, imageBlock, startWithTools } from "../support/mcp.ts";

test("a media link dies with the last response that needs it", async () => {
  const picture = await noise(400, 400).png().toBuffer();
  const { gateway } = await startWithTools([calling("get"), DONE, DONE], {
    get: () => ({ content: [imageBlock(picture)] }),
  });
  const first = await gateway.create();
  const second = await gateway.create({ previous_response_id: first.id });
  const [, link] = /\((\S+)\)$/.exec(itemsOf(first, "mcp_call")[0].output);
  const afterDeleting = async ({ id }) => {
    await fetch(`${gateway.url}/v1/responses/${id}`, { method: "DELETE" });
    return fetch(link);
  };
  expect(Buffer.from(await (await afterDeleting(first)).arrayBuffer()).equals(picture)).toBe(true);
  expect((await afterDeleting(second)).status).toBe(404);
});
