import { Effect, Layer } from "effect";
import { describe, expect, test } from "vitest";
import { CallDecision, McpClients } from "../../src/mod.ts";
import { prose, startStrict, wordsIn } from "../context/strict_model.ts";
import { approvalResponse, expectPrefix } from "../history/support.ts";
import { user } from "../support/chat.ts";
import { functionTool, itemsOf, mcpTool, startWithModel } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { calling, DONE, startMcp, startWithTools } from "../support/mcp.ts";
import { APIS, imagesIn, resultsIn, toolNamesIn } from "../support/model.ts";
import { pdfOf } from "../support/pdfs.ts";
import {
  CLIENTS,
  inTurn,
  link,
  reading,
  returning,
  serving,
  text,
  withoutSeals,
} from "./support.ts";

const URI = "tides://brest";
const find = returning(link(URI, { description: "Tide tables" }));
const FIND = calling("find");
const HOW = "[To open a linked resource, call read_resource with its URI.]";
const NOT_LINKED = /^\[The tool call failed.\]\s+'.*' is not among the resources that/;

const lastResult = (model) => resultsIn(model.requests.at(-1)).at(-1);

/** One response that finds the link and opens it. */
async function read(readResource, config = {}, more = []) {
  const script = inTurn(FIND, reading(URI), ...more, DONE);
  const started = await startWithTools(script, { find }, { mcp: { readResource }, ...config });
  const { response } = await started.gateway.stream();
  return { ...started, item: itemsOf(response, "mcp_call")[1], seen: lastResult(started.model) };
}

test.each(APIS)("a model on a %s upstream opens a link", async (api) => {
  const { reads, readResource } = serving();
  const { model, item, seen } = await read(readResource, { api });
  const [first, second] = model.requests;
  expect(toolNamesIn(first)).toEqual(["s__find", "read_tool_output", "read_resource"]);
  expectPrefix(first, second);
  expect(resultsIn(second)).toEqual([`[It](${URI})\nTide tables\n${HOW}`]);
  expect(reads).toEqual([URI]);
  expect(seen).toBe(`[Resource](${URI})\n[The file 'brest':]\nNoon.`);
  expect(item).toMatchObject({
    server_label: "sluice",
    name: "read_resource",
    output: `[Resource](${URI})\nNoon.`,
  });
});

describe("what is offered", () => {
  test("a server without resources brings no tool and no note", async () => {
    const { gateway, model } = await startWithTools([FIND, DONE], { find });
    await gateway.create();
    expect(toolNamesIn(model.requests[0])).toEqual(["s__find", "read_tool_output"]);
    expect(lastResult(model)).toBe(`[It](${URI})\nTide tables`);
  });

  test("nor does one whose tools are all left out", async () => {
    const config = { mcp: serving(), server: { allowedTools: ["other"] } };
    const { gateway, model } = await startWithTools([DONE], { find }, config);
    await gateway.create();
    expect(toolNamesIn(model.requests[0])).toEqual([]);
  });

  test("the note names the tool by its alias, if the client has taken its name", async () => {
    const { gateway, model } = await startWithTools([FIND, DONE], { find }, { mcp: serving() });
    await gateway.create({ tools: [functionTool("read_resource")] });
    expect(toolNamesIn(model.requests[0])).toContain("sluice__read_resource");
    expect(lastResult(model)).toContain("call sluice__read_resource with");
  });
});

