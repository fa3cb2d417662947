// The tools that Sluice runs for a Messages client: attached servers, `mcp_servers` and web search.
import { describe, expect, test } from "vitest";
import { turnsIn } from "../context/strict_model.ts";
import { typesOf } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { calling, DONE, imageBlock, startMcp } from "../support/mcp.ts";
import {
  assistant,
  CLAUDE_CODE,
  clientTool,
  resultsFor,
  textOfMessage,
  user,
} from "../support/messages.ts";
import { imagesIn, refusal, resultsIn, toolNamesIn } from "../support/model.ts";
import {
  SEARCH_TOOL,
  searching,
  text,
  THINKS,
  WAYS,
  withModel,
  withSearch,
  withTools,
} from "./support.ts";

const TIDE = { tide: ({ day }) => `Low on ${day}.` };
const tools = [clientTool("read")];
const thanks = (message) => [user("hi"), assistant(message), user("Thanks.")];
const toolset = (fields) => ({ type: "mcp_toolset", mcp_server_name: "s", ...fields });
const offeredIn = (body) => toolNamesIn(body).filter((name) => name !== "read_tool_output");

describe.each(Object.entries(WAYS))("a %s message", (_, ask) => {
  describe.each([
    ["a plain client", {}, {}, "text"],
    ["a client that asks for thinking", THINKS, {}, "thinking"],
    ["a client that names the server", { tools: [toolset()] }, {}, "mcp_tool_use"],
    [
      "Claude Code",
      { tools, thinking: { type: "adaptive", display: "omitted" } },
      CLAUDE_CODE,
      "thinking",
    ],
  ])("for %s", (_, body, headers, firstType) => {
    test("carries its tool rounds, so that the next prompt extends the last", async () => {
      const png = await solid(64, 48).png().toBuffer();
      const { client, model, mcp } = await withTools([
        { reasoning: "One.", ...calling(["tide", { day: 1 }]) },
        { reasoning: "Two.", text: "And now.", ...calling(["tide", { day: 2 }], "chart") },
        calling("unknown"),
        { reasoning: "Three.", text: "Low." },
        DONE,
      ], { ...TIDE, chart: () => ({ content: [imageBlock(png)] }) });
      const message = await ask(client, body, headers);
      expect(message.content[0].type).toBe(firstType);
      expect([textOfMessage(message), message.stop_reason]).toEqual(["And now.Low.", "end_turn"]);

      await ask(client, { ...body, messages: thanks(message) }, headers);
      const [last, next] = model.requests.slice(-2);
      expect(next.messages).toEqual([
        ...last.messages,
        { role: "assistant", content: "Low.", reasoning_content: "Three." },
        user("Thanks."),
      ]);
      expect([imagesIn(next).length, mcp.calls.length]).toEqual([1, 3]);
    });
  });

  test("keeps a round together that has calls for both the gateway and the client", async () => {
    const both = { calls: [{ name: "s__tide", arguments: { day: 1 } }, { name: "read" }] };
    const { client, model } = await withTools([both, DONE], TIDE);
    const message = await ask(client, { tools });
    expect(typesOf(message.content)).toEqual(["tool_use", "redacted_thinking"]);
    await ask(client, { tools, messages: [user("hi"), assistant(message), resultsFor(message)] });
    expect(turnsIn(model.requests[1]).map(({ role }) => role))
      .toEqual(["user", "assistant", "tool", "tool"]);
    expect(resultsIn(model.requests[1]).sort()).toEqual(["Low on 1.", "ok"]);
  });

  test("gives the usage of each round beside the sum", async () => {
    const { client } = await withTools([
      { ...calling("tide"), usage: { input: 100, output: 5 } },
      { ...DONE, usage: { input: 120, output: 2 } },
    ], TIDE);
    expect((await ask(client)).usage).toMatchObject({
      input_tokens: 220,
      output_tokens: 7,
      iterations: [
        { type: "message", input_tokens: 100, output_tokens: 5 },
        { type: "message", input_tokens: 120, output_tokens: 2 },
      ],
    });
  });

  test("shows the calls to a server in mcp_servers, which gets its token", async () => {
    const tokens = new Set();
    const mcp = await startMcp({
      ...TIDE,
      broken: () => ({ isError: true, content: [text("No.")] }),
    }, { intercept: ({ headers }) => void tokens.add(headers.authorization) });
    const { client, model } = await withModel(
      [calling(["tide", { day: 1 }], "broken"), DONE, DONE],
      {
        allowNet: [mcp.host],
      },
    );
    const body = {
      mcp_servers: [{ type: "url", name: "s", url: mcp.url, authorization_token: "secret" }],
      tools: [toolset()],
    };
    const message = await ask(client, body);
    const content = message.content.filter(({ type }) => type !== "redacted_thinking");
    expect(content).toMatchObject([
      { type: "mcp_tool_use", server_name: "s", name: "tide", input: { day: 1 } },
      { type: "mcp_tool_result", is_error: false, content: [text("Low on 1.")] },
      { type: "mcp_tool_use", name: "broken" },
      { type: "mcp_tool_result", is_error: true, content: [text("No.")] },
      text("Done."),
    ]);
    expect([...tokens]).toEqual(["Bearer secret"]);

    // A client that drops thinking blocks still has the results in these.
    await ask(client, { ...body, messages: thanks({ content }) });
    expect(resultsIn(model.requests[2])).toEqual(resultsIn(model.requests[1]));
  });

  test("shows a web search, whose results the model keeps", async () => {
    const { client, model, web } = await withSearch([searching("tide"), DONE, DONE]);
    const body = {
      tools: [{ ...SEARCH_TOOL, allowed_domains: ["tides.example"] }],
      tool_choice: { type: "tool", name: "web_search" },
    };
    const message = await ask(client, body);
    expect(message.content.slice(0, 2)).toMatchObject([
      { type: "server_tool_use", name: "web_search", input: { query: "tide" } },
      { content: [{ type: "web_search_result", url: "https://tides.example/oslo" }] },
    ]);
    expect(message.usage.server_tool_use.web_search_requests).toBe(1);
    expect(JSON.stringify(web.calls)).toContain('{"allowed_domains":["tides.example"]}');
    await ask(client, { tools: body.tools, messages: thanks(message) });
    expect(resultsIn(model.requests[2])).toEqual(["Low at six: https://tides.example/oslo"]);
  });
});

