import { Effect, Layer } from "effect";
import OpenAI from "openai";
import { describe, expect, test } from "vitest";
import { Store } from "../../src/services/store/store.ts";
import { openDatabase, sqliteUrl, travel } from "../store/support.ts";
import { user } from "../support/codex.ts";
import { functionTool, itemsOf, mcpTool, startGateway, typesOf } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { latch } from "../support/loopback.ts";
import { calling, DONE, READ_ONLY } from "../support/mcp.ts";
import { callChunk, chunk, refusal, resultsIn, sse } from "../support/model.ts";
import { approvalResponse, expectPrefix, startPersistent } from "./support.ts";

const NO = refusal(401, "The API key is not valid.");
const HANG = (http) => http.write(sse(chunk({ content: "So far" })));
const sdk = ({ url }) => new OpenAI({ baseURL: `${url}/v1`, apiKey: "k", maxRetries: 0 });
const said = ({ messages }) => messages.map(({ role, content }) => `${role}: ${content ?? ""}`);

async function start(script, config) {
  const slow = latch();
  const started = await startPersistent(script, {
    pay: () => "paid",
    look: { run: () => "a heron", ...READ_ONLY },
    wait: () => slow.opened.then(() => "waited"),
  }, config);
  const { id: conversation } = await sdk(started.gateway).conversations
    .create();
  const listed = async (gateway = started.gateway) =>
    typesOf(
      (await sdk(gateway).conversations.items.list(conversation, {
        order: "asc",
      })).data,
    )
      .filter((type) => type !== "mcp_list_tools");
  return { ...started, conversation, listed, endWait: slow.open };
}

const AFTER_PAYING = ["user: pay", "assistant: ", "tool: paid", "user: next"];

test.each([false, true])(
  "a turn that fails keeps its calls (background %s)",
  async (background) => {
    const { gateway, model, conversation, listed } = await start([
      calling("pay"),
      NO,
      DONE,
    ]);
    const { response } = await gateway.stream({
      conversation,
      input: "pay",
      background,
    });
    expect(response.status).toBe("failed");
    expect(await listed()).toEqual(["message", "mcp_call"]);
    await gateway.create({ conversation, input: "next" });
    expect(said(model.requests[2])).toEqual(AFTER_PAYING);
    expectPrefix(model.requests[1], model.requests[2]);
  },
);

test("a turn that fails before any call has run adds nothing", async () => {
  const broken = (http) =>
    http.write(
      sse(callChunk({ index: 0, id: "c", name: "s__pay", args: '{"su' })),
      () => http.destroy(),
    );
  const { gateway, mcp, conversation, listed } = await start([broken]);
  expect((await gateway.stream({ conversation })).response.status).toBe(
    "failed",
  );
  expect([await listed(), mcp.calls]).toEqual([[], []]);
});

test("a store that knows nothing of failed turns is not asked to add one", async () => {
  const services = Layer.effect(
    Store,
    Effect.map(Store, (store) => ({
      ...store,
      forTenant: (name) => {
        const real = store.forTenant(name);
        const { runningTurns, endsInFailedTurn, ...conversations } = real.conversations;
        return { ...real, conversations };
      },
    })),
  );
  const { gateway, mcp, conversation, listed } = await start([calling("pay"), NO], {
    options: { services },
  });
  await gateway.refused({ conversation });
  expect([await listed(), mcp.calls.length]).toEqual([[], 1]);
});

test("a cancelled turn keeps its calls, but not its unfinished answer", async () => {
  const { gateway, model, conversation } = await start([
    calling("pay"),
    HANG,
    DONE,
  ]);
  const { id } = await gateway.create({
    conversation,
    input: "pay",
    background: true,
  });
  await expect.poll(() => model.requests).toHaveLength(2);
  await sdk(gateway).responses.cancel(id);
  await gateway.create({ conversation, input: "next" });
  expect(said(model.requests[2])).toEqual(AFTER_PAYING);
});

