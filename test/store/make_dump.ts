import { Effect, Layer } from "effect";
import { expect } from "vitest";
import { digest } from "../../src/domain/ids.ts";
import { Config, Sealer, Store } from "../../src/mod.ts";
import { approvalResponse } from "../history/support.ts";
import { chatOf } from "../support/chat.ts";
import { user } from "../support/codex.ts";
import { filesOf, upload } from "../support/files.ts";
import { functionTool, itemsOf, mcpTool } from "../support/gateway.ts";
import { noise } from "../support/images.ts";
import { calling, DONE } from "../support/mcp.ts";
import { chunk, raw, refusal } from "../support/model.ts";
import { ALICE, modelViewOf, startDumpGateway } from "./formats.ts";
import { credentialsOf, openDatabase } from "./support.ts";

const SIGNED_CALL = raw(
  chunk({
    reasoning_details: [{ type: "reasoning.text", text: "Hmm.", signature: "signature-1" }],
  }),
  chunk({
    tool_calls: [{
      index: 0,
      id: "c1",
      function: { name: "f", arguments: "{}" },
      extra_content: { google: { thought_signature: "signature-2" } },
    }],
  }, "tool_calls"),
);

const sealWithStoreKey = (store, contents) =>
  Effect.map(Sealer, (sealer) => sealer.seal("alice", contents)).pipe(
    Effect.provide(Layer.provide(Sealer.layer, [Config.layer({}), Layer.succeed(Store, store)])),
    Effect.runSync,
  );