test("a search that fails says so, and max_uses stops further ones", async () => {
  const { client, web } = await withSearch(
    [searching("a"), searching("b"), DONE],
    () => ({ isError: true, content: [text("Down.")] }),
  );
  const { content } = await client.create({ tools: [{ ...SEARCH_TOOL, max_uses: 1 }] });
  expect(content[1].content)
    .toEqual({ type: "web_search_tool_result_error", error_code: "unavailable" });
  expect(web.calls).toHaveLength(1);
});

test.each([
  [{}, ["s__a", "s__b"]],
  [{ configs: { a: { enabled: false } } }, ["s__b"]],
  [{ default_config: { enabled: false }, configs: { a: { enabled: true } } }, ["s__a"]],
  [{ default_config: { enabled: false } }, []],
  [{ tools: [{ name: "b", input_schema: {} }] }, ["s__b"]],
])("the toolset %j offers %j, and never a tool that needs approval", async (fields, names) => {
  const { client, model } = await withTools([DONE], { a: () => "", b: () => "", pay: () => "" }, {
    server: { requireApproval: { always: { tool_names: ["pay"] } } },
  });
  await client.create({ tools: [toolset(fields)] });
  expect(offeredIn(model.requests[0])).toEqual(names);
});

test("a tool that is turned off does not run, even if the model calls it", async () => {
  const { client, mcp } = await withTools([calling("tide"), DONE], TIDE);
  await client.create({ tools: [toolset({ configs: { tide: { enabled: false } } })] });
  expect(mcp.calls).toEqual([]);
});

test("a request can do without attached servers", async () => {
  const { client, mcp } = await withTools(() => DONE, TIDE);
  await client.create({ tool_choice: { type: "none" } });
  await client.create({}, { "x-sluice-attach": "false" });
  expect(mcp.handshakes).toBe(0);
});

