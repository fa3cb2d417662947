import { describe, expect, test } from "vitest";
import { isSummaryRequest, prose, wordsIn } from "../context/strict_model.ts";
import { chatOf, user } from "../support/chat.ts";
import {
  ANN,
  answerOf,
  apiKeys,
  BOB,
  ended,
  functionTool,
  itemsOf,
  mcpTool,
  startGateway,
} from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { calling, imageBlock, startMcp } from "../support/mcp.ts";
import { messagesClientOf } from "../support/messages.ts";
import {
  chunk,
  imagesIn,
  raw,
  refusal,
  resultsIn,
  startModel,
  toolNamesIn,
} from "../support/model.ts";
import { pdfOf } from "../support/pdfs.ts";
import { cutAfter, deadUrl, ROLE, startReplicas, upTo } from "./support.ts";

const FALLBACK = { upstream: "hosted", model: "small" };
const DOWN = refusal(503, "Loading model");

/** The upstream `own` falls back on `hosted`, which serves no name by itself. */
async function startBoth(
  { own: ownKeys, hosted: hostedKeys, script = () => undefined, ...config } = {},
) {
  const [own, hosted] = await startReplicas(
    2,
    (body, n) => script(body, n) ?? { text: n === 0 ? "own" : "hosted" },
  );
  const upstreams = {
    own: { url: own.url, fallback: FALLBACK, ...ownKeys },
    hosted: { url: hosted.url, models: [], ...hostedKeys },
  };
  return { own, hosted, gateway: await startGateway({ upstreams, ...config }) };
}

/** As `startBoth`, where `own` calls a tool and then dies. */
async function startDying(result, { call = calling("act"), ...options } = {}) {
  const mcp = await startMcp({
    act: () => {
      both.own.fault = DOWN;
      return result;
    },
  });
  const both = await startBoth({
    script: (body, n) => n === 0 && body.messages?.at(-1).role !== "tool" ? call : undefined,
    mcpServers: { s: { url: mcp.url, attach: true } },
    ...options,
  });
  return { ...both, mcp };
}

const pngUrl = async (size) =>
  `data:image/png;base64,${(await solid(size, size).png().toBuffer()).toString("base64")}`;

test("while the upstream answers, its fallback gets no call", async () => {
  const { gateway, hosted } = await startBoth();
  expect(await gateway.create()).toMatchObject({ model: "m", status: "completed" });
  expect(hosted.requests).toEqual([]);
});

test.each([
  ["a 503", DOWN],
  ["a 429", refusal(429, "Too many requests.")],
  ["a lasting 500", refusal(500, "CUDA error: out of memory")],
  ["a cut before any output", cutAfter(ROLE)],
  ["an error in the stream", raw(ROLE, { error: { message: "No capacity.", code: 503 } })],
])("after %s, the fallback answers, and every event names its model", async (_, fault) => {
  const { gateway, own, hosted } = await startBoth();
  own.fault = fault;
  const { events, response } = await gateway.stream();
  expect([answerOf(response), hosted.requests[0].model]).toEqual(["hosted", "small"]);
  expect(events.flatMap((event) => event.response?.model ?? [])).toEqual([
    "small",
    "small",
    "small",
  ]);
  expect(await ended(gateway, response.id)).toMatchObject({ model: "small" });
});

test.each([[400, "temperature must be at most 2"], [401, "Bad API key."], [404, "No such model."]])(
  "a %d is the client's to see",
  async (status, message) => {
    const { gateway, own, hosted } = await startBoth();
    own.fault = refusal(status, message);
    expect(await gateway.refused()).toMatchObject({ status });
    expect(hosted.requests).toEqual([]);
  },
);

test("an answer that breaks off is not begun again", async () => {
  const { gateway, own, hosted } = await startBoth();
  own.fault = cutAfter(chunk({ content: "Half of" }));
  expect((await gateway.stream()).response).toMatchObject({ status: "failed", model: "m" });
  expect(hosted.requests).toEqual([]);
});

test("while an upstream is set aside, requests go straight to its fallback", async () => {
  const { gateway, own } = await startBoth();
  own.fault = DOWN;
  for (const n of upTo(3)) {
    expect(await gateway.create({ input: `Question ${n}` })).toMatchObject({ model: "small" });
  }
  expect(own.requests).toHaveLength(1);
});