test("a turn whose client leaves keeps the calls that had started, and no others", async () => {
  const { calls } = calling("pay", "wait", "look");
  const turn = { calls: [{ name: "own" }, ...calls] };
  const { gateway, model, mcp, conversation, listed } = await start([
    turn,
    DONE,
  ]);
  const tools = [functionTool("own")];
  const http = await gateway.post({
    conversation,
    tools,
    input: "pay",
    stream: true,
  });
  await expect.poll(() => mcp.calls).toHaveLength(2);
  await http.body.cancel();

  await gateway.create({ conversation, tools, input: "next" });
  expect(resultsIn(model.requests[1])).toEqual([
    "paid",
    expect.stringContaining("may have run"),
  ]);
  expect(await listed()).toEqual([
    "message",
    "mcp_call",
    "mcp_call",
    "message",
    "message",
  ]);
});

describe.each([false, true])(
  "when its process dies (background %s)",
  (background) => {
    /** Starts a turn on a gateway that stays silent from then on, as a dead one would. */
    async function startAndDie(script, hasGotFar) {
      const store = sqliteUrl();
      const { openStore, rows } = await openDatabase(store);
      const { service, options } = await openStore();
      const { gateway, model, mcp, ...rest } = await start(script, { options });
      const forTenant = (name) => {
        const real = service.forTenant(name);
        return {
          ...real,
          responses: {
            ...real.responses,
            renew: () => Effect.succeed("Running"),
          },
        };
      };
      const dying = await startGateway({
        upstreams: { local: { url: model.url } },
        mcpServers: { s: { url: mcp.url, attach: true } },
      }, {
        services: Layer.succeed(Store, {
          ...service,
          renewAll: undefined,
          forTenant,
        }),
      });
      const { conversation } = rest;
      const http = await dying.post({
        conversation,
        input: "pay",
        stream: true,
        background,
      });
      http.text().catch(() => undefined);
      await expect.poll(() => hasGotFar({ model, mcp })).toBe(true);
      return { gateway, model, rows, ...rest };
    }

    test("the next turn waits for its lease to run out, and knows of its calls", async () => {
      const { gateway, model, conversation } = await startAndDie(
        [calling("pay"), HANG, DONE],
        ({ model }) => model.requests.length === 2,
      );
      travel(18_000);
      await gateway.create({ conversation, input: "next" });
      expect(said(model.requests[2])).toEqual(AFTER_PAYING);
    });

    test("a call that was running is listed, and said to have an unknown outcome", async () => {
      const { gateway, model, conversation, listed, rows } = await startAndDie(
        [{ text: "Paying.", ...calling("wait") }, DONE],
        ({ mcp }) => mcp.calls.length === 1,
      );
      travel(21_000);
      expect(await listed()).toEqual(["message", "message", "mcp_call"]);
      expect((await rows()).events > 0).toBe(background);
      await gateway.create({ conversation, input: "next" });
      expect(said(model.requests[1]))
        .toEqual([
          "user: pay",
          "assistant: Paying.",
          expect.stringMatching(/unknown/),
          "user: next",
        ]);
    });
  },
);

test("a turn that is alive does not hold up the next one until it ends", async () => {
  const { gateway, mcp, conversation, listed, endWait, store } = await start(
    [calling("wait"), DONE, DONE],
  );
  const slow = gateway.create({ conversation, input: "wait" });
  await expect.poll(() => mcp.calls).toHaveLength(1);
  await gateway.create({ conversation, input: "next" });
  endWait();
  await slow;
  expect(await listed()).toEqual([
    "message",
    "message",
    "message",
    "mcp_call",
    "message",
  ]);
  expect((await (await openDatabase(store)).rows()).events).toBe(0);
});

