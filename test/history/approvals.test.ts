import { describe, expect, test } from "vitest";
import { HOUR, range, travel } from "../store/support.ts";
import { user } from "../support/codex.ts";
import { ANN, apiKeys, BOB, itemsOf, mcpTool, typesOf } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { latch } from "../support/loopback.ts";
import { calling, DONE, imageBlock, READ_ONLY, startMcp } from "../support/mcp.ts";
import { resultsIn } from "../support/model.ts";
import { approvalResponse, expectPrefix, startPersistent } from "./support.ts";

const tools = [mcpTool("s", { require_approval: "always" })];
const PAY = calling(["pay", { sum: 5 }]);
const requestsOf = (response) => itemsOf(response, "mcp_approval_request");

/** The model replies with `turn` first, and with plain text after that. */
function start({ turn = PAY, pay = ({ sum }) => `paid ${sum}`, ...config } = {}) {
  const look = { run: () => "a heron", ...READ_ONLY };
  return startPersistent((_, position) => position === 0 ? turn : DONE, {
    pay,
    look,
    log: () => "logged",
  }, {
    ...config,
    server: { attach: false, ...config.server },
  });
}

test.each([
  [undefined, "never", ["look", "log", "pay"]],
  ["always", "never", ["look", "log", "pay"]],
  ["never", "never", []],
  [{}, "never", ["look", "log", "pay"]],
  [{ never: { tool_names: ["log"] } }, "never", ["look", "pay"]],
  [{ never: { read_only: true } }, "never", ["log", "pay"]],
  [{ never: { read_only: true, tool_names: ["log", "look"] } }, "never", [
    "log",
    "pay",
  ]],
  [{ always: { tool_names: ["pay"] } }, "never", ["look", "log", "pay"]],
  [
    { always: { read_only: true }, never: { tool_names: ["look", "log"] } },
    "never",
    [
      "look",
      "pay",
    ],
  ],
  ["never", { always: { tool_names: ["pay"] } }, ["pay"]],
  ["never", "always", ["look", "log", "pay"]],
])("require_approval %j, with %j in the config, asks about %j", async (policy, config, asked) => {
  const { gateway, mcp, model } = await start({
    turn: calling("look", "log", "pay"),
    server: { requireApproval: config },
  });
  const tools = [mcpTool("s", { require_approval: policy })];
  const first = await gateway.create({ tools });
  const ran = () => mcp.calls.map(({ name }) => name).sort();
  expect(requestsOf(first).map(({ name }) => name)).toEqual(asked);
  expect(ran()).toEqual(["log", "look", "pay"].filter((name) => !asked.includes(name)));

  const input = [
    ...requestsOf(first).map((request) => approvalResponse(request)),
    user("go on"),
  ];
  await gateway.create({ tools, previous_response_id: first.id, input });
  expect(ran()).toEqual(["log", "look", "pay"]);
  expect(resultsIn(model.requests.at(-1)).sort()).toEqual([
    "a heron",
    "logged",
    "paid undefined",
  ]);
});

/** Answers the first calls as a server does that has lost the session, and runs none of them. */
const refuseCalls = (count) => (_, response, body) =>
  body?.method === "tools/call" && count-- > 0 &&
  Boolean(response.writeHead(404).end());

const CONTINUATIONS = {
  previous_response_id: (past, input) => ({
    previous_response_id: past.at(-1)?.response.id,
    input,
  }),
  "replayed items": (past, input) => ({
    input: [...past.flatMap((turn) => [...turn.input, ...turn.response.output]), ...input],
  }),
  "answers alone, with store false": (past, input) => ({
    store: false,
    input: [...past.flatMap((turn) => [...turn.input, ...turn.response.output]), ...input]
      .filter(({ type }) => !/^mcp_(call|list_tools|approval_request)$/.test(type)),
  }),
};

const CASES = Object.keys(CONTINUATIONS).flatMap((way) => [[way, "streamed"], [way, "blocking"]]);

