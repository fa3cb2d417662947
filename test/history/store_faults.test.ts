import { Effect, Layer } from "effect";
import OpenAI from "openai";
import { expect, test } from "vitest";
import { DEFAULT_TENANT } from "../../src/domain/caller.ts";
import { StoreError } from "../../src/domain/errors.ts";
import { Store } from "../../src/services/store/store.ts";
import { checkStream } from "../../src/testing/mod.ts";
import { NO_ROWS, openDatabase, sqliteUrl, travel } from "../store/support.ts";
import { ended, itemsOf, mcpTool, resume } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { latch } from "../support/loopback.ts";
import { calling, DONE, imageBlock, startWithTools } from "../support/mcp.ts";
import { callChunk, chunk, resultsIn, sse } from "../support/model.ts";
import { approvalResponse } from "./support.ts";

const DISK_FULL = new StoreError({ reason: "the disk is full" });
const failing = (times) => (effect) => Effect.suspend(() => times-- > 0 ? DISK_FULL : effect);
const toolsNeedingApproval = [mcpTool("s", { require_approval: "always" })];

/** A gateway on a real store, whose method at `path` is wrapped by `around`. */
async function start(script, path = "", around = undefined) {
  const { openStore, rows } = await openDatabase(sqliteUrl());
  const { service, forTenant } = await openStore();
  const [group, name] = path.split(".");
  const changed = (store) => ({
    ...store,
    [group]: { ...store[group], [name]: (...args) => around(store[group][name](...args)) },
  });
  const services = Layer.succeed(Store, {
    ...service,
    renewAll: undefined,
    forTenant: (name) => changed(service.forTenant(name)),
  });
  const picture = imageBlock(await solid(40, 40).png().toBuffer());
  const tools = { look: () => ({ content: [picture] }), pay: () => "paid" };
  const started = await startWithTools(script, tools, { options: { services } });
  const { responses } = new OpenAI({ baseURL: `${started.gateway.url}/v1`, apiKey: "k" });
  return { ...started, responses, rows, store: forTenant(DEFAULT_TENANT) };
}

test.each([false, true])(
  "a failed commit is stored as a failure (background %s)",
  async (background) => {
    const { gateway, responses } = await start([DONE], "responses.finish", failing(1));
    const { response } = await gateway.stream({ background });
    expect(response.error.code).toBe("store_unavailable");
    expect(await responses.retrieve(response.id)).toMatchObject(response);
  },
);

test("an approval request that the store first refused can still be answered", async () => {
  const { gateway, mcp } = await start([calling("pay"), DONE], "approvals.issue", failing(1));
  const { response } = await gateway.stream({ tools: toolsNeedingApproval, background: true });
  expect(response.status).toBe("failed");
  const input = itemsOf(response, "mcp_approval_request").map((request) =>
    approvalResponse(request)
  );
  await gateway.create({ tools: toolsNeedingApproval, previous_response_id: response.id, input });
  expect(mcp.calls).toHaveLength(1);
});

test.each([[1, 1], [Infinity, 0]])(
  "a response whose media is refused %d time(s) is stored as failed, with %d blob(s)",
  async (times, blobs) => {
    const { gateway, rows } = await start(
      [calling("look")],
      "responses.attachMedia",
      failing(times),
    );
    const { response } = await gateway.stream();
    expect(response.error.code).toBe("store_unavailable");
    expect(await ended(gateway, response.id)).toEqual(response);
    expect(await rows()).toMatchObject({ blobs });
  },
);

test("a background request that has started is never refused, or it would be sent again", async () => {
  const { gateway, responses, model } = await start([DONE], "events.read", failing(Infinity));
  const { id } = await responses.create({ model: "m", input: "hi", background: true });
  expect((await ended(gateway, id)).status).toBe("completed");
  expect(model.requests).toHaveLength(1);
});

test("a response that is deleted as it runs leaves nothing, not even a later approval", async () => {
  const { open, opened } = latch();
  const { responses, rows } = await start([async (http) => {
    http.write(sse(chunk({ content: "Paying." })));
    await opened;
    const call = callChunk({ index: 0, id: "c", name: "s__pay", args: "{}" });
    http.end(sse(call, chunk({}, "tool_calls"), "[DONE]"));
  }]);
  const stream = responses.stream({ model: "m", input: "hi", tools: toolsNeedingApproval });
  await responses.delete((await stream.emitted("response.created")).response.id);
  open();
  expect(itemsOf(await stream.finalResponse(), "mcp_approval_request")).toHaveLength(1);
  expect(await rows()).toEqual(NO_ROWS);
});

test("an abandoned response is continued with its output, even if nobody has read it", async () => {
  const { gateway, model, store } = await start(
    [calling("pay"), (http) => http.write(sse(chunk({ content: "So far" }))), DONE],
    "responses.renew",
    failing(Infinity),
  );
  const { id } = await gateway.create({ background: true });
  await expect.poll(async () => JSON.stringify(await store.events.read(id, -1)))
    .toContain("So far");
  travel(21_000);
  await gateway.create({ previous_response_id: id });
  expect(resultsIn(model.requests[2])).toEqual(["paid"]);
  expect(checkStream(await resume(gateway, id)).error.code).toBe("response_abandoned");
});