describe("which URIs open", () => {
  async function open(content, ...uris) {
    const mcp = serving();
    const script = [FIND, reading(...uris), DONE];
    const { gateway, model } = await startWithTools(script, { find: returning(...content) }, {
      mcp,
    });
    await gateway.create({ input: "Open [It](tides://from-user)" });
    const [shown, ...results] = resultsIn(model.requests.at(-1));
    return { shown, results, reads: mcp.reads };
  }

  test("no other than a linked one reaches the server", async () => {
    const hidden = link("tides://hidden", { annotations: { audience: ["user"] } });
    const content = [link(URI), text("[It](tides://in-text)"), hidden];
    const others = [`${URI}/..`, "tides://", "tides://from-user", "tides://in-text", hidden.uri];
    const { results, reads } = await open(content, ...others);
    expect(results).toEqual(others.map(() => expect.stringMatching(NOT_LINKED)));
    expect(reads).toEqual([]);
  });

  test.each([undefined, "", {}])("the argument %j is explained", async (uri) => {
    expect((await open([link(URI)], uri)).results[0]).toContain("Give the 'uri' of a link");
  });

  test("the server gets its own URI, however the link had to be escaped", async () => {
    const [given, escaped] = ["file:///a (1).txt", "file:///a%20%281%29.txt"];
    const { shown, reads } = await open([link(given)], escaped, given);
    expect(shown).toContain(`(${escaped})`);
    expect(reads).toEqual([given, given]);
  });

  test("an embedded resource can be read again, and needs no note", async () => {
    const embedded = { type: "resource", resource: { uri: URI, text: "Old." } };
    const { shown, reads } = await open([embedded], URI);
    expect(shown).toBe(`[Resource](${URI})\n[The file 'brest':]\nOld.`);
    expect(reads).toEqual([URI]);
  });

  test("a resource that has been read links to its own parts", async () => {
    const readResource = (uri) => [{ uri: `${uri}/a`, text: `In ${uri}` }];
    const { seen } = await read(readResource, {}, [reading(`${URI}/a`)]);
    expect(seen).toContain(`In ${URI}/a`);
  });

  test("a link that is too long, or is one too many, says that it cannot be opened", async () => {
    const long = `tides://${"a.".repeat(1024)}`;
    const many = Array.from({ length: 1000 }, (_, n) => `t:${n}`);
    const { shown, reads } = await open(
      [long, ...many].map((uri) => link(uri)),
      long,
      "t:0",
      "t:999",
    );
    expect(shown).toContain(`[It](${long}) (cannot be opened)\n[It](t:0)\n`);
    expect(shown).toContain("[It](t:999) (cannot be opened)");
    expect(reads).toEqual(["t:0"]);
  });

  test("a conversation forgets its oldest links when it has too many", async () => {
    const mcp = serving();
    const find = ({ page }) => ({
      content: Array.from({ length: 800 }, (_, n) => link(`t:${page}/${n}`)),
    });
    const pages = [0, 1, 2, 3, 4, 5].map((page) => calling(["find", { page }]));
    const script = [...pages, reading("t:0/0", "t:2/0"), DONE, reading("t:0/1", "t:2/1"), DONE];
    const { gateway } = await startWithTools(script, { find }, { mcp });
    await gateway.create({ previous_response_id: (await gateway.create()).id });
    expect(mcp.reads).toEqual(["t:2/0", "t:2/1"]);
  });

  test("another conversation's link does not open", async () => {
    const mcp = serving();
    const script = [FIND, DONE, reading(URI), DONE];
    const { gateway, model } = await startWithTools(script, { find }, { mcp });
    await gateway.create();
    await gateway.create();
    expect(lastResult(model)).toMatch(NOT_LINKED);
    expect(mcp.reads).toEqual([]);
  });

  test("an item's own text opens nothing, since a client can write it", async () => {
    const mcp = serving();
    const script = [FIND, DONE, reading(URI), DONE];
    const { gateway, model } = await startWithTools(script, { find }, { mcp });
    const say = withoutSeals(gateway);
    await say("Find it.");
    await say("Open it.");
    expect(resultsIn(model.requests.at(-1)))
      .toEqual([`[It](${URI})\nTide tables`, expect.stringMatching(NOT_LINKED)]);
    expect(mcp.reads).toEqual([]);
  });
});

describe("which server is asked", () => {
  const from = (label) => ({ calls: [{ name: `${label}__find` }] });

  async function startTwo(script) {
    const [a, b] = [serving("From a."), serving("From b.")];
    const [first, second] = await Promise.all([a, b].map((mcp) => startMcp({ find }, mcp)));
    const mcpServers = { a: { url: first.url }, b: { url: second.url } };
    return { a, b, mcpServers, ...await startWithModel(script, { mcpServers }) };
  }
  const BOTH = [mcpTool("a"), mcpTool("b")];

  test("the one that gave the link, and of two the latest", async () => {
    const script = [from("a"), reading(URI), from("b"), reading(URI), DONE];
    const { gateway, model, a, b } = await startTwo(script);
    await gateway.create({ tools: BOTH });
    const [, first, , second] = resultsIn(model.requests.at(-1));
    expect(first).toMatch(/^\[Resource\].*From a\.$/s);
    expect(second).toMatch(/^\[Several servers have linked.*the latest, 'b'\.\].*From b\.$/s);
    expect([a.reads, b.reads]).toEqual([[URI], [URI]]);
  });

  test.each([
    ["is not in the request", () => [mcpTool("a")]],
    ["has lost its label to another", ({ a }) => [mcpTool("b", { server_url: a.url })]],
  ])("none, if that one %s", async (_, toolsOf) => {
    const script = [from("a"), from("b"), DONE, reading(URI), DONE];
    const { gateway, model, a, b, mcpServers } = await startTwo(script);
    const { id } = await gateway.create({ tools: BOTH });
    await gateway.create({ tools: toolsOf(mcpServers), previous_response_id: id });
    expect(lastResult(model)).toContain("then called 'b', is not available in this request.");
    expect([a.reads, b.reads]).toEqual([[], []]);
  });

  test("a configured server is the same under another label", async () => {
    const { gateway, a, mcpServers } = await startTwo([from("a"), DONE, reading(URI), DONE]);
    const { id } = await gateway.create({ tools: BOTH });
    const tools = [mcpTool("renamed", { server_url: mcpServers.a.url })];
    await gateway.create({ tools, previous_response_id: id });
    expect(a.reads).toEqual([URI]);
  });

  test("two servers at one address are told apart", async () => {
    const readResource = (uri, { requestInfo }) => [{ uri, text: requestInfo.headers["x-who"] }];
    const { url } = await startMcp({ find }, { readResource });
    const mcpServers = {
      a: { url, attach: true, headers: { "x-who": "ann" } },
      b: { url, attach: true, headers: { "x-who": "bob" } },
    };
    const { gateway, model } = await startWithModel([from("b"), reading(URI), DONE], {
      mcpServers,
    });
    await gateway.create();
    expect(lastResult(model)).toMatch(/\nbob$/);
  });
});