describe.each(CASES)("by %s, %s", (way, mode) => {
  async function talk(options) {
    const { gateway, restart, ...rest } = await start(options);
    const past = [];
    const say = async (input, through = gateway) => {
      const body = { tools, ...CONTINUATIONS[way](past, input) };
      const response = mode === "streamed"
        ? (await through.stream(body)).response
        : await through.create(body);
      past.push({ input, response });
      return response;
    };
    const first = await say([user("hi")]);
    return { say, first, request: requestsOf(first)[0], restart, ...rest };
  }

  test("an approved call runs once, even after a restart, and is remembered", async () => {
    const { say, first, request, mcp, model, restart } = await talk();
    expect(first.status).toBe("completed");
    expect(request).toEqual({
      id: expect.stringMatching(/^mcpr_/),
      type: "mcp_approval_request",
      server_label: "s",
      name: "pay",
      arguments: '{"sum":5}',
    });
    expect(mcp.calls).toEqual([]);

    const again = await restart();
    const { output } = await say([approvalResponse(request)], again);
    expect(output.find(({ type }) => type !== "mcp_list_tools"))
      .toMatchObject({ type: "mcp_call", approval_request_id: request.id, output: "paid 5" });
    expect(typesOf((await say([user("more")], again)).output)).not.toContain("mcp_call");
    expect(mcp.calls).toMatchObject([{ name: "pay", args: { sum: 5 } }]);
    expect(resultsIn(model.requests[2])).toEqual(["paid 5"]);
    expectPrefix(model.requests[1], model.requests[2]);
  });

  test("a call that never reached its server can be approved again in a later turn", async () => {
    const { say, request, mcp, model } = await talk({
      mcp: { intercept: refuseCalls(2) },
    });
    expect(itemsOf(await say([approvalResponse(request)]), "mcp_call"))
      .toMatchObject([{
        error: { message: expect.stringContaining("did not run") },
      }]);
    await say([user("is it back?")]);
    expect(mcp.calls).toEqual([]);

    expect(itemsOf(await say([approvalResponse(request)]), "mcp_call"))
      .toMatchObject([{ output: "paid 5" }]);
    await say([approvalResponse(request)]);
    expect(mcp.calls).toHaveLength(1);
    const results = model.requests[4].messages.filter(({ role }) => role === "tool");
    expect(results.map(({ content }) => content))
      .toEqual([expect.stringContaining("did not run"), "paid 5"]);
    expect(results[0].tool_call_id).not.toBe(results[1].tool_call_id);
    expectPrefix(model.requests[3], model.requests[4]);
  });

  test("a denied call leaves no item, and the model is told why, on every turn", async () => {
    const { say, request, mcp, model } = await talk();
    const { output } = await say([approvalResponse(request, false, { reason: "Too dear." })]);
    await say([user("more")]);
    expect(typesOf(output)).not.toContain("mcp_call");
    expect(mcp.calls).toEqual([]);
    expect(resultsIn(model.requests[1])).toEqual([expect.stringMatching(/denied.*Too dear/)]);
    expectPrefix(model.requests[1], model.requests[2]);
  });

  test("an unanswered request does not run, and can be approved later", async () => {
    const { say, request, mcp, model } = await talk();
    await say([user("never mind")]);
    expect(mcp.calls).toEqual([]);
    const told = way.includes("alone") ? [] : [expect.stringContaining("did not approve")];
    expect(resultsIn(model.requests[1])).toEqual(told);
    await say([approvalResponse(request)]);
    expect(resultsIn(model.requests[2])).toEqual(["paid 5"]);
  });

  test("an old answer does not end the conversation when its request has expired", async () => {
    const { say, request, mcp } = await talk({ turn: calling("pay", "log") });
    await say([approvalResponse(request, false)]);
    travel(25 * HOUR);
    expect((await say([user("more")])).status).toBe("completed");
    expect(mcp.calls).toEqual([]);
  });
});

test.each([true, false])("with store %s, what runs is what was issued", async (store) => {
  const { gateway, mcp } = await start();
  const [request] = requestsOf(await gateway.create({ tools, store }));
  const forged = { ...request, name: "log", arguments: '{"sum":5000}' };
  await gateway.create({ tools, store, input: [user("hi"), forged, approvalResponse(request)] });
  expect(mcp.calls).toMatchObject([{ name: "pay", args: { sum: 5 } }]);
});

test.each([true, false])(
  "with store %s, old answers with no call or seal get what the model saw, while that lasts",
  async (store) => {
    const picture = imageBlock(await solid(40, 40).png().toBuffer());
    const { gateway, mcp, model } = await start({
      turn: calling("pay", "log"),
      pay: () => ({ content: [{ type: "text", text: "paid" }, picture] }),
    });
    const requests = requestsOf(await gateway.create({ tools, store }));
    const input = [user("hi"), ...requests.map((request) => approvalResponse(request))];
    const second = await gateway.create({ tools, store, input });
    input.push(...itemsOf(second, "message"), user("more"));
    await gateway.create({ tools, store, input });
    expectPrefix(model.requests[1], model.requests[2]);

    travel(25 * HOUR);
    await gateway.create({ tools, store, input: [...requests, ...input] });
    expect(resultsIn(model.requests[3])[1]).toMatch(store ? "logged" : "no longer available");
    expect(mcp.calls).toHaveLength(2);
  },
);