test("a failed turn that is sent again adds its input once, but a whole one adds it anew", async () => {
  const script = [calling("look"), NO, calling("look"), NO, DONE, DONE];
  const { gateway, model, conversation, listed } = await start(script);
  const picture = await solid(400, 400).png({ compressionLevel: 0 }).toBuffer();
  const image_url = `data:image/png;base64,${picture.toString("base64")}`;
  const input = [user("look"), {
    role: "user",
    content: [{ type: "input_image", image_url }],
  }];
  await gateway.refused({ conversation, input });
  await gateway.refused({ conversation, input });
  await gateway.create({ conversation, input });
  expect(await listed()).toEqual([
    "message",
    "message",
    "mcp_call",
    "mcp_call",
    "message",
  ]);
  expect(resultsIn(model.requests[4])).toEqual(["a heron", "a heron"]);
  await gateway.create({ conversation, input });
  expect(await listed()).toHaveLength(8);
});

test("an approved call is kept, without an input that the model has refused", async () => {
  const script = (body, position) =>
    position === 0 ? calling("pay") : JSON.stringify(body).includes("poison") ? NO : DONE;
  const { gateway, model, mcp, conversation } = await start(script, {
    server: { attach: false },
  });
  const tools = [mcpTool("s", { require_approval: "always" })];
  const asked = await gateway.create({ conversation, tools, input: "pay" });
  const answer = approvalResponse(itemsOf(asked, "mcp_approval_request")[0]);
  await gateway.refused({
    conversation,
    tools,
    input: [answer, user("poison")],
  });
  await gateway.create({ conversation, tools, input: [answer, user("next")] });
  expect(said(model.requests.at(-1))).toEqual(AFTER_PAYING);
  expect(mcp.calls).toHaveLength(1);
});

describe("a result that the server refuses", () => {
  const FILTERED = refusal(400, "The prompt was filtered due to our content management policy.");
  const WITHHELD = expect.stringContaining("refused its result");
  const filtering = (body) =>
    resultsIn(body).includes("paid")
      ? FILTERED
      : [calling("look"), calling("pay"), DONE][resultsIn(body).length];

  const ways = {
    "its conversation": (conversation) => [{ conversation }, () => ({ conversation })],
    "previous_response_id": () => [{}, ({ id }) => ({ previous_response_id: id })],
  };

  test.each(Object.keys(ways))("is left out of the later turns of %s", async (way) => {
    const { gateway, model, mcp, conversation } = await start(filtering);
    const [first, after] = ways[way](conversation);
    let { response } = await gateway.stream(first);
    expect(response.error.message).toMatch(/content management policy/);

    response = await gateway.create({ ...after(response), input: "never mind" });
    expect(resultsIn(model.requests.at(-1))).toEqual(["a heron", WITHHELD]);
    const asked = model.requests.length;
    await gateway.create({ ...after(response), input: "thanks" });
    expect(model.requests).toHaveLength(asked + 1);
    expectPrefix(model.requests.at(-2), model.requests.at(-1));
    expect(mcp.calls).toHaveLength(2);
  });

  test("is left out when the same request is sent again", async () => {
    const { gateway, model, mcp } = await start(filtering);
    await gateway.refused({ store: false });
    const response = await gateway.create({ store: false });
    expect(itemsOf(response, "mcp_call").map(({ output }) => output)).toEqual(["a heron", "paid"]);
    expect([resultsIn(model.requests.at(-1)), mcp.calls.length]).toEqual([
      ["a heron", WITHHELD],
      2,
    ]);
  });

  test("is kept if the refusal was for something else", async () => {
    const script = (body, position) =>
      position === 0
        ? calling("pay")
        : position === 1 || said(body).includes("user: rude")
        ? FILTERED
        : DONE;
    const { gateway, model, conversation } = await start(script);
    await gateway.refused({ conversation });
    expect(await gateway.refused({ conversation, input: "rude" })).toMatchObject({ status: 400 });
    await gateway.create({ conversation, input: "next" });
    expect(resultsIn(model.requests.at(-1))).toEqual(["paid"]);
  });
});