test("Claude Code's side requests get no attached tools", async () => {
  const { client, model } = await withSearch(() => DONE);
  for (const offered of [[], [SEARCH_TOOL], tools]) {
    await client.create({ tools: offered }, CLAUDE_CODE);
  }
  expect(model.requests.map(offeredIn)).toEqual([[], ["web_search"], ["read", "s__tide"]]);
});

test("Claude Code gets its own calls only after the results of the same round", async () => {
  const turn = { calls: [{ name: "read", arguments: { path: "a" } }, { name: "s__tide" }] };
  const { client } = await withTools([turn], TIDE);
  const { message: { content } } = await client.stream({ tools }, CLAUDE_CODE);
  expect(typesOf(content)).toEqual([
    "mcp_tool_use",
    "mcp_tool_result",
    "redacted_thinking",
    "tool_use",
  ]);
  expect(content[3].input).toEqual({ path: "a" });
});

test("a response that runs out of rounds is a paused turn", async () => {
  const { client } = await withTools(() => calling("tide"), TIDE, { limits: { rounds: 1 } });
  expect((await client.create()).stop_reason).toBe("pause_turn");
});

test("nothing is stored", async () => {
  const { client, gateway } = await withTools([calling("tide"), DONE], TIDE);
  const { id } = await client.create();
  expect((await fetch(`${gateway.url}/v1/responses/${id.replace("msg", "resp")}`)).status).toBe(
    404,
  );
});

describe("a request that is sent again", () => {
  const script = (answer = () => DONE) => (body) =>
    resultsIn(body).length === 0 ? calling("tide") : answer();

  test("after a failure runs no tool twice, whether or not it streams", async () => {
    let answer = refusal(403, "Broken.");
    const { client, mcp } = await withTools(script(() => answer), TIDE);
    const { message } = await client.stream({ tools }, CLAUDE_CODE);
    expect(typesOf(message.content))
      .toEqual(["mcp_tool_use", "mcp_tool_result", "redacted_thinking"]);
    expect(message.error.message).toContain("after a tool had run");
    const { status, headers } = await client.refused({ tools }, CLAUDE_CODE);
    expect([status, headers.get("x-should-retry")]).toEqual([424, "false"]);
    answer = DONE;
    expect(textOfMessage(await client.create({ tools }, CLAUDE_CODE))).toBe("Done.");
    expect(mcp.calls).toHaveLength(1);
  });

  test("by Claude Code is a repeat even after a whole answer, within one session and agent", async () => {
    const { client, mcp } = await withTools(script(), TIDE);
    const inSession = (user_id) => ({ tools, metadata: { user_id } });
    await client.stream(inSession("a"), CLAUDE_CODE);
    await client.create(inSession("a"), CLAUDE_CODE);
    expect(mcp.calls).toHaveLength(1);
    await client.create(inSession("b"), CLAUDE_CODE);
    await client.create(inSession("a"), { ...CLAUDE_CODE, "x-claude-code-agent-id": "1" });
    expect(mcp.calls).toHaveLength(3);
  });

  test.each([0, 1, 2])(
    "by Claude Code with %i of its rounds and a reminder goes on from there",
    async (rounds) => {
      const days = (body) =>
        resultsIn(body).length < 2 ? calling(["tide", { day: resultsIn(body).length }]) : DONE;
      const { client, mcp, model } = await withTools(days, TIDE);
      const { content } = await client.create({ tools }, CLAUDE_CODE);
      const reminder = text("<system-reminder>Go on.</system-reminder>");
      const messages = rounds === 0
        ? [user([text("hi\n"), reminder])]
        : [user("hi"), assistant({ content: content.slice(0, rounds * 3) }), user([reminder])];
      await client.create({ tools, messages }, CLAUDE_CODE);
      expect(resultsIn(model.requests.at(-1))).toEqual(["Low on 0.", "Low on 1."]);
      expect([mcp.calls.length, model.requests.length]).toEqual([2, 4]);
    },
  );

  test("with its Idempotency-Key gets the same message", async () => {
    const { client, mcp } = await withTools(script(), TIDE);
    const headers = { "idempotency-key": "k" };
    expect(await client.create({}, headers)).toEqual((await client.stream({}, headers)).message);
    expect(mcp.calls).toHaveLength(1);
  });
});