test.each(["before", "after"])(
  "every API names a fallback that takes over %s a tool",
  async (when) => {
    const modelOf = async (ask) => {
      const { gateway, own } = await startDying("done");
      if (when === "before") own.fault = DOWN;
      return await ask(gateway);
    };
    const lastChunk = async (gateway) => {
      const body = await (await chatOf(gateway).post({ stream: true })).text();
      return JSON.parse(body.split("\n\n").at(-3).slice("data: ".length));
    };
    for (
      const ask of [
        (gateway) => gateway.create(),
        async (gateway) => ended(gateway, (await gateway.create({ background: true })).id),
        (gateway) => chatOf(gateway).create(),
        lastChunk,
        (gateway) => messagesClientOf(gateway).create(),
      ]
    ) expect((await modelOf(ask)).model, String(ask)).toBe("small");
    // A Messages stream has a place for the model only at its start.
    const { message } = await modelOf((gateway) => messagesClientOf(gateway).stream());
    expect(message.model).toBe(when === "before" ? "small" : "m");
  },
);

test("a fallback's own fallback is next, and a ring of them ends", async () => {
  const last = await startModel([{ text: "last" }, DOWN]);
  const gateway = await startGateway({
    upstreams: {
      a: { url: [await deadUrl(), await deadUrl()], fallback: { upstream: "b", model: "big" } },
      b: { url: await deadUrl(), fallback: { upstream: "c" } },
      c: { url: last.url, aliases: { big: "big-2026" }, fallback: { upstream: "a" } },
    },
  });
  expect((await gateway.create()).model).toBe("big");
  expect(last.requests[0].model).toBe("big-2026");
  expect(await gateway.refused({ input: "Again" })).toMatchObject({ status: 503 });
});

describe("tenants", () => {
  test("a fallback serves only those who may use it", async () => {
    const { gateway, own, hosted } = await startBoth({ apiKeys, hosted: { tenants: ["ann"] } });
    own.fault = DOWN;
    for (const input of ["At first", "Once it is set aside"]) {
      expect(await gateway.refused({ input }, BOB)).toMatchObject({ status: 503 });
    }
    expect(hosted.requests).toEqual([]);
    expect(answerOf(await gateway.create({}, ANN))).toBe("hosted");
  });

  test("an upstream does not exist for the others, on any route", async () => {
    const paid = await startModel(() => ({ text: "paid" }), {
      models: [{ id: "large" }, { id: "m" }],
    });
    const free = await startModel(() => ({ text: "free" }));
    const gateway = await startGateway({
      apiKeys,
      upstreams: {
        paid: {
          url: paid.url,
          tenants: ["ann"],
          models: ["large", "m"],
          aliases: { best: "large" },
        },
        free: { url: free.url, models: ["m"] },
      },
    });
    const send = (path, headers, body) =>
      fetch(gateway.url + path, {
        headers,
        ...body && { method: "POST", body: JSON.stringify(body) },
      });
    const listed = async (headers) =>
      (await (await send("/v1/models", headers)).json()).data.map(({ id }) => id);
    expect([await listed(ANN), await listed(BOB)]).toEqual([["large", "m", "best"], ["m"]]);
    expect(await listed({ ...BOB, "anthropic-version": "2023-06-01" })).toEqual(["m"]);
    expect((await send("/v1/models/large", BOB)).status).toBe(404);

    const messages = [user("hi")];
    for (
      const [path, body] of Object.entries({
        "responses": { input: "hi" },
        "responses/compact": { input: "hi" },
        "responses/input_tokens": { input: "hi" },
        "chat/completions": { messages },
        "messages": { messages, max_tokens: 100 },
        "embeddings": { input: "hi" },
      })
    ) {
      const text = await (await send(`/v1/${path}`, BOB, { ...body, model: "best" })).text();
      expect(text, path).toContain("does not exist. The upstreams serve: m.");
    }
    expect(answerOf(await gateway.create({}, BOB))).toBe("free");
    expect(paid.requests).toEqual([]);
    expect(answerOf(await gateway.create({}, ANN))).toBe("paid");
  });
});

