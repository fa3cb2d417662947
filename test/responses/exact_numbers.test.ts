import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { Effect, FastCheck as fc, Layer } from "effect";
import { describe, expect, onTestFinished, test } from "vitest";
import {
  asNumber,
  isObject,
  nestsDeeperThan,
  parseJson,
  parseJsonVerbatim,
  stringifyJson,
} from "../../src/domain/json.ts";
import { McpClients } from "../../src/mod.ts";
import { memoryMcpLayer } from "../../src/testing/mod.ts";
import { encodeAnswer } from "../../src/testing/scripted_upstream.ts";
import {
  ended,
  functionTool,
  itemsOf,
  mcpTool,
  startGateway,
  startWithModel,
} from "../support/gateway.ts";
import { calling, DONE } from "../support/mcp.ts";
import { APIS, raw, resultsIn } from "../support/model.ts";
import { connect } from "../support/socket.ts";
import { answerTo, PATH, SCHEMA } from "../support/verbatim_mcp.js";

const ID = "7301234567890123457";
const LONG = `{"id":${ID},"all":[-${ID},0.1234567890123456789012,1e400,1E-400,${"9".repeat(40)}]}`;
const ARGUMENTS = `${LONG.slice(0, -1)},"spelled":[1.0,19.90,1e3,-0]}`;

