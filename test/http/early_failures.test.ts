// A request that fails before anything is sent gets an HTTP error, and is stored for the console.
import { Effect, Layer } from "effect";
import { expect, test } from "vitest";
import { Store, StoreError } from "../../src/mod.ts";
import { approvalResponse } from "../history/support.ts";
import { NO_ROWS, openDatabase, range } from "../store/support.ts";
import {
  functionTool,
  itemsOf,
  mcpTool,
  startGateway,
  startWithModel,
} from "../support/gateway.ts";
import { inspectorOf, keeping } from "../support/inspector.ts";
import { freePort } from "../support/loopback.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { refusal } from "../support/model.ts";

const BROKEN = refusal(500, "The GPU fell off.");
const REFUSED = refusal(400, "No.");
const OVERFLOW = refusal(400, "This model's maximum context length is 10 tokens.", {
  code: "context_length_exceeded",
});

const refusesBad = ({ messages }) => messages.at(-1).content === "Bad" ? REFUSED : DONE;

const get = async ({ url }, path) => (await fetch(`${url}/v1/${path}`)).json();

const withModel = async (turn, config) => (await startWithModel(() => turn, config)).gateway;

test.each([
  ["a 500", () => withModel(BROKEN), /fell off/],
  ["an overflow", () => withModel(OVERFLOW), /context/],
  [
    "a prompt that cannot fit",
    () => withModel(DONE, { upstream: { contextWindow: 256 } }),
    /context/,
  ],
  [
    "a dead server",
    async () => startGateway({ upstreams: { a: { url: `http://127.0.0.1:${await freePort()}` } } }),
    /ECONNREFUSED/,
  ],
])("%s is listed with its input, its error and its round", async (_, start, cause) => {
  const gateway = await start();
  const input = `Why? ${"word ".repeat(2000)}`;
  const { status, headers, ...error } = await gateway.refused({ input });
  expect(error.message).toMatch(cause);

  const inspector = inspectorOf(gateway);
  await expect.poll(inspector.list)
    .toMatchObject([{ status: "failed", title: expect.stringMatching(/^Why/) }]);
  const [listed] = await inspector.list();
  const { response, rounds } = await inspector.inspect(listed);
  expect(response.error).toEqual(error);
  expect(rounds).toHaveLength(1);
  const { data } = await get(gateway, `responses/${listed.id}/input_items`);
  expect(data).toMatchObject([{ content: [{ text: input }] }]);
});

test("it adds nothing to its conversation, whose next turn goes on", async () => {
  const { gateway, model } = await startWithModel(refusesBad);
  const created = await fetch(`${gateway.url}/v1/conversations`, { method: "POST", body: "{}" });
  const { id: conversation } = await created.json();
  await gateway.create({ conversation, input: "One" });
  await gateway.refused({ conversation, input: "Bad" });
  await gateway.create({ conversation, input: "Two" });
  expect(model.requests.at(-1).messages.map(({ content }) => content)).toEqual([
    "One",
    "Done.",
    "Two",
  ]);
  expect((await get(gateway, `conversations/${conversation}/items`)).data).toHaveLength(4);
  expect(await inspectorOf(gateway).titles({ status: "failed" })).toEqual(["Bad"]);
});

test("an approval that it has denied can still be given", async () => {
  let turn = calling("pay");
  const { gateway, mcp } = await startWithTools(() => turn, {
    pay: () => "Paid.",
  });
  const tools = [mcpTool("s", { require_approval: "always" })];
  const asking = await gateway.create({ tools });
  const answer = (approve) => ({
    tools,
    previous_response_id: asking.id,
    input: [approvalResponse(itemsOf(asking, "mcp_approval_request")[0], approve)],
  });
  turn = REFUSED;
  await gateway.refused(answer(false));
  turn = DONE;
  expect(await inspectorOf(gateway).list({ status: "failed" })).toHaveLength(1);
  expect(itemsOf(await gateway.create(answer(true)), "mcp_call")).toMatchObject([
    { output: "Paid." },
  ]);
  expect(mcp.calls).toHaveLength(1);
});

test("its Idempotency-Key can be used for a corrected request", async () => {
  const { gateway } = await startWithModel(refusesBad);
  const key = { "idempotency-key": "k" };
  await gateway.refused({ input: "Bad" }, key);
  const { id } = await gateway.create({ input: "Good" }, key);
  expect((await gateway.create({ input: "Good" }, key)).id).toBe(id);
  expect(await inspectorOf(gateway).titles()).toEqual(["Good", "Bad"]);
});

test.each([
  ["fails", Effect.fail(new StoreError({ reason: "the disk is full" }))],
  ["crashes", Effect.die("A bug.")],
  ["hangs", Effect.never],
])("a store that %s does not hide the error, and memory keeps the response", async (_, write) => {
  const services = Layer.effect(
    Store,
    Effect.map(Store, (store) => ({
      ...store,
      forTenant: (tenant) => {
        const own = store.forTenant(tenant);
        return { ...own, responses: { ...own.responses, begin: () => write } };
      },
    })),
  );
  const gateway = await withModel(REFUSED, { ...keeping(), options: { services } });
  expect(await gateway.refused()).toMatchObject({
    status: 400,
    message: expect.stringContaining("No."),
  });
  expect(await inspectorOf(gateway).list()).toMatchObject([{ status: "failed", unstored: true }]);
});

test("with store: false the database gets nothing", async () => {
  const { openStore, rows } = await openDatabase("memory");
  const gateway = await withModel(REFUSED, { ...keeping(), options: (await openStore()).options });
  await gateway.refused({ store: false });
  expect(await inspectorOf(gateway).list()).toMatchObject([{ status: "failed", unstored: true }]);
  expect(await rows()).toEqual(NO_ROWS);
});

test("retries of a large request share its input, and keep little of its settings", async () => {
  const { openStore, query } = await openDatabase("memory");
  const gateway = await withModel(REFUSED, { options: (await openStore()).options });
  const large = "word ".repeat(100_000);
  const tools = [{ ...functionTool("f"), description: large }];
  const input = [
    { role: "user", content: large },
    { type: "function_call", call_id: "c", name: "f", arguments: "{}" },
    { type: "function_call_output", call_id: "c", output: large },
  ];
  const sizeAfterRetry = async (count) => {
    await gateway.refused({ input, instructions: large, tools });
    await expect.poll(() => inspectorOf(gateway).list({ status: "failed" })).toHaveLength(count);
    const size = "SELECT page_count * page_size AS size FROM pragma_page_count, pragma_page_size";
    return (await query(size))[0].size;
  };
  const sizes = [];
  for (const i of range(5)) sizes.push(await sizeAfterRetry(i + 1));
  expect(sizes[4] - sizes[0]).toBeLessThan(4 * 20_000);
});
