import { expect, test } from "vitest";
import { ANN, apiKeys, BOB, itemsOf, mcpTool, startWithModel } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import {
  calling,
  DONE,
  imageBlock,
  startWithTools,
  stdioServer,
  thenAnswer,
} from "../support/mcp.ts";

const NEEDS_APPROVAL = [mcpTool("s", { require_approval: "always" })];

const sender = ({ url }) => async (headers, method, path, body) => {
  const http = await fetch(`${url}/v1${path}`, { method, headers, body: JSON.stringify(body) });
  return { status: http.status, body: await http.text() };
};

/** Creates, as Ann, one of each kind of object that has an id. */
async function createAnnsObjects() {
  const picture = imageBlock(await solid(8, 8).png().toBuffer());
  const started = await startWithTools(thenAnswer(calling("look")), {
    look: () => ({ content: [picture] }),
  }, { apiKeys });
  const { gateway } = started;
  const send = sender(gateway);
  const conversation = JSON.parse((await send(ANN, "POST", "/conversations", {})).body).id;
  const response = await gateway.create({ conversation }, ANN);
  const asked = await gateway.create({ tools: NEEDS_APPROVAL }, ANN);
  const ids = {
    conversation,
    response: response.id,
    item: itemsOf(response, "message")[0].id,
    media: /\/v1\/media\/(\w+)/.exec(itemsOf(response, "mcp_call")[0].output)[1],
    approval: itemsOf(asked, "mcp_approval_request")[0].id,
  };
  return { ...started, send, ids };
}

const create = (fields) => ["POST", "/responses", { model: "m", input: "hi", ...fields }];
const ITEMS = { items: [{ role: "user", content: "more" }] };
const approving = (
  id,
) => [{ type: "mcp_approval_response", approval_request_id: id, approve: true }];

/** Every request that can name an id. The deletions come last. */
const requestsNaming = ({ response, conversation, item, media, approval }) => [
  ["GET", `/responses/${response}`],
  ["GET", `/responses/${response}/input_items`],
  create({ previous_response_id: response }),
  ["POST", "/responses/input_tokens", { model: "m", input: "hi", previous_response_id: response }],
  create({ input: [{ type: "item_reference", id: item }, ...ITEMS.items] }),
  create({ tools: NEEDS_APPROVAL, input: approving(approval) }),
  ["GET", `/media/${media}`],
  create({ conversation }),
  ["GET", `/conversations/${conversation}`],
  ["POST", `/conversations/${conversation}`, { metadata: { a: "b" } }],
  ["GET", `/conversations/${conversation}/items`],
  ["POST", `/conversations/${conversation}/items`, ITEMS],
  ["GET", `/conversations/${conversation}/items/${item}`],
  ["DELETE", `/conversations/${conversation}/items/${item}`],
  ["DELETE", `/conversations/${conversation}`],
  ["DELETE", `/responses/${response}`],
];

test("another tenant's ids are answered exactly like ids that do not exist", async () => {
  const { send, ids, model, mcp } = await createAnnsObjects();
  const before = [model.requests.length, mcp.calls.length];
  const unknownLike = (id) => id.slice(0, -4) + (id.endsWith("0000") ? "1111" : "0000");
  const swap = (text) =>
    Object.values(ids).reduce((swapped, id) => swapped.replaceAll(id, unknownLike(id)), text);

  for (const use of requestsNaming(ids)) {
    const foreign = await send(BOB, ...use);
    const unknown = await send(BOB, ...JSON.parse(swap(JSON.stringify(use))));
    expect({ ...foreign, body: swap(foreign.body) }, JSON.stringify(use)).toEqual(unknown);
    expect([400, 404], JSON.stringify(use)).toContain(foreign.status);
  }
  expect([model.requests.length, mcp.calls.length]).toEqual(before);

  // This shows that each request was valid, and that none of Bob's deleted anything.
  for (const use of requestsNaming(ids)) {
    const { status, body } = await send(ANN, ...use);
    expect(status, `${JSON.stringify(use)} ${body}`).toBe(200);
  }
});

test("another tenant's sealed item reveals nothing to the model", async () => {
  const { gateway, model } = await startWithTools([calling("look"), DONE, DONE, DONE], {
    look: () => "Ann's own result",
  }, { apiKeys });
  const first = await gateway.create(
    { store: false, include: ["reasoning.encrypted_content"] },
    ANN,
  );
  const input = [...ITEMS.items, ...itemsOf(first, "reasoning"), ...ITEMS.items];
  for (const tenant of [ANN, BOB]) await gateway.create({ store: false, input }, tenant);
  expect(model.requests.slice(2).map((sent) => JSON.stringify(sent).includes("Ann's own result")))
    .toEqual([true, false]);
});

test.each([
  ["tenant", ["1", "1", "2"]],
  ["conversation", ["1", "1", "2"]],
  ["shared", ["1", "2", "3"]],
])("with isolation %s, a server counts the calls of Ann, Bob and Ann as %j", async (
  isolation,
  counts,
) => {
  const { gateway } = await startWithModel(thenAnswer(calling("count")), {
    apiKeys,
    mcpServers: { s: stdioServer({ attach: true, isolation }) },
  });
  const seen = [];
  for (const tenant of [ANN, BOB, ANN]) {
    const response = await gateway.create({ prompt_cache_key: "the same" }, tenant);
    seen.push(itemsOf(response, "mcp_call")[0].output);
  }
  expect(seen).toEqual(counts);
});