/** Serves `handler(request, response, bodyText)`, since parsing the body would round it. */
async function serveText(handler) {
  const server = createServer(async (request, response) =>
    handler(request, response, await text(request))
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

const EVENT_STREAM = { "content-type": "text/event-stream" };

/** A gateway in front of a scripted model that keeps the text of its requests in `sent`. */
async function start(script, { api = "chat", ...config } = {}) {
  const sent = [];
  const url = await serveText((request, response, body) => {
    if (request.method === "GET") return response.end('{"data":[{"id":"m"}]}');
    const turn = script[sent.push(body) - 1] ?? DONE;
    response.writeHead(200, EVENT_STREAM).end(turn.body ?? encodeAnswer(api, turn));
  });
  return { sent, gateway: await startGateway({ upstreams: { local: { url, api } }, ...config }) };
}

const overHttp = async (write) => ({
  url: await serveText((request, response, body) => {
    if (request.method !== "POST") return response.writeHead(405).end();
    const answer = answerTo(body);
    return answer ? write(response, answer) : response.writeHead(202).end();
  }),
});

const SERVERS = {
  stdio: () => ({ command: process.execPath, args: [PATH] }),
  "HTTP with JSON": () =>
    overHttp((response, answer) =>
      response.writeHead(200, { "content-type": "application/json" }).end(answer)
    ),
  "HTTP with an event of two lines, in pieces": () =>
    overHttp((response, answer) => {
      response.writeHead(200, EVENT_STREAM);
      const event = `id: ${ID}\r\ndata: ${answer.replace(",", ",\r\ndata: ")}\r\n\r\n`;
      for (const piece of event.match(/.{1,7}/gs)) response.write(piece);
      response.end();
    }),
  SSE: async () => {
    let stream;
    const endpoint = `/messages?session=a:${ID}`;
    const url = await serveText((request, response, body) => {
      if (request.method === "GET") {
        stream = response.writeHead(200, EVENT_STREAM);
        return stream.write(`event: endpoint\ndata: ${endpoint}\n\n`);
      }
      if (request.url !== endpoint) return response.writeHead(405).end();
      const answer = answerTo(body);
      if (answer) stream.write(`event: message\ndata: ${answer}\n\n`);
      response.writeHead(202).end();
    });
    return { url };
  },
};

const ECHOED = `Got ${ARGUMENTS}\n{"next":7301234567890123458}`;

describe("MCP", () => {
  test.each(Object.keys(SERVERS))("arguments, schemas and results over %s", async (kind) => {
    const { gateway, sent } = await start([calling(["echo", ARGUMENTS])], {
      mcpServers: { s: await SERVERS[kind]() },
    });
    const { response, body } = await gateway.stream({ tools: [mcpTool("s")] });
    expect(itemsOf(response, "mcp_call")).toMatchObject([{ arguments: ARGUMENTS, output: ECHOED }]);
    expect(resultsIn(JSON.parse(sent[1]))).toEqual([ECHOED]);
    const stored = await (await fetch(`${gateway.url}/v1/responses/${response.id}`)).text();
    for (const json of [sent[0], body, stored]) expect(json).toContain(SCHEMA);
  });

  test.each([true, false])("an approved call, with store: %s", async (store) => {
    const { gateway, sent } = await start([calling(["echo", ARGUMENTS])], {
      mcpServers: { s: await SERVERS["HTTP with JSON"]() },
    });
    const request = { store, tools: [mcpTool("s", { require_approval: "always" })] };
    const [asked] = itemsOf(await gateway.create(request), "mcp_approval_request");
    expect(asked.arguments).toBe(ARGUMENTS);
    const answer = { type: "mcp_approval_response", approval_request_id: asked.id, approve: true };
    // The second answer gets the result from the store.
    for (const round of [1, 2]) {
      await gateway.create({ ...request, input: [asked, answer] });
      expect(resultsIn(JSON.parse(sent[round]))).toEqual([ECHOED]);
    }
  });

  test("arguments that the model server sends as an object", async () => {
    const call = `{"index":0,"id":"c","function":{"name":"s__echo","arguments":${LONG}}}`;
    const turn = raw(`{"choices":[{"delta":{"tool_calls":[${call}]},"finish_reason":"stop"}]}`);
    const { gateway } = await start([turn], {
      mcpServers: { s: await SERVERS["HTTP with JSON"]() },
    });
    const [{ output }] = itemsOf(await gateway.create({ tools: [mcpTool("s")] }), "mcp_call");
    expect(output).toContain(`Got ${LONG}`);
  });

  test("a built-in tool's arguments, from the model and from the request", async () => {
    const turn = { calls: [{ name: "file_search", arguments: `{"query":"tide","id":${ID}}` }] };
    const { gateway, sent } = await start([turn], {
      mcpServers: { s: await SERVERS["HTTP with JSON"]() },
      builtinTools: { file_search: { server: "s", tool: "echo" } },
    });
    const tools = `[{"type":"file_search","filters":${LONG}}]`;
    await gateway.create(`{"model":"m","input":"hi","tools":${tools}}`);
    expect(resultsIn(JSON.parse(sent[1]))[0])
      .toContain(`Got {"query":"tide","id":${ID},"filters":${LONG}}`);
  });

  test("a program's own McpClients can write, read and change the arguments", async () => {
    const seen = [];
    const run = (args) => Effect.sync(() => `${args.id} ${typeof args.price} ${args.user}`);
    const wrap = (real) => ({
      ...real,
      callTool: (binding, call) => {
        seen.push(JSON.stringify(call.arguments), typeof call.arguments.price);
        return real.callTool(binding, { ...call, arguments: { ...call.arguments, user: "ann" } });
      },
    });
    const services = Layer.provideMerge(
      Layer.effect(McpClients, Effect.map(McpClients, wrap)),
      memoryMcpLayer({ s: { echo: { run } } }),
    );
    const script = [calling(["echo", `{"id":${ID},"price":2.50}`]), DONE];
    const { gateway } = await startWithModel(script, { options: { services } });
    const response = await gateway.create({ tools: [mcpTool("s")] });
    expect(seen).toEqual(['{"id":7301234567890124000,"price":2.5}', "number"]);
    expect(itemsOf(response, "mcp_call")).toMatchObject([{ output: `${ID} number ann` }]);
  });
});

describe("requests", () => {
  const PARAMETERS = `{"type":"object","properties":{"id":{"enum":[${ID}],"maximum":1e400}}}`;
  const body = (more = "") =>
    `{${more}"model":"m","input":"hi","seed":${ID},"temperature":0.69999999999999996,` +
    `"tools":[{"type":"function","name":"f","parameters":${PARAMETERS}}]}`;
  const expectExact = (sent) => {
    expect(sent).toContain(`"seed":${ID}`);
    expect(sent).toContain(PARAMETERS);
    expect(JSON.parse(sent).temperature).toBe(0.7);
  };

  test.each(APIS)("forwarded fields and schemas reach a %s server, and come back", async (api) => {
    const { gateway, sent } = await start([], { api });
    expect(await (await gateway.post(body())).text()).toContain(PARAMETERS);
    expectExact(sent[0]);
  });

  test("over a WebSocket", async () => {
    const { gateway, sent } = await start([]);
    const socket = await connect(gateway);
    const first = once(socket.ws, "message");
    socket.ws.send(body('"type":"response.create",'));
    await socket.response();
    expect(String(await first)).toContain(PARAMETERS);
    expectExact(sent[0]);
  });

  test("in the stored events of a background response", async () => {
    const { gateway, sent } = await start([]);
    const { id } = await gateway.create(body('"background":true,"stream":false,'));
    await ended(gateway, id);
    const events = await (await fetch(`${gateway.url}/v1/responses/${id}?stream=true`)).text();
    expect(events).toContain(PARAMETERS);
    expect(events).not.toContain("7301234567890124000");
    expectExact(sent[0]);
  });

  test("in an item that is stored, listed and sent again", async () => {
    const { gateway, sent } = await start([], { api: "responses" });
    const item = `{"type":"tool_search_call","call_id":"c","arguments":{"id":${ID}}}`;
    const input = `[{"role":"user","content":"hi"},${item}]`;
    const { id } = await gateway.create(`{"model":"m","input":${input}}`);
    const listed = await (await fetch(`${gateway.url}/v1/responses/${id}/input_items`)).text();
    await gateway.create({ previous_response_id: id });
    for (const json of [listed, ...sent]) expect(json).toContain(ID);
  });

  test("in what is sealed for the client to send back", async () => {
    const details = `"reasoning_details":[{"type":"reasoning.encrypted","data":"x","id":${ID}}]`;
    const delta =
      `{"reasoning":"Hm.",${details},"tool_calls":[{"id":"c","function":{"name":"f","arguments":"{}"}}]}`;
    const { gateway, sent } = await start([
      raw(`{"choices":[{"delta":${delta},"finish_reason":"stop"}]}`),
    ]);
    const request = {
      store: false,
      include: ["reasoning.encrypted_content"],
      tools: [functionTool("f")],
    };
    const { output } = await gateway.create(request);
    const result = { type: "function_call_output", call_id: "c", output: "Low" };
    await gateway.create({
      ...request,
      input: [{ role: "user", content: "hi" }, ...output, result],
    });
    expect(sent[1]).toContain(`"id":${ID}`);
  });

  test("a long number of the wrong kind is called a number", async () => {
    const { gateway } = await start([]);
    expect((await gateway.refused(`{"model":"m","metadata":{"a":${ID}}}`)).message).toContain(
      "got a number",
    );
    expect((await gateway.refused(ID)).message).toContain("but it is a number");
  });
});

describe("JSON", () => {
  const number = fc.stringMatching(
    /^-?(0|[1-9]\d{0,11}\d{0,11})(\.\d{1,12}\d{0,12})?([eE][+-]?\d{1,3})?$/,
  );

  test("any number is written back in its own digits, and a string stays a string", () => {
    fc.assert(
      fc.property(number, fc.string(), (digits, string) => {
        const json = `{"a":[${digits},${JSON.stringify(`${string}:${digits}`)}],"b":"${digits}"}`;
        expect(stringifyJson(parseJsonVerbatim(json))).toBe(json);
        expect(JSON.stringify(parseJson(json))).toBe(JSON.stringify(JSON.parse(json)));
      }),
      { seed: 1, numRuns: 500 },
    );
  });

  test("every number that JavaScript can hold stays an ordinary one", () => {
    fc.assert(
      fc.property(fc.double({ noNaN: true, noDefaultInfinity: true }), (value) => {
        expect(parseJson(`[${value}]`)).toEqual([Number(String(value))]);
      }),
      { seed: 1, numRuns: 500 },
    );
    expect(parseJson("[1.0,-1.1920928955078125e-07]")).toEqual([1, -1.1920928955078125e-7]);
  });

  test.each([ID, "9007199254740993", "1" + "0".repeat(21), "0.10000000000000001", "2e308"])(
    "%s is kept, and is read as a number",
    (digits) => {
      const value = parseJson(` ${digits}`);
      expect(stringifyJson([value])).toBe(`[${digits}]`);
      expect(asNumber(value) ?? Infinity).toBe(Number(digits));
      expect([isObject(value), nestsDeeperThan([value], 1)]).toEqual([false, false]);
    },
  );

  test("__proto__ stays a key, depth overflows nothing, and bad JSON stays bad", () => {
    const json = `{"__proto__":${ID},"a":{"__proto__":{"b":${ID}}}}`;
    const value = parseJson(json);
    expect(stringifyJson(value)).toBe(json);
    expect([Object.getPrototypeOf(value), value.a.b]).toEqual([Object.prototype, undefined]);
    const deep = parseJson("[".repeat(50_000) + ID + "]".repeat(50_000));
    expect(nestsDeeperThan(deep, 128)).toBe(true);
    for (const bad of [`{"a":1,${ID}:2}`, `[0${ID}]`]) expect(parseJson(bad)).toBeUndefined();
  });
});