describe.each(Object.entries(CLIENTS))("with %s", (_, clientOf) => {
  test("a later turn opens the link, and keeps the prefix", async () => {
    const script = [FIND, DONE, reading(URI), DONE];
    const { gateway, model } = await startWithTools(script, { find }, { mcp: serving() });
    const say = clientOf(gateway);
    await say("Find it.");
    await say("Open it.");
    expectPrefix(model.requests[1], model.requests[2]);
    expect(lastResult(model)).toContain("Noon.");
  });

  test("the link outlasts the summary of its turn", async () => {
    const mcp = serving();
    const script = (body, position) =>
      position === 0 ? FIND : wordsIn(body).endsWith("Open it.") ? reading(URI) : DONE;
    const { gateway, answered } = await startStrict(script, { tools: { find }, mcp });
    const say = clientOf(gateway);
    for (let turn = 0; turn < 8; turn++) await say(prose(1500, turn));
    expect(JSON.stringify(answered.at(-1))).not.toContain(URI);
    await say("Open it.");
    expect(mcp.reads).toEqual([URI]);
  });
});

describe("in a later turn", () => {
  test("the link outlasts two compactions", async () => {
    const mcp = serving();
    const summary = { text: "Tides." };
    const script = [FIND, DONE, summary, summary, reading(URI), DONE];
    const { gateway } = await startWithTools(script, { find }, { mcp });
    const compact = async (items) => {
      const input = [...items, user("Go on."), { type: "compaction_trigger" }];
      return itemsOf(await gateway.create({ input, store: false }), "compaction");
    };
    const { output } = await gateway.create({ store: false });
    const compacted = await compact(await compact([user("hi"), ...output]));
    await gateway.create({ input: [...compacted, user("Open it.")], store: false });
    expect(mcp.reads).toEqual([URI]);
  });

  test("the link opens from a stored history that is loaded as outlines", async () => {
    const mcp = serving();
    const find = returning(text("and so on. ".repeat(90_000)), link(URI));
    const script = [calling(...Array(5).fill("find")), DONE, reading(URI), DONE];
    const { gateway } = await startWithTools(script, { find }, { mcp });
    await gateway.create({ previous_response_id: (await gateway.create()).id });
    expect(mcp.reads).toEqual([URI]);
  });

  test("a seal that has to be short keeps only a result's first links", async () => {
    const mcp = serving();
    const find = returning(...Array.from({ length: 800 }, (_, n) => link(`t:${n}`)));
    const script = [FIND, reading("t:700"), DONE, reading("t:0", "t:701"), DONE];
    const limits = { requestSize: "64KiB" };
    const { gateway } = await startWithTools(script, { find }, { mcp, limits });
    const say = CLIENTS["sealed items sent back"](gateway);
    await say("Find it.");
    await say("Open it.");
    expect(mcp.reads).toEqual(["t:700", "t:0"]);
  });

  test("the link of an approved call opens unasked, with only the answer sent back", async () => {
    const mcp = serving();
    const { gateway } = await startWithTools([FIND, DONE, reading(URI), DONE], { find }, { mcp });
    const fields = { tools: [mcpTool("s", { require_approval: "always" })], store: false };
    const [request] = itemsOf(await gateway.create(fields), "mcp_approval_request");
    const input = [user("hi"), approvalResponse(request)];
    await gateway.create({ ...fields, input });
    input.push({ role: "assistant", content: "Done." }, user("Open it."));
    await gateway.create({ ...fields, input });
    expect(mcp.reads).toEqual([URI]);
  });
});

