import { Effect, FastCheck as fc, Layer } from "effect";
import { describe, expect, test } from "vitest";
import { textPart } from "../../src/domain/conversation/context.ts";
import { referToText, resolveParts, sentViews } from "../../src/domain/conversation/sent_parts.ts";
import { Upstream } from "../../src/mod.ts";
import { startStrict } from "../context/strict_model.ts";
import { deadUrl, fleetOf, startReplicas, upTo } from "../replicas/support.ts";
import {
  functionTool,
  itemsOf,
  mcpTool,
  startGateway,
  startWithModel,
} from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { calling, DONE, imageBlock, READ_ONLY, startMcp, startWithTools } from "../support/mcp.ts";
import { APIS, imagesIn, refusal, startModel, toolNamesIn } from "../support/model.ts";
import { searching, startWithMany, using } from "../tool_search/support.ts";
import { inspectionOf, lines, recordedResults, resultsById } from "./support.ts";

const picture = async (width, height, colour) => ({
  content: [imageBlock(await solid(width, height, colour).png().toBuffer())],
});

/** Holds every round's record to the request that the server answered in that round. */
async function expectAsSent(gateway, response, answered) {
  const inspection = await inspectionOf(gateway, response);
  expect(inspection.rounds).toHaveLength(answered.length);
  const tools = new Set();
  for (const [at, body] of answered.entries()) {
    expect(await recordedResults(gateway, inspection, at + 1)).toEqual(resultsById(body));
    const { addedTools, removedTools, images } = inspection.rounds[at].prompt;
    for (const name of addedTools) tools.add(name);
    for (const name of removedTools) tools.delete(name);
    expect(tools).toEqual(new Set(toolNamesIn(body)));
    expect(images).toBe(imagesIn(body).length);
  }
  return inspection;
}

/** A script that notes the requests which it answers. `refuse` may give an error in their place. */
function answering(turns, refuse = () => undefined) {
  const answered = [];
  return { answered, script: (body) => refuse(body) || turns[answered.push(body) - 1] };
}

const viewsOf = ({ rounds, exchanges }, at) =>
  sentViews(rounds, exchanges[at].id, exchanges[at].result);

