import { describe, expect, test } from "vitest";
import { itemsOf, mcpTool, startWithModel, typesOf } from "../support/gateway.ts";
import { calling, DONE, READ_ONLY, startMcp, startWithTools, thenAnswer } from "../support/mcp.ts";
import { toolNamesIn } from "../support/model.ts";

const TOOLS = {
  read: { run: () => "read", ...READ_ONLY },
  write: () => "wrote",
  erase: () => "erased",
};

test.each([
  [undefined, ["read", "write"], ["read", "write"]],
  [undefined, { read_only: true }, ["read"]],
  [undefined, { tool_names: ["read", "write"], read_only: false }, ["write"]],
  [undefined, ["absent"], []],
  [["read", "write"], ["write", "erase"], ["write"]],
])(
  "with allowedTools %j and allowed_tools %j, the tools are %j",
  async (allowedTools, allowed_tools, names) => {
    const { gateway, model, mcp } = await startWithTools([calling("erase"), DONE], TOOLS, {
      server: { allowedTools },
    });
    const { response } = await gateway.stream({ tools: [mcpTool("s", { allowed_tools })] });
    expect(response.output[0].tools.map(({ name }) => name)).toEqual(names);
    expect(toolNamesIn(model.requests[0]).filter((name) => name.startsWith("s__"))).toEqual(
      names.map((name) => `s__${name}`),
    );
    expect(mcp.calls).toEqual([]);
  },
);

describe("approval", () => {
  test("is the default: the call is shown, does not run, and ends the response", async () => {
    const { gateway, mcp, model } = await startWithTools([calling(["write", { a: 1 }])], TOOLS);
    const { response, events } = await gateway.stream({
      tools: [{ type: "mcp", server_label: "s" }],
    });
    const item = {
      id: expect.stringMatching(/^mcpr_/),
      type: "mcp_approval_request",
      server_label: "s",
      name: "write",
      arguments: '{"a":1}',
    };
    expect(events.slice(-3, -1).map((event) => event.item)).toEqual([item, item]);
    expect([response.status, mcp.calls.length, model.requests.length]).toEqual(["completed", 0, 1]);
  });

  test.each([
    [undefined, { never: { read_only: true } }, ["write", "erase"]],
    [undefined, { always: { tool_names: ["write"] }, never: { tool_names: ["read", "write"] } }, [
      "write",
      "erase",
    ]],
    [undefined, { always: { tool_names: ["erase"] } }, ["read", "write", "erase"]],
    ["always", "never", ["read", "write", "erase"]],
    [{ always: { tool_names: ["erase"] } }, "never", ["erase"]],
  ])(
    "with requireApproval %j and require_approval %j, is requested for %j",
    async (requireApproval, require_approval, asked) => {
      const { gateway, mcp } = await startWithTools([calling("read", "write", "erase")], TOOLS, {
        server: { requireApproval },
      });
      const { response } = await gateway.stream({ tools: [mcpTool("s", { require_approval })] });
      expect(itemsOf(response, "mcp_approval_request").map(({ name }) => name)).toEqual(asked);
      expect(mcp.calls.map(({ name }) => name)).toEqual(
        Object.keys(TOOLS).filter((name) => !asked.includes(name)),
      );
    },
  );

  test("hides a tool from requests that did not name its attached server", async () => {
    const { gateway } = await startWithTools([calling("erase"), DONE], TOOLS, {
      server: { requireApproval: { never: { read_only: true } } },
    });
    const { response } = await gateway.stream();
    expect(response.output[0].tools.map(({ name }) => name)).toEqual(["read"]);
    expect(typesOf(response.output)).toEqual(["mcp_list_tools", "message"]);
  });
});