/** Stores some of everything that a store or a seal can hold, and gives what must come of it. */
export async function fillStore(url) {
  const turns = [];
  const { gateway, model, send } = await startDumpGateway(url, () => turns.shift() ?? DONE);
  const given = {
    madeAt: Date.now(),
    reads: {},
    media: {},
    rounds: {},
    streams: {},
    laterTurns: [],
    answers: [],
  };
  const tools = [mcpTool("s", { require_approval: { never: { tool_names: ["look", "read"] } } })];
  const stored = [];
  const create = async (request, ...script) => {
    turns.push(...script);
    const response = await gateway.create({ tools, ...request }, ALICE);
    if (response.store) stored.push(response.id);
    return response;
  };
  const laterTurn = async (request, results, marks = null) => {
    await create({ ...request, store: false });
    const view = modelViewOf(model.requests.at(-1));
    expect([view.results.length, view.marks]).toEqual([results, marks]);
    given.laterTurns.push({ request, view });
  };

  const photo = (await noise(20, 20, 1).png().toBuffer()).toString("base64");
  const root = await create({
    input: [user([{ type: "input_image", image_url: `data:image/png;base64,${photo}` }])],
    metadata: { topic: "birds \0 'é'" },
  }, { reasoning: "Hmm.", usage: { input: 9, output: 3 }, ...calling("look", "unknown", "read") });
  const fork = await create({ previous_response_id: root.id, input: "One way." });
  await create({ previous_response_id: root.id, input: "Another." });
  await laterTurn({ previous_response_id: fork.id }, 3);
  await laterTurn({ input: root.output.map(({ id }) => ({ id })) }, 3);

  const body = JSON.stringify({ metadata: { a: "1" }, items: [user("Hello.")] });
  const { id: conversation } = await (await send("conversations", { method: "POST", body })).json();
  await create({ conversation }, calling("read"));
  await laterTurn({ conversation }, 1);

  for (const [sum, store] of [[1, true], [2, true], [3, false]]) {
    const asking = await create({ store }, calling(["pay", { sum }]));
    const input = [user("hi"), approvalResponse(itemsOf(asking, "mcp_approval_request")[0])];
    if (sum === 1) await create({ input });
    given.answers.push({ request: { tools, input, store: false }, output: `paid ${sum}` });
  }
  given.unpaid = [2, 3];

  const withOwn = { tools: [...tools, functionTool("f")], store: false };
  const { output } = await create(withOwn, calling("read"), SIGNED_CALL);
  await laterTurn(
    {
      ...withOwn,
      input: [
        user("hi"),
        ...output.filter(({ type }) => !type.startsWith("mcp_")),
        { type: "function_call_output", call_id: "c1", output: "ok" },
      ],
    },
    2,
    ["signature-1", "signature-2"],
  );

  const talk = [user("One."), { role: "assistant", content: "Two." }, user("Three.")];
  const compacting = { store: false, input: [...talk, { type: "compaction_trigger" }] };
  const compacted = itemsOf(await create(compacting, { text: "summary-1" }), "compaction");
  await laterTurn({ input: [...compacted, user("more")] }, 0, ["summary-1"]);

  const { service, forTenant } = await (await openDatabase(url)).openStore();
  const summary = { text: "summary-2", lossy: false, keep: 1 };
  const cut = sealWithStoreKey(service, {
    _tag: "Cut",
    summary,
    results: 0,
    resultSize: 1024,
    images: 0,
  });
  const input = [...talk, { type: "reasoning", summary: [], encrypted_content: cut }];
  await laterTurn({ input }, 0, ["summary-2"]);

  const { events, response } = await gateway.stream({ background: true }, ALICE);
  given.streams[response.id] = events;
  stored.push(response.id);

  // A retry goes on from the payment that its first attempt made, and a repeat gets its answer.
  const paying = { tools: [mcpTool("s", { require_approval: "never" })], store: false };
  turns.push(calling(["pay", { sum: 4 }]), refusal(401, "Invalid API key."));
  expect((await gateway.stream(paying, ALICE)).response.status).toBe("failed");
  given.answers.push({ request: paying, output: "paid 4" });
  const headers = { ...ALICE, "idempotency-key": "key-1" };
  const keyed = await gateway.stream({}, headers);
  given.repeats = [{ headers, events: keyed.events }];
  stored.push(keyed.response.id);

  given.credentials = { "sign-in-1": "token-1" };
  await (await credentialsOf(service)).write("sign-in-1", "token-1");

  const files = filesOf(gateway, { apiKey: "key-of-alice" });
  const file = await upload(files, "a,b\n1,2\n", "é.csv", { purpose: "batch" });
  given.media[`files/${file.id}/content`] = digest("a,b\n1,2\n");

  turns.push(calling("read"));
  const chat = chatOf(gateway);
  const { id, choices: [{ message }] } = await chat.create({ store: true }, ALICE);
  const request = { store: true, messages: [user("hi"), message, user("more")] };
  const later = await chat.create(request, ALICE);
  given.chats = [{ request, view: modelViewOf(model.requests.at(-1)) }];
  expect(given.chats[0].view.results).toHaveLength(1);
  stored.push(...[id, later.id].map((id) => id.replace("chatcmpl-", "resp_")));

  const store = forTenant("alice");
  for (const id of stored) given.rounds[id] = (await store.responses.get(id)).rounds;
  const paths = [
    ...stored.map((id) => `responses/${id}`),
    `responses/${fork.id}/input_items`,
    `conversations/${conversation}`,
    `conversations/${conversation}/items`,
    `files/${file.id}`,
  ];
  for (const path of paths) given.reads[path] = await (await send(path)).json();
  const mentioned = JSON.stringify([root, given.laterTurns[0]]).match(/media_\w+/g);
  for (const path of mentioned.map((id) => `media/${id}`)) {
    given.media[path] = digest(Buffer.from(await (await send(path)).arrayBuffer()));
  }
  given.usage = (await (await send("usage")).json()).data;
  await gateway.stop();
  return given;
}

export async function schemaOf({ query }) {
  const rows = await query(
    "SELECT sql FROM sqlite_master WHERE sql NOT NULL ORDER BY type DESC, name",
  );
  return rows.map(({ sql }) => sql.replace(/\s+/g, " "));
}

/** A SQLite database as statements, one on each line. */
export async function dumpOf(database) {
  const { query } = database;
  const lines = await schemaOf(database);
  for (const { name } of await query("SELECT name FROM sqlite_master WHERE type = 'table'")) {
    const columns = await query(`SELECT name FROM pragma_table_info('${name}')`);
    const values = columns.map(({ name }) => `quote(${name})`).join(" || ', ' || ");
    for (const { row } of await query(`SELECT ${values} AS row FROM ${name}`)) {
      lines.push(`INSERT INTO ${name} VALUES (${row})`);
    }
  }
  return lines.map((line) => `${line};\n`).join("");
}