describe("what is read is a result like any other", () => {
  const blob = (bytes, mimeType) => (uri) => [{ uri, mimeType, blob: bytes.toString("base64") }];

  test("long text is cut, and read_tool_output has the rest", async () => {
    const { readResource } = serving(`${prose(30_000)} NEEDLE ${prose(30_000)}`);
    const search = (body) => {
      const [, id] = /with the id (\w+)/.exec(resultsIn(body).at(-1));
      return { calls: [{ name: "read_tool_output", arguments: { id, search: "needle" } }] };
    };
    const { model, seen } = await read(readResource, {}, [search]);
    const cut = resultsIn(model.requests.at(-1))[1];
    expect(cut.length).toBeLessThanOrEqual(32 * 1024);
    expect(cut).not.toContain("NEEDLE");
    expect(seen).toContain("NEEDLE");
  });

  test("an image is fitted", async () => {
    const { model, seen } = await read(blob(await solid(3000, 2000).png().toBuffer(), "image/png"));
    expect(imagesIn(model.requests.at(-1))).toHaveLength(1);
    expect(seen).toMatch(/3000.2000/);
  });

  test("a PDF is read", async () => {
    const { seen } = await read(blob(pdfOf(["High tide is at noon."]), "application/pdf"));
    expect(seen).toContain("High tide is at noon.");
  });

  test("credentials are redacted, and a link that held one cannot be opened", async () => {
    const token = "SECRET-0123456789";
    const readResource = (uri) => [{ uri: `${uri}/${token}`, text: `You sent ${token}` }];
    const server = { headers: { authorization: `Bearer ${token}` } };
    const { model, item, seen } = await read(readResource, { server }, [
      reading(`${URI}/<redacted>`),
    ]);
    expect(item.output).toContain("You sent <redacted>");
    expect(JSON.stringify([model.requests, item])).not.toContain("SECRET");
    expect(seen).toMatch(NOT_LINKED);
  });

  test("the server's error is a failed call", async () => {
    const gone = () => Promise.reject(Object.assign(new Error("It is gone."), { code: -32002 }));
    const { item, seen } = await read(gone);
    expect(item.error).toMatchObject({ type: "mcp_protocol_error", code: -32002 });
    expect(seen).toContain("It is gone.");
  });

  test("a server that does not answer times out", async () => {
    const { item } = await read(() => new Promise(() => {}), { server: { timeout: "1s" } });
    expect(item.error).toMatchObject({ code: -32001 });
  });

  test("it counts towards max_tool_calls", async () => {
    const mcp = serving();
    const script = [FIND, reading(URI), reading(URI), DONE];
    const { gateway, model } = await startWithTools(script, { find }, { mcp });
    await gateway.create({ max_tool_calls: 2 });
    expect(lastResult(model)).toContain("max_tool_calls");
    expect(mcp.reads).toEqual([URI]);
  });

  test("it waits for an earlier call that may change the resource", async () => {
    let content = "Old.";
    const write = () => new Promise((done) => setTimeout(() => done(content = "New."), 100));
    const both = { calls: [...calling("write").calls, ...reading(URI).calls] };
    const mcp = { readResource: (uri) => [{ uri, text: content }] };
    const { gateway, model } = await startWithTools([FIND, both, DONE], { find, write }, { mcp });
    await gateway.create();
    expect(lastResult(model)).toMatch(/\nNew\.$/);
  });
});

describe("in an application", () => {
  test.each([
    [CallDecision.run, [URI], /Noon/],
    [CallDecision.refuse("Not today."), [], /refused.*Not today\./],
    [CallDecision.ask, [], /needs the user's approval, which cannot be asked for here/],
  ])("beforeCall is told the server and the URI, and answers %j", async (decision, sent, shown) => {
    const { reads, readResource } = serving();
    const asked = [];
    const beforeCall = (call) =>
      Effect.sync(() => (asked.push(call), call.tool.resource ? decision : CallDecision.run));
    const { seen } = await read(readResource, { options: { beforeCall } });
    expect(asked[1]).toMatchObject({
      tool: { source: "config", label: "s", name: "read_resource", readOnly: true, resource: URI },
      arguments: { uri: URI },
    });
    expect(reads).toEqual(sent);
    expect(seen).toMatch(shown);
  });

  test("a link from the same turn cannot be opened past the policy", async () => {
    const mcp = serving();
    const both = { calls: [...FIND.calls, ...reading(URI).calls] };
    const options = { beforeCall: () => Effect.succeed(CallDecision.run) };
    const { gateway, model } = await startWithTools([both, DONE], { find }, { mcp, options });
    await gateway.create();
    expect(lastResult(model)).toMatch(NOT_LINKED);
  });

  test("an McpClients with only the released members gets no read_resource", async () => {
    const released = Effect.map(
      McpClients,
      ({ listTools, ping, callTool }) => ({ listTools, ping, callTool }),
    );
    const options = { services: Layer.effect(McpClients, released) };
    const { model, seen } = await read(serving().readResource, { options });
    expect(toolNamesIn(model.requests[0])).not.toContain("read_resource");
    expect(seen).toContain("Unknown tool 'read_resource'");
  });
});