describe("the context is fitted again", () => {
  const history = upTo(20).flatMap((n) => [
    user(`Question ${n}. ${prose(300, n)}`),
    { role: "assistant", content: prose(300, n + 1) },
  ]).concat(user("The last question."));
  const script = (body) => isSummaryRequest(body) ? { text: "They talked." } : undefined;

  test("to a smaller window", async () => {
    const { gateway, own, hosted } = await startBoth({ script, hosted: { contextWindow: 4096 } });
    own.fault = DOWN;
    expect(answerOf(await gateway.create({ input: history }))).toBe("hosted");
    expect(wordsIn(own.requests[0])).toContain("Question 0.");
    expect(wordsIn(hosted.requests.at(-1))).toMatch(/They talked[^]*The last question/);
    expect(wordsIn(hosted.requests.at(-1))).not.toContain("Question 0.");
  });

  test.each(["stored", "sent back", "Chat"])("and only for the fallback: %s", async (how) => {
    const { gateway, own, hosted } = await startBoth({ script, hosted: { contextWindow: 4096 } });
    const items = [...history];
    let last;
    const take = async (fault, ...added) => {
      own.fault = fault;
      items.push(...added);
      if (how === "Chat") return items.push(await chatOf(gateway).answer({ messages: items }));
      last = await gateway.create(
        how === "stored" && last
          ? { input: added, previous_response_id: last.id }
          : { input: items, store: how === "stored" },
      );
      return items.push(...last.output);
    };
    const BUSY = refusal(429, "Too many requests.");
    await take(BUSY);
    const summaries = hosted.requests.filter(isSummaryRequest).length;
    await take(BUSY, user("And then?"));
    expect(hosted.requests.filter(isSummaryRequest)).toHaveLength(summaries);
    expect(wordsIn(hosted.requests.at(-1))).toMatch(/They talked[^]*And then/);
    await take(undefined, user("Why?"));
    expect(wordsIn(own.requests.at(-1))).toMatch(/^Question 0\.[^]*And then[^]*Why/);
  });

  test("to a larger one, when it is the summary that meets the outage", async () => {
    const { gateway, own, hosted } = await startBoth({ own: { contextWindow: 4096 } });
    own.fault = DOWN;
    const response = await gateway.create({ input: history });
    expect([own.requests.length, hosted.requests.length]).toEqual([1, 1]);
    expect(hosted.requests[0].messages).toHaveLength(history.length);
    expect(response.output).toMatchObject([{ type: "message" }]);
  });

  test.each([[false, true, 1], [true, false, 0]])(
    "from vision: %s to vision: %s",
    async (before, after, count) => {
      const { gateway, own, hosted } = await startBoth({
        own: { vision: before },
        hosted: { vision: after },
      });
      own.fault = DOWN;
      await gateway.create({
        input: [user([{ type: "input_image", image_url: await pngUrl(64) }])],
      });
      expect(imagesIn(own.requests[0])).toHaveLength(1 - count);
      expect(imagesIn(hosted.requests[0])).toHaveLength(count);
    },
  );

  test("from OpenAI's own tools and whole files, to functions and text", async () => {
    const { gateway, own, hosted } = await startBoth({
      own: { api: "responses", profile: "openai" },
      script: () => ({ calls: [{ name: "shell", arguments: { commands: ["ls"] } }] }),
    });
    own.fault = DOWN;
    const file_data = `data:application/pdf;base64,${
      pdfOf(["The tide is high."]).toString("base64")
    }`;
    const { response } = await gateway.stream({
      input: [user([{ type: "input_file", filename: "a.pdf", file_data }])],
      tools: [{ type: "shell" }],
    });
    expect(own.requests[0].tools).toEqual([{ type: "shell" }]);
    expect(JSON.stringify(own.requests[0])).toContain(file_data);
    expect(toolNamesIn(hosted.requests[0])).toEqual(["shell"]);
    expect(wordsIn(hosted.requests[0])).toContain("The tide is high.");
    expect(response.output).toMatchObject([{ type: "shell_call", action: { commands: ["ls"] } }]);
  });

  test("after a tool has run, with its result and its image, and the tool runs once", async () => {
    const image = imageBlock(await solid(1200, 1200).png().toBuffer());
    const { gateway, hosted, mcp } = await startDying(
      { content: [{ type: "text", text: `Start. ${prose(6000)} End.` }, image] },
      { hosted: { contextWindow: 4096, images: { maxEdge: 256 } } },
    );
    const { response } = await gateway.stream({ instructions: "Be brief." });
    expect([answerOf(response), mcp.calls.length]).toEqual(["hosted", 1]);
    const [sent] = hosted.requests;
    expect(sent.messages[0].content).toBe("Be brief.");
    expect(resultsIn(sent)).toEqual([
      expect.stringMatching(/^Start\.[^]*read_tool_output[^]*End\./),
    ]);
    expect(resultsIn(sent)[0].length).toBeLessThan(4 * 4096);
    const widthOf = (url) => Buffer.from(url.split(",")[1], "base64").readUInt32BE(16);
    expect(imagesIn(sent).map(widthOf)).toEqual([256]);
  });
});

