// A stored history of more than 4 MiB is read through outlines, which must change nothing.
import { Effect, FastCheck, Layer } from "effect";
import { expect, test } from "vitest";
import { Store } from "../../src/services/store/store.ts";
import { prose, startStrict, turnsIn, WINDOW, wordsIn } from "../context/strict_model.ts";
import { openDatabase, sqliteUrl } from "../store/support.ts";
import { user } from "../support/codex.ts";
import {
  answerOf,
  functionTool,
  inFlightOf,
  itemsOf,
  startGateway,
  startWithModel,
} from "../support/gateway.ts";
import { DONE } from "../support/mcp.ts";
import { heldTurn, resultsIn } from "../support/model.ts";
import { expectPrefix, startPersistent } from "./support.ts";

const MiB = 2 ** 20;

/** 900 KB that say `n` at the start, in the middle and at the end. */
const large = (n) =>
  ["start", "middle", "end"].map((place) => `The ${place} of ${n}.`).join(
    " word".repeat(90_000),
  );

/** Makes the call that the user's message spells out, and then answers. */
function obey(body) {
  const { role, text } = turnsIn(body).at(-1);
  const [, name, args] = [...text.matchAll(/^(\w+) (\{.*\})$/gm)].at(-1) ?? [];
  return role === "user" && name ? { calls: [{ name, arguments: JSON.parse(args) }] } : DONE;
}

const tools = { get: ({ n }) => large(n) };
const get = (n) => `s__get {"n":${n}}`;

/** Sends each input as a turn of one chain, and gives the responses. */
async function chainOf(gateway, inputs, fields = {}) {
  const responses = [];
  for (const input of inputs) {
    const previous = responses.at(-1);
    responses.push(
      await gateway.create({
        ...fields,
        previous_response_id: previous?.id,
        input: typeof input === "function" ? input(previous) : input,
      }),
    );
  }
  return responses;
}

const gets = (count) => Array.from({ length: count }, (_, n) => get(n));

/** Turns in which the model calls the client's function, and gets a large output. */
const clientCall = (n) => [
  `fetch {"n":${n}}`,
  (previous) => [{
    type: "function_call_output",
    call_id: itemsOf(previous, "function_call")[0].call_id,
    output: large(n),
  }],
];
const withFunction = { tools: [functionTool("fetch")], truncation: "auto" };

/** Replaces some members of the default store. */
const storeWith = (members) => ({
  services: Layer.effect(
    Store,
    Effect.map(Store, (store) => ({
      ...store,
      forTenant: (tenant) => ({
        ...store.forTenant(tenant),
        ...members(store.forTenant(tenant)),
      }),
    })),
  ),
});

const TURNS = {
  gatewayCall: (n) => [get(n)],
  refusedCall: (n) => [`missing {"n":"${prose(300, n)}"}`],
  clientCall,
  longMessage: (n) => [`${prose(2500, n)} Question ${n}.`],
  compaction: () => [[{ type: "compaction_trigger" }]],
};

test.each(
  FastCheck.sample(
    FastCheck.array(FastCheck.constantFrom(...Object.keys(TURNS)), {
      minLength: 12,
      maxLength: 12,
    }),
    { seed: 15, numRuns: 4 },
  ).map((kinds) => [kinds]),
)(
  "the model is sent the same as if the history were read whole: %j",
  async (kinds) => {
    const store = sqliteUrl();
    const { gateway, model, mcp, flaws } = await startStrict(obey, {
      tools,
      store,
    });
    const config = {
      store,
      upstreams: { local: { url: model.url, contextWindow: WINDOW } },
      mcpServers: { s: { url: mcp.url, attach: true } },
    };
    const readers = [
      await startGateway(config),
      await startGateway(config, storeWith(() => ({ loadItems: undefined }))),
    ];
    const inputs = [
      ...gets(5),
      ...kinds.flatMap((kind, n) => TURNS[kind](n + 5)),
    ];
    const responses = await chainOf(gateway, inputs, withFunction);

    for (const { id, output } of responses.slice(4)) {
      if (output.at(-1).type === "function_call") continue;
      const prompts = [];
      for (const reader of readers) {
        const first = model.requests.length;
        await reader.create({
          ...withFunction,
          previous_response_id: id,
          store: false,
        });
        prompts.push(JSON.stringify(model.requests[first].messages));
      }
      expect(prompts[0]).toBe(prompts[1]);
      expect(prompts[0]).not.toContain("has been deleted");
    }
    expect(flaws).toEqual([]);
  },
);