describe.each(APIS)("with a %s upstream, the record equals the requests", (api) => {
  test("when an image does not fit the window", async () => {
    const { gateway, model } = await startWithTools([calling("look"), DONE], {
      look: () => picture(3000, 2000),
    }, { api, upstream: { contextWindow: 4096 } });
    const inspection = await expectAsSent(gateway, await gateway.create(), model.requests);
    expect(model.requests.flatMap(imagesIn)).toEqual([]);
    expect(inspection.rounds[1].shrinks.map(({ effect }) => effect))
      .toEqual([{ documents: 0, cleared: 0, shortened: 0, images: 1 }]);
  });

  test("when the server refuses images", async () => {
    const { script, answered } = answering(
      [calling("look"), DONE],
      (body) =>
        imagesIn(body).length > 0 && refusal(400, "This model does not support image input."),
    );
    const { gateway } = await startWithTools(script, { look: () => picture(64, 64) }, { api });
    const inspection = await expectAsSent(gateway, await gateway.create(), answered);
    expect(viewsOf(inspection, 0)).toMatchObject([{ round: 2, media: [] }]);
    expect(inspection.rounds[1].requests).toEqual([
      { upstream: "local", model: "m", error: expect.stringContaining("does not support image") },
      { upstream: "local", model: "m" },
    ]);
  });

  test("when an image is fitted again after a refusal", async () => {
    const seen = new Set();
    const { script, answered } = answering([calling("look"), DONE], (body) => {
      const [url] = imagesIn(body);
      if (url) seen.add(url);
      return url === [...seen][0] && url &&
        refusal(400, "image dimensions exceed max allowed size: 500 pixels");
    });
    const { gateway } = await startWithTools(script, { look: () => picture(900, 600) }, { api });
    const inspection = await expectAsSent(gateway, await gateway.create(), answered);
    expect(seen.size).toBe(2);
    expect(viewsOf(inspection, 0)[0].media).toHaveLength(1);
  });

  test("when five large results come at once", async () => {
    const script = [calling(...upTo(5).map((n) => ["read", { n }])), DONE];
    const { gateway, model } = await startWithTools(script, {
      read: { ...READ_ONLY, run: ({ n }) => lines(450, n) },
    }, { api, upstream: { contextWindow: 4096 } });
    const { rounds } = await expectAsSent(gateway, await gateway.create(), model.requests);
    expect(rounds[1].shrinks[0].effect).toMatchObject({ cleared: 0, shortened: 5 });
    expect(JSON.stringify(rounds)).not.toContain("the heron stood");
  });

  test("as results are cleared, images removed and turns summarised", async () => {
    let round = 0;
    const turn = (n) => ({ text: lines(n % 5 * 9), ...calling([n % 3 ? "read" : "look", { n }]) });
    const { gateway, answered } = await startStrict(() => round < 23 ? turn(round++) : DONE, {
      api,
      limits: { rounds: 30 },
      tools: { read: ({ n }) => lines(60, n), look: ({ n }) => picture(64 + n, 64) },
    });
    const inspection = await expectAsSent(gateway, await gateway.create(), answered);
    const views = inspection.exchanges.flatMap((_, at) => viewsOf(inspection, at));
    expect(views.some(({ text }) => text.startsWith("[Cleared"))).toBe(true);
    expect(views.some(({ text }) => text.includes("An image was removed"))).toBe(true);
    expect(views.some(({ isLeftOut }) => isLeftOut)).toBe(true);
  });

  test("when Sluice adds a note to a result, or refuses a call", async () => {
    const script = [...upTo(4).map(() => calling("look")), calling("unknown"), DONE];
    const { gateway, model } = await startWithTools(script, { look: () => "Nothing" }, { api });
    const inspection = await expectAsSent(gateway, await gateway.create(), model.requests);
    expect(viewsOf(inspection, 3)[0].text).toMatch(/^Nothing\n\[/);
  });
});

test("the record grows in step with the rounds", async () => {
  const sizeAfter = async (count) => {
    const script = [...upTo(count).map((n) => calling(["read", { n }])), DONE];
    const { gateway } = await startWithTools(script, { read: ({ n }) => lines(40, n) }, {
      limits: { rounds: 100 },
    });
    return JSON.stringify((await inspectionOf(gateway, await gateway.create())).rounds).length;
  };
  const [short, long] = [await sizeAfter(10), await sizeAfter(40)];
  expect(long).toBeLessThan(short * 4.2);
  expect(long / 40).toBeLessThan(lines(40).length / 2);
});

test("a result that waited for the next turn is recorded there", async () => {
  const tools = { look: { ...READ_ONLY, run: () => picture(64, 64) }, send: () => "Sent" };
  const { gateway, model } = await startWithTools([calling("look", "send"), DONE], tools, {
    server: { requireApproval: { always: { tool_names: ["send"] } } },
  });
  const first = await gateway.create({ tools: [mcpTool("s")] });
  expect(viewsOf(await inspectionOf(gateway, first), 0)).toEqual([]);

  const [{ id }] = itemsOf(first, "mcp_approval_request");
  const second = await gateway.create({
    previous_response_id: first.id,
    tools: [mcpTool("s")],
    input: [{ type: "mcp_approval_response", approval_request_id: id, approve: true }],
  });
  const { rounds } = await inspectionOf(gateway, second);
  const [look, send] = resultsById(model.requests[1]).values();
  expect(rounds[1].prompt.results.map(({ earlier }) => earlier)).toEqual(["s / look", undefined]);
  const exchanges = [{ id: "0", call: { callId: "look" }, result: [] }];
  expect((await recordedResults(gateway, { rounds, exchanges }, 2)).get("look")).toEqual(look);
  expect(send.text).toBe("Sent");
});

test("a client's result is recorded only if it was not sent as it came", async () => {
  const { gateway, model } = await startWithModel(() => DONE, {
    upstream: { contextWindow: 4096 },
  });
  const turn = (call_id, output) => [
    { type: "function_call", call_id, name: "read", arguments: "{}" },
    { type: "function_call_output", call_id, output },
  ];
  const input = [
    { role: "user", content: "Read" },
    ...turn("a", "Short"),
    ...turn("b", lines(2000)),
  ];
  const send = async (input) =>
    (await inspectionOf(
      gateway,
      await gateway.create({ input, tools: [functionTool("read")], truncation: "auto" }),
    )).rounds;

  expect((await send(input.slice(0, 3)))[0].prompt.results).toEqual([]);
  const rounds = await send(input);
  expect(rounds[0].prompt.results).toMatchObject([{ earlier: "read" }]);
  expect(sentViews(rounds, "0", [])[0].text).toBe(resultsById(model.requests[1]).get("b").text);
});

test("results are told apart when a model uses one call id again", async () => {
  const turn = (n) => ({ calls: [{ id: "call_0", name: "s__read", arguments: { n } }] });
  const { gateway } = await startWithTools([turn(1), turn(2), DONE], {
    read: ({ n }) => `Page ${n}`,
  });
  const inspection = await inspectionOf(gateway, await gateway.create());
  expect([viewsOf(inspection, 0), viewsOf(inspection, 1)])
    .toMatchObject([[{ round: 2, text: "Page 1" }], [{ round: 3, text: "Page 2" }]]);
});

test("a search's tools are recorded in the round that first offers them", async () => {
  const script = [searching("create invoice"), using("create_invoice"), DONE];
  const { gateway, answered } = await startWithMany(script);
  const { rounds } = await expectAsSent(gateway, await gateway.create(), answered);
  const { addedTools, deferredTools } = rounds[1].prompt;
  expect(addedTools).toContain("big__create_invoice");
  expect(rounds[0].prompt.deferredTools).toBe(96);
  expect(deferredTools).toBe(96 - addedTools.length);
});

test("each replica that was tried is recorded by its number, and never by its address", async () => {
  const replicas = await startReplicas(2);
  replicas[0].fault = refusal(503, "Loading the model.");
  replicas[1] = { url: await deadUrl() };
  const spare = await startModel([DONE]);
  const gateway = await startGateway({
    upstreams: {
      ...fleetOf(replicas, { models: ["m"], fallback: { upstream: "spare", model: "small" } }),
      spare: { url: spare.url, models: ["small"] },
    },
  });
  const { rounds } = await inspectionOf(gateway, await gateway.create());
  const { requests } = rounds[0];
  const tried = (replica, error) => ({ upstream: "fleet", model: "m", replica, error });
  expect(requests).toContainEqual(tried(0, expect.stringContaining("Loading the model.")));
  expect(requests).toContainEqual(tried(1, "The connection to the server failed."));
  expect(requests.at(-1)).toEqual({ upstream: "spare", model: "small", isFallback: true });
  expect(JSON.stringify(rounds)).not.toContain("127.0.0.1");
});

test("a round that no server accepts keeps what it sent, and says so", async () => {
  const script = (body) => resultsById(body).size > 0 ? refusal(401, "No.") : calling("look");
  const { gateway } = await startWithTools(script, { look: () => "A heron" });
  const inspection = await inspectionOf(gateway, (await gateway.stream()).response);
  expect(viewsOf(inspection, 0)).toMatchObject([{ round: 2, text: "A heron", isUnanswered: true }]);
});

test("an application's own Upstream is taken to send what it is given", async () => {
  const mcp = await startMcp({ look: () => picture(64, 64) });
  const own = Layer.effect(
    Upstream,
    Effect.map(Upstream, (upstream) => ({
      ...upstream,
      call: (route, request, { halt, patient, fitImages }) =>
        upstream.call(route, request, { halt, patient, fitImages }),
    })),
  );
  const { gateway, model } = await startWithModel([calling("look"), DONE], {
    api: "responses",
    mcpServers: { s: { url: mcp.url, attach: true } },
    options: { upstream: Layer.provide(own, Upstream.layer) },
  });
  const { rounds } = await expectAsSent(gateway, await gateway.create(), model.requests);
  expect(rounds[1].requests).toEqual([{ upstream: "local", model: "m" }]);
});

test("a reference gives its text back, whatever that shares with the stored one", () => {
  const text = fc.string({ unit: fc.constantFrom("a", "b", "\n", "😀", "😁", "aaaaaaaaaaaaaaaa") });
  fc.assert(
    fc.property(
      fc.array(text, { maxLength: 3 }),
      text,
      fc.nat(60),
      fc.nat(60),
      (texts, gap, a, b) => {
        const stored = texts.map(textPart);
        const sent = texts.join("\n").slice(0, a) + gap + texts.join("\n").slice(b);
        const part = JSON.parse(JSON.stringify(referToText(sent, stored)));
        expect(resolveParts([part], stored).text).toBe(sent);
      },
    ),
    { seed: 21, numRuns: 500 },
  );
});