test("an approved call runs once, and the fallback reads its result", async () => {
  const { gateway, hosted, mcp } = await startDying("paid");
  const tools = [mcpTool("s", { require_approval: "always" })];
  const asked = await gateway.create({ tools });
  const [{ id }] = itemsOf(asked, "mcp_approval_request");
  const input = [{ type: "mcp_approval_response", approval_request_id: id, approve: true }];
  await gateway.create({ tools, input, previous_response_id: asked.id });
  expect([mcp.calls.length, hosted.requests.map(resultsIn)]).toEqual([1, [["paid"]]]);
});

test.each([
  ["has too little room", { input: prose(9000) }, undefined],
  ["refused the request.*Bad API key", {}, refusal(401, "Bad API key.")],
  [
    "refused the request.*No such model",
    {},
    raw({ error: { message: "No such model.", code: 404 } }),
  ],
])("a client is told to try again if the fallback %s", async (why, body, fault) => {
  const { gateway, own, hosted } = await startBoth({ hosted: { contextWindow: 4096 } });
  own.fault = DOWN;
  hosted.fault = fault;
  // The second request goes straight to the fallback.
  for (const stream of [false, true]) {
    const { status, code, message } = await gateway.refused({ ...body, stream });
    expect([status, code, message]).toEqual([503, "fallback_failed", expect.stringMatching(why)]);
  }
});

test("a fallback that cannot take the request leaves the upstream's own error", async () => {
  const { gateway, own } = await startBoth({ own: { api: "responses", profile: "openai" } });
  own.fault = DOWN;
  const input = [user([{ type: "input_file", file_id: "file-uploadedThere" }])];
  expect(await gateway.refused({ input })).toMatchObject({ status: 503 });
});

describe("signatures go only to their issuer", () => {
  const signedCall = (by, name) =>
    raw(
      chunk({ reasoning_details: [{ type: "reasoning.encrypted", data: `thought-of-${by}` }] }),
      chunk({
        tool_calls: [{
          index: 0,
          id: `call_${by}`,
          function: { name, arguments: "{}" },
          extra_content: { google: { thought_signature: `call-of-${by}` } },
        }],
      }, "tool_calls"),
      "[DONE]",
    );
  const signaturesIn = (body) => JSON.stringify(body).match(/(thought|call)-of-\w+/g)?.sort() ?? [];

  test.each([true, false])("within a response and after it, with store: %s", async (store) => {
    const BUSY = refusal(429, "Too many requests.");
    const mcp = await startMcp({ act: () => "done" });
    const own = await startModel([signedCall("own", "s__act"), BUSY, BUSY, { text: "own" }]);
    const hosted = await startModel([signedCall("hosted", "f"), { text: "hosted" }]);
    const gateway = await startGateway({
      upstreams: { own: { url: own.url, fallback: FALLBACK }, hosted: { url: hosted.url } },
      mcpServers: { s: { url: mcp.url, attach: true } },
    });
    const input = [user("Act.")];
    const take = async (...added) => {
      const fields = {
        store,
        tools: [functionTool("f")],
        include: ["reasoning.encrypted_content"],
      };
      input.push(...added);
      input.push(...(await gateway.create({ input, ...fields })).output);
    };
    await take();
    await take({ type: "function_call_output", call_id: "call_hosted", output: "ok" });
    await take(user("Thanks."));

    const [ofOwn, ofHosted] = ["own", "hosted"].map((by) => [`call-of-${by}`, `thought-of-${by}`]);
    expect(own.requests.map(signaturesIn)).toEqual([[], ofOwn, ofOwn, ofOwn]);
    expect(hosted.requests.map(signaturesIn)).toEqual([[], ofHosted]);
  });
});