test.each([
  ["gateway's tool", gets(20)],
  [
    "client's function",
    Array.from({ length: 20 }, (_, n) => clientCall(n)).flat(),
  ],
])(
  "results of the %s may add up to twice limits.inFlight",
  async (_, inputs) => {
    const limits = {
      inFlight: 9 * MiB,
      requestSize: 2 * MiB,
      messageSize: 2 * MiB,
    };
    const { gateway, answered } = await startStrict(obey, {
      tools,
      limits,
      store: sqliteUrl(),
    });
    await chainOf(gateway, inputs, withFunction);
    expect(resultsIn(answered.at(-1)).at(-1)).toMatch(
      /^The start of 19\.[^]*The end of 19\.$/,
    );
    await expect.poll(() => inFlightOf(gateway)).toBe(0);
  },
);

test("the model can search an output of the client's that an earlier turn shortened", async () => {
  const { gateway, answered } = await startStrict(obey, { tools });
  const inputs = Array.from({ length: 6 }, (_, n) => clientCall(n)).flat();
  const { id } = (await chainOf(gateway, inputs, withFunction)).at(-1);
  const [, textId] = /with the id (text_\w+)/.exec(
    resultsIn(answered.at(-1)).at(-1),
  );

  const read = async (args) => {
    const input = `read_tool_output ${JSON.stringify(args)}`;
    const response = await gateway.create({
      ...withFunction,
      previous_response_id: id,
      input,
    });
    return JSON.stringify(itemsOf(response, "mcp_call"));
  };
  expect(await read({ id: textId, search: "middle" })).toContain(
    "The middle of 5.",
  );
  expect(await read({ id: "text_0" })).toContain("There is no text");
});

test("references to large results are resolved, and are listed whole", async () => {
  const { gateway, model } = await startPersistent(obey, tools);
  const responses = await chainOf(gateway, gets(6));
  const before = model.requests.at(-1);
  const input = responses.flatMap(({ output }, n) => [
    user(get(n)),
    ...output.map(({ id }) => ({ type: "item_reference", id })),
  ]);
  const { id } = await gateway.create({ input: [...input, user("Thanks.")] });
  expectPrefix(before, model.requests.at(-1));

  for (const response of responses) {
    await fetch(`${gateway.url}/v1/responses/${response.id}`, {
      method: "DELETE",
    });
  }
  const listed = await fetch(
    `${gateway.url}/v1/responses/${id}/input_items?order=asc&limit=100`,
  );
  const outputs = (await listed.json()).data.flatMap(({ output }) => output ?? []);
  expect(outputs.map((output, n) => output === large(n))).toEqual(
    Array(6).fill(true),
  );
});