test("a request that was never issued, is another tenant's, or has expired is a 400", async () => {
  const { gateway, mcp } = await start({ apiKeys });
  const [request] = requestsOf(await gateway.create({ tools, store: false }, ANN));
  const expectUnknown = async (shown, caller) =>
    expect(
      await gateway.refused({ tools, input: [user("hi"), shown, approvalResponse(shown)] }, caller),
    )
      .toMatchObject({
        status: 400,
        param: "input[2].approval_request_id",
        message: expect.stringContaining(shown.id),
      });
  await expectUnknown({ ...request, id: "mcpr_made_up" }, ANN);
  await expectUnknown(request, BOB);
  travel(25 * HOUR);
  await expectUnknown(request, ANN);
  expect(mcp.calls).toEqual([]);
});

test("a call goes to the URL that it was issued for, with the answer's credentials", async () => {
  const [right, wrong] = await Promise.all(range(2).map(() => startMcp({ pay: () => "paid" })));
  const { gateway } = await start({ mcpServers: {}, allowNet: [right.host, wrong.host] });
  const at = ({ url }, authorization) => [{ ...tools[0], server_url: url, authorization }];
  const first = await gateway.create({ tools: at(right, "first-token") });
  const answering = {
    previous_response_id: first.id,
    input: [approvalResponse(requestsOf(first)[0])],
  };

  expect(await gateway.refused({ ...answering, tools: at(wrong) }))
    .toMatchObject({ status: 400, message: expect.stringContaining("another address") });
  expect(await gateway.refused(answering))
    .toMatchObject({ status: 400, message: expect.stringContaining("not in 'tools'") });
  await gateway.create({ ...answering, tools: at(right, "second-token") });
  expect(wrong.calls).toEqual([]);
  expect(right.calls).toMatchObject([{ headers: { authorization: "Bearer second-token" } }]);
});

test("approval does not bypass allowed_tools", async () => {
  const { gateway, mcp, model } = await start();
  const [request] = requestsOf(await gateway.create({ tools }));
  const narrowed = [{ ...tools[0], allowed_tools: ["look"] }];
  await gateway.create({ tools: narrowed, input: [user("hi"), approvalResponse(request)] });
  expect(mcp.calls).toEqual([]);
  expect(resultsIn(model.requests[1])).toEqual([expect.stringContaining("no longer offered")]);
});

test.each([
  ["the same request", () => ({})],
  ["different requests", (n) => ({ metadata: { n: `${n}` } })],
])("concurrent and repeated answers in %s run it once, and all get its result", async (_, own) => {
  const { open, opened } = latch();
  const { gateway, mcp, restart } = await start({ pay: () => opened.then(() => "receipt 1") });
  const [request] = requestsOf(await gateway.create({ tools }));
  const body = { tools, input: [user("hi"), approvalResponse(request), approvalResponse(request)] };

  // Each has its headers once its call has started, or it waits for an earlier attempt.
  const streams = await Promise.all(
    range(6).map((n) => gateway.post({ ...body, ...own(n), stream: true })),
  );
  open();
  const responses = (await Promise.all(streams.map(gateway.read))).map(({ response }) => response);
  responses.push(await (await restart()).create(body));
  expect(responses.map((response) => itemsOf(response, "mcp_call").map(({ output }) => output)))
    .toEqual(Array(7).fill(["receipt 1"]));
  expect(mcp.calls).toHaveLength(1);
});

test("a call that was cut off by a disconnect is not run again", async () => {
  const { gateway, mcp, model } = await start({ pay: () => latch().opened });
  const [request] = requestsOf(await gateway.create({ tools }));
  const body = { tools, input: [user("hi"), approvalResponse(request)] };
  const http = await gateway.post({ ...body, stream: true });
  await expect.poll(() => mcp.calls).toHaveLength(1);
  await http.body.cancel();

  expect(itemsOf(await gateway.create(body), "mcp_call")).toMatchObject([{ status: "failed" }]);
  expect(resultsIn(model.requests[1])).toEqual([expect.stringContaining("outcome is unknown")]);
  expect(mcp.calls).toHaveLength(1);
});

test("a pending approval response does not block a conversation once its server is gone", async () => {
  const { gateway, mcp, model } = await start();
  const post = async (path, body) =>
    (await fetch(`${gateway.url}/v1/${path}`, { method: "POST", body: JSON.stringify(body) }))
      .json();
  const { id: conversation } = await post("conversations", {});
  const [request] = requestsOf(await gateway.create({ tools, conversation }));
  await post(`conversations/${conversation}/items`, { items: [approvalResponse(request)] });
  await gateway.create({ conversation });
  expect(resultsIn(model.requests[1])).toEqual([expect.stringContaining("no longer offered")]);
  expect(mcp.calls).toEqual([]);
});
