import { expect, test } from "vitest";
import { sqliteUrl } from "../store/support.ts";
import { user } from "../support/codex.ts";
import { ANN, apiKeys, BOB, functionTool, itemsOf, startGateway } from "../support/gateway.ts";
import { calling, DONE } from "../support/mcp.ts";
import { chunk, raw, resultsIn, startModel } from "../support/model.ts";
import { expectPrefix, startPersistent } from "./support.ts";

const [OLD_KEY, NEW_KEY] = ["o", "n"].map((letter) => letter.repeat(32));
const NOTE = "could not be restored";

/** A response of two rounds of calls, whose results are left only in its seals. */
async function start(config, caller) {
  const rounds = [{ text: "First.", ...calling("one") }, { text: "Second.", ...calling("two") }];
  const started = await startPersistent(
    (_, position) => rounds[position] ?? DONE,
    { one: () => "a heron", two: () => "an egret" },
    config,
  );
  const { gateway, model } = started;
  const { output } = await gateway.create({ store: false }, caller);
  const kept = output.filter(({ type }) => !type.startsWith("mcp_"));
  /** Sends the items back, and gives what the model was sent. */
  const replay = async (items, through = gateway, as = caller) => {
    await through.create({ store: false, input: [user("hi"), ...items, user("more")] }, as);
    return model.requests.at(-1);
  };
  return { ...started, output, kept, replay, before: model.requests[2] };
}

const isSeal = ({ type }) => type === "reasoning";

function expectOnlyNotes(sent, count = 2) {
  expect(resultsIn(sent)).toEqual([]);
  expect(JSON.stringify(sent)).toContain(NOTE);
  expect(JSON.stringify(sent).split(NOTE).length - 1).toBeLessThanOrEqual(count);
}

test("the key is kept with the store", async () => {
  const { kept, replay, restart, before } = await start();
  expectPrefix(before, await replay(kept, await restart()));
  expectOnlyNotes(await replay(kept, await restart({ store: sqliteUrl() })));
});

test("the config's first key seals, and its others and the store's still open", async () => {
  const byStore = await start();
  const configured = await byStore.restart({ sealKeys: [NEW_KEY] });
  expectPrefix(byStore.before, await byStore.replay(byStore.kept, configured));

  const { kept, replay, restart, before } = await start({ sealKeys: [OLD_KEY, NEW_KEY] });
  const elsewhere = (...sealKeys) => restart({ store: "memory", sealKeys });
  expectPrefix(before, await replay(kept, await elsewhere(NEW_KEY, OLD_KEY)));
  expectOnlyNotes(await replay(kept, await elsewhere(NEW_KEY)));
});

test("another tenant's seal gives a note", async () => {
  const { kept, replay, gateway } = await start({ apiKeys }, ANN);
  expectOnlyNotes(await replay(kept, gateway, BOB));
});

test("a seal that is altered anywhere gives a note", async () => {
  const { kept, replay } = await start();
  const [seal] = kept.filter(isSeal);
  const blob = seal.encrypted_content;
  const changedAt = (at) => blob.slice(0, at) + (blob[at] === "A" ? "B" : "A") + blob.slice(at + 1);
  const altered = [
    ...[0, 6, 9, 40, blob.length - 10, blob.length - 1].map(changedAt),
    ...[8, 12, 30, -1].map((end) => blob.slice(0, end)),
    `${blob}A`,
    `${blob.slice(0, 30)} ${blob.slice(30)}`,
  ];
  expect(resultsIn(await replay([seal]))).toEqual(["a heron"]);
  for (const encrypted_content of altered) {
    expectOnlyNotes(await replay([{ ...seal, encrypted_content }]), 1);
  }
});

test("each round is restored once and in its place, however its seal comes back", async () => {
  const { kept, output, replay, before } = await start();
  const [seals, messages] = [kept.filter(isSeal), kept.filter((item) => !isSeal(item))];
  const arrangements = [
    output,
    [...seals, ...messages],
    [...messages, ...seals],
    [...messages, ...seals.toReversed()],
    [...seals.toReversed(), ...output, ...seals],
    kept.flatMap((item) => isSeal(item) ? [item, item] : [item]),
    kept.map(({ id, ...item }) => item),
    [...messages, user("and"), DONE_BY_CLIENT, ...seals],
  ];
  for (const items of arrangements) {
    const sent = await replay(items);
    expect(resultsIn(sent)).toEqual(["a heron", "an egret"]);
    expectPrefix(before, sent);
  }
});

const DONE_BY_CLIENT = { role: "assistant", content: "Done." };

/** Two upstreams of one protocol, for the models "a" and "b". Only "a" says `first`. */
async function startTwoUpstreams(api, first) {
  const a = await startModel((_, position) => position === 0 ? first : DONE);
  const b = await startModel(() => DONE);
  const gateway = await startGateway({
    upstreams: { a: { url: a.url, api, models: ["a"] }, b: { url: b.url, api, models: ["b"] } },
  });
  return { a, b, gateway };
}

const WAYS = [
  ["previous_response_id", true, ({ id }, input) => ({ previous_response_id: id, input })],
  ["items with store false", false, ({ output }, input) => ({
    input: [user("hi"), ...output.map(({ id, ...item }) => item), ...input],
  })],
];

test.each(WAYS)(
  "by %s, a thought signature goes back only to its issuer",
  async (_, store, goOn) => {
    const extra_content = { google: { thought_signature: "signed-by-a" } };
    const call = { index: 0, id: "c1", function: { name: "f", arguments: "{}" }, extra_content };
    const { a, b, gateway } = await startTwoUpstreams(
      "chat",
      raw(chunk({ tool_calls: [call] }, "tool_calls")),
    );
    const tools = [functionTool("f")];
    const response = await gateway.create({ model: "a", tools, store });
    expect(JSON.stringify(response)).not.toContain("signed-by-a");

    const next = goOn(response, [{
      type: "function_call_output",
      call_id: "c1",
      output: "ok",
    }]);
    for (const model of ["a", "b"]) {
      await gateway.create({ model, tools, store, ...next });
    }
    expect(a.requests[1].messages[1].tool_calls).toMatchObject([{
      id: "c1",
      extra_content,
    }]);
    expect(resultsIn(b.requests[0])).toEqual(["ok"]);
    expect(JSON.stringify(b.requests)).not.toMatch(/signed-by-a|sluice1/);
  },
);

test.each(WAYS)(
  "by %s, encrypted reasoning goes back only to its issuer",
  async (_, store, goOn) => {
    const output = [
      { type: "reasoning", id: "rs_a", summary: [], encrypted_content: "locked-by-a" },
      { type: "message", role: "assistant", content: [{ type: "output_text", text: "Hello." }] },
    ];
    const completed = { type: "response.completed", response: { status: "completed", output } };
    const { a, b, gateway } = await startTwoUpstreams("responses", raw(completed));
    const response = await gateway.create({ model: "a", store });
    const foreign = {
      type: "reasoning",
      id: "rs_1",
      summary: [],
      encrypted_content: "gAAAAforeign",
    };

    const next = goOn(response, [foreign, user("more")]);
    for (const model of ["a", "b"]) {
      await gateway.create({ model, store, ...next });
    }
    expect(itemsOf({ output: a.requests[1].input }, "reasoning"))
      .toMatchObject([{ id: "rs_a", encrypted_content: "locked-by-a" }]);
    expect(b.requests[0].input.map(({ role }) => role)).toEqual(["user", "assistant", "user"]);
  },
);