test("a copy of a large result stands for the stored one, unless it has been edited", async () => {
  const { gateway, model } = await startPersistent(obey, tools);
  const responses = await chainOf(gateway, gets(6));
  const before = model.requests.at(-1);
  const input = [
    ...responses.flatMap(({ output }, n) => [user(get(n)), ...output]),
    user("Hm."),
  ];
  await gateway.create({ input });
  expectPrefix(before, model.requests.at(-1));

  const censor = (item) => ({
    ...item,
    output: item.output?.replace("end of 2", "end of #"),
  });
  await gateway.create({ input: input.map(censor) });
  expect(resultsIn(model.requests.at(-1))[2]).toMatch(/The end of #\.$/);
});

test("a long message that is sent again under its id is not added twice", async () => {
  const { gateway, model } = await startPersistent(obey, tools);
  const message = { id: "mine", ...user(`Once. ${prose(1000)}`) };
  await chainOf(gateway, [[message], ...gets(5), [message, user("Again.")]]);
  expect(wordsIn(model.requests.at(-1)).match(/Once\./g)).toHaveLength(1);
});

test("a message that a client has merged is divided among its rounds", async () => {
  const { gateway, model } = await startPersistent(obey, { get: () => "small" });
  const [call] = itemsOf(await gateway.create({ input: get(0) }), "mcp_call");
  const content = [1, 2].map((seed) => ({ type: "output_text", text: prose(400, seed) }));
  const input = [user("word ".repeat(MiB)), { role: "assistant", content }, call, user("Next.")];
  await chainOf(gateway, [input, "Again."]);
  const [given, inherited] = model.requests.slice(-2).map(({ messages }) => messages.slice(1, 5));
  expect(given.map(({ role }) => role)).toEqual(["assistant", "tool", "assistant", "user"]);
  expect(inherited).toEqual(given);
});

test("/compact gives back the user's long messages whole", async () => {
  const { gateway } = await startStrict(obey, { tools });
  const message = prose(1000);
  const { id } = (await chainOf(gateway, [message, ...gets(5)])).at(-1);
  const http = await fetch(`${gateway.url}/v1/responses/compact`, {
    method: "POST",
    body: JSON.stringify({ model: "m", previous_response_id: id }),
  });
  expect((await http.json()).output[0].content[0].text).toBe(message);
});

test.each([2, 6])(
  "a history of %i long messages counts in limits.inFlight",
  async (count) => {
    const { turn, release } = heldTurn("Do", "ne.");
    const { gateway, model } = await startWithModel((_, n) => n < count ? DONE : turn);
    const { id } = (await chainOf(
      gateway,
      Array.from({ length: count }, (_, n) => large(n)),
    )).at(-1);
    const answer = gateway.create({ previous_response_id: id });
    await expect.poll(() => model.requests.length).toBe(count + 1);
    expect(await inFlightOf(gateway) / (count * large(0).length)).toBeCloseTo(
      1,
      1,
    );
    release();
    expect(answerOf(await answer)).toBe("Done.");
    await expect.poll(() => inFlightOf(gateway)).toBe(0);
  },
);

test("a conversation that can never fit says so, and works once items are deleted", async () => {
  const limits = {
    inFlight: 6 * MiB,
    requestSize: 2 * MiB,
    messageSize: 2 * MiB,
  };
  const { gateway } = await startWithModel(() => DONE, { limits });
  const send = async (method, path, body) => {
    const init = { method, body: JSON.stringify(body) };
    return await (await fetch(`${gateway.url}/v1/conversations${path}`, init))
      .json();
  };
  const { id } = await send("POST", "", {});
  const added = [];
  for (let n = 0; n < 9; n++) {
    added.push(await send("POST", `/${id}/items`, { items: [user(large(n))] }));
  }
  expect(await gateway.refused({ conversation: id })).toMatchObject({
    status: 413,
    code: "history_too_large",
    message: expect.stringContaining("limits.inFlight"),
  });
  for (const { first_id } of added.slice(5)) {
    await send("DELETE", `/${id}/items/${first_id}`);
  }
  expect(answerOf(await gateway.create({ conversation: id }))).toBe("Done.");
});

test("a response that is deleted while its items are being read is not found", async () => {
  let doomed = "none";
  const options = storeWith((store) => ({
    loadItems: (...args) =>
      Effect.zipRight(
        store.responses.remove(doomed),
        store.loadItems(...args),
      ),
  }));
  const { gateway } = await startWithModel(() => DONE, { options });
  doomed = (await gateway.create()).id;
  expect(await gateway.refused({ previous_response_id: doomed }))
    .toMatchObject({ code: "previous_response_not_found" });
});

test("the client's view of a result is read from the database once", async () => {
  const { gateway, store } = await startPersistent(obey, tools);
  const responses = await chainOf(gateway, gets(7));
  const { id } = responses.at(-1);
  // A body that is read again would now fail to parse.
  const { query } = await openDatabase(store);
  await gateway.create({ previous_response_id: id, store: false });
  await query(
    "UPDATE sluice_items SET body = '!' || body WHERE memo IS NOT NULL",
  );
  expect(answerOf(await gateway.create({ previous_response_id: id }))).toBe(
    "Done.",
  );
});