describe("headers", () => {
  test("a request's headers and authorization reach its server, and are never echoed or logged", async () => {
    const mcp = await startMcp(TOOLS);
    const { gateway } = await startWithModel([calling("read"), DONE], { allowNet: [mcp.host] });
    const tool = mcpTool("s", {
      server_url: `${mcp.url}?key=secret-1`,
      authorization: "secret-2",
      headers: { "X-Team": "secret-3" },
    });
    const { response, body } = await gateway.stream({ tools: [tool] }, { cookie: "callers-own" });

    expect(mcp.calls[0].headers).toMatchObject({
      authorization: "Bearer secret-2",
      "x-team": "secret-3",
    });
    expect(mcp.calls[0].headers).not.toHaveProperty("cookie");
    expect(response.tools[0]).toMatchObject({
      authorization: "<redacted>",
      headers: { "X-Team": "<redacted>" },
    });
    expect(body + gateway.logs.join()).not.toContain("secret-");
  });

  test.each(["label", "URL"])(
    "a configured server named by %s keeps its headers, and has one binding",
    async (way) => {
      const server = {
        headers: { "x-key": "operators" },
        forwardHeaders: ["X-Compartment"],
        allowedTools: ["read"],
      };
      const { gateway, mcp } = await startWithTools(
        thenAnswer({ calls: [{ name: "read" }] }),
        TOOLS,
        { server },
      );
      const naming = way === "label" ? {} : { server_label: "mine", server_url: `${mcp.url}/` };
      const tools = [
        mcpTool("s", { ...naming, headers: { "x-key": "mine", "x-compartment": "forged" } }),
      ];
      for (const compartment of ["a", "b", "a"]) {
        const { response } = await gateway.stream({ tools }, {
          "x-compartment": compartment,
          "x-other": "no",
        });
        expect(itemsOf(response, "mcp_list_tools")).toMatchObject([{ tools: [{ name: "read" }] }]);
      }
      expect(
        mcp.calls.map((
          { headers },
        ) => [headers["x-key"], headers["x-compartment"], headers["x-other"]]),
      ).toEqual(
        ["a", "b", "a"].map((compartment) => ["operators", compartment, undefined]),
      );
      expect(mcp.handshakes).toBe(2);
    },
  );

  test("a configured server's label does not send its secrets to another URL", async () => {
    const other = await startMcp(TOOLS);
    const { gateway } = await startWithTools([calling("read"), DONE], TOOLS, {
      server: { headers: { "x-key": "operators" } },
      allowNet: [other.host],
    });
    await gateway.stream({ tools: [mcpTool("s", { server_url: other.url })] });
    expect(other.calls[0].headers).not.toHaveProperty("x-key");
  });
});

const WITH_LINE_BREAKS = "a\r\n\r\nevent: forged\r\nx-forged: 1";

test("a label and a tool's name with line breaks are called, shown and logged as text", async () => {
  const mcp = await startMcp({ [WITH_LINE_BREAKS]: () => new Promise(() => undefined) });
  const script = (body, position) =>
    position === 0 ? { calls: [{ name: toolNamesIn(body)[0] }] } : DONE;
  const { gateway, model } = await startWithModel(script, {
    mcpServers: { s: { url: mcp.url, timeout: 1 } },
  });
  const { response, body } = await gateway.stream({
    model: WITH_LINE_BREAKS,
    tools: [mcpTool(WITH_LINE_BREAKS, { server_url: mcp.url })],
  });
  expect(toolNamesIn(model.requests[0])[0]).toMatch(/^[\w-]+$/);
  expect(mcp.calls).toMatchObject([{ name: WITH_LINE_BREAKS }]);
  expect(itemsOf(response, "mcp_call")).toMatchObject([{
    name: WITH_LINE_BREAKS,
    server_label: WITH_LINE_BREAKS,
  }]);
  expect(gateway.logs.join()).toContain("forged");
  expect(body + gateway.logs.join()).not.toMatch(/^(event: |x-)forged/m);
});

test.each([
  ["authorization", { authorization: WITH_LINE_BREAKS }],
  ["headers", { headers: { a: WITH_LINE_BREAKS } }],
  ["headers", { headers: { [WITH_LINE_BREAKS]: "1" } }],
])("line breaks in %s are refused, and reach no server", async (field, fields) => {
  const mcp = await startMcp({});
  const { gateway } = await startWithModel([DONE], { allowNet: [mcp.host] });
  const refusal = await gateway.refused({
    tools: [mcpTool("s", { server_url: mcp.url, ...fields })],
  });
  expect(refusal).toMatchObject({ status: 400, param: expect.stringContaining(field) });
  expect(refusal.message + gateway.logs.join()).not.toMatch(/^x-forged/m);
  expect(mcp.handshakes).toBe(0);
});
