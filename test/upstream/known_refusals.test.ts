import { describe, expect, test } from "vitest";
import { answerOf, functionTool } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { APIS, raw, refusal, toolNamesIn } from "../support/model.ts";
import {
  AFTER_CALL,
  effortIn,
  formatIn,
  startRefusing,
  systemIn,
  TIDE,
  toolsIn,
  USER,
} from "./refusing_model.ts";

describe.each(APIS)("a %s upstream", (api) => {
  const start = (refuse, options) => startRefusing(refuse, { ...options, config: { api } });

  describe("that refuses a reasoning effort", () => {
    const NO_THINKING = refusal(400, '"tiny" does not support thinking');
    const qwen = (status) => (body) =>
      !["xhigh", "medium", "low"].includes(effortIn(body)) &&
      refusal(
        status,
        `Unexpected reasoning effort ${effortIn(body)}. ` +
          "Supported types are xhigh (default), medium, and low.",
      );

    test("is sent none, whichever is asked for next", async () => {
      const { ask } = await start((body) => effortIn(body) && NO_THINKING);
      expect((await ask({ reasoning: { effort: "high" } })).sent.map(effortIn))
        .toEqual(["high", undefined]);
      expect((await ask({ reasoning: { effort: "low" } })).sent.map(effortIn)).toEqual([undefined]);
    });

    test.each([[400, "high", "xhigh"], [500, "high", "xhigh"], [400, "minimal", "low"]])(
      "with status %i is sent, for %s, the nearest that it lists",
      async (status, effort, nearest) => {
        const { ask } = await start(qwen(status));
        const efforts = async (effort) => (await ask({ reasoning: { effort } })).sent.map(effortIn);
        expect([await efforts(effort), await efforts(effort), await efforts("medium")])
          .toEqual([[effort, nearest], [nearest], ["medium"]]);
      },
    );

    test("first for its value, and then altogether, is sent none", async () => {
      const listed =
        'invalid reasoning value: "xhigh" (must be "high", "medium", "low", "max", or "none")';
      const { ask } = await start((body) =>
        effortIn(body) === "xhigh" ? refusal(400, listed) : effortIn(body) && NO_THINKING
      );
      expect((await ask({ reasoning: { effort: "xhigh" } })).sent.map(effortIn))
        .toEqual(["xhigh", "high", undefined]);
    });

    test("that is no effort at all has its error passed on", async () => {
      const { refused } = await start(qwen(400));
      const { result, sent } = await refused({ reasoning: { effort: "hihg" } });
      expect([result.message, new Set(sent.map(effortIn))])
        .toEqual([expect.stringContaining("effort hihg"), new Set(["hihg"])]);
    });
  });

  describe("that refuses a named tool_choice", () => {
    const request = {
      tools: [functionTool("g"), functionTool("f")],
      tool_choice: { type: "function", name: "f" },
    };
    const offerIn = (body) => [toolNamesIn(body), body.tool_choice];

    test("is sent required, with that tool alone", async () => {
      const { ask } = await start(
        (body) =>
          typeof body.tool_choice === "object" &&
          refusal(400, "Invalid tool_choice type: 'object'."),
        { calls: true },
      );
      expect((await ask(request)).sent).toHaveLength(2);
      expect((await ask(request)).sent.map(offerIn)).toEqual([[["f"], "required"]]);
    });

    test("and required too is sent auto, with that tool alone", async () => {
      const { ask } = await start(
        (body) =>
          body.tool_choice !== "auto" &&
          refusal(400, "Thinking mode does not support this tool_choice"),
        { calls: true },
      );
      expect((await ask(request)).sent.slice(1).map(offerIn)).toEqual([[["f"], "auto"]]);
    });
  });

  describe("that refuses a format", () => {
    const UNAVAILABLE = refusal(400, "This response_format type is unavailable now");
    const request = { instructions: "Be brief.", text: { format: TIDE } };

    test.each([
      [["json_schema"], ["json_schema", "json_object"]],
      [["json_schema", "json_object"], ["json_schema", "json_object", undefined]],
    ])("such as %s is sent the nearest, with the schema in the prompt", async (types, tried) => {
      const { ask } = await start((body) => types.includes(formatIn(body)) && UNAVAILABLE);
      const { sent, last } = await ask(request);
      expect(sent.map(formatIn)).toEqual(tried);
      expect(systemIn(last)).toMatch(/^Be brief\.\n\n/);
      expect(systemIn(last)).toContain(JSON.stringify(TIDE.schema));
      expect((await ask(request)).sent).toEqual([last]);
    });

    test("without a schema is sent one, and still gets other schemas", async () => {
      const { ask } = await start((body) =>
        formatIn(body) === "json_object" &&
        refusal(400, "'response_format.type' must be 'json_schema'")
      );
      expect((await ask({ text: { format: { type: "json_object" } } })).sent.map(formatIn))
        .toEqual(["json_object", "json_schema"]);
      expect(systemIn((await ask(request)).last)).toBe("Be brief.");
    });
  });

  test("that refuses a union at the top of a schema gets the other tools unchanged", async () => {
    const plain = { type: "object", properties: { n: { type: "integer", minimum: 1 } } };
    const union = { ...plain, anyOf: [{ required: ["n"] }, { required: ["m"] }] };
    const { ask } = await start((body) =>
      toolsIn(body).some(({ parameters }) => parameters.anyOf) &&
      refusal(400, "input_schema does not support oneOf, allOf, or anyOf at the top level")
    );
    const { sent, last } = await ask({
      tools: [functionTool("f", union), functionTool("g", plain)],
    });
    expect([sent.length, ...toolsIn(last).map(({ parameters }) => parameters)])
      .toEqual([2, plain, plain]);
    expect(toolsIn(last)[0].description).toContain(JSON.stringify(union.anyOf));
  });

  describe("that demands reasoning with every call", () => {
    const reasoningIn = (body) =>
      body.messages?.find(({ role }) => role === "assistant").reasoning_content ??
        body.input?.find(({ type }) => type === "reasoning")?.content[0].text;
    const MISSING = refusal(
      400,
      "The `reasoning_content` in the thinking mode must be passed back to the API.",
    );

    test.each([
      ["an empty one", (text) => text !== undefined, [undefined, ""]],
      ["a space if that is not enough", Boolean, [undefined, "", " "]],
    ])("is sent %s", async (_, takes, tried) => {
      const { ask } = await start((body) => !takes(reasoningIn(body)) && MISSING);
      const request = { input: AFTER_CALL, reasoning: { effort: "high" } };
      const { sent, last } = await ask(request);
      expect([sent.map(reasoningIn), effortIn(last)]).toEqual([tried, "high"]);
      expect((await ask(request)).sent).toEqual([last]);
    });
  });

  test.each([
    ["that may not be called", { tools: [functionTool("f")], tool_choice: "none" }],
    ["that the client left out", {}],
  ])("that demands tools with a history of calls is sent those %s", async (_, request) => {
    const { ask } = await start((body) =>
      !body.tools &&
      refusal(400, "The toolConfig field must be defined when using toolUse and toolResult")
    );
    const { sent, last } = await ask({ input: AFTER_CALL, ...request });
    expect([sent.length, toolNamesIn(last), last.tool_choice]).toEqual([2, ["f"], "none"]);
  });

  test("that has no system role gets the instructions as the user's first words", async () => {
    const { ask } = await start((body) =>
      systemIn(body) && refusal(500, "System role not supported")
    );
    const { last } = await ask({ instructions: "Be brief." });
    expect(JSON.stringify(last.messages ?? last.input)).toMatch(/"user".*Be brief\..*hi/);
  });

  describe("that refuses files", () => {
    const file = {
      type: "input_file",
      file_url: "https://files.example/a.pdf",
    };
    const withFile = { role: "user", content: [file] };
    const refuse = (body) =>
      JSON.stringify(body).includes("a.pdf") &&
      refusal(400, "file inputs are not currently supported");

    test("gets a note for a URL from an earlier turn, but never for the newest", async () => {
      const config = { api, upstream: { files: { whole: true } } };
      const { ask, refused } = await startRefusing(refuse, { config });
      const { last } = await ask({
        input: [withFile, { role: "assistant", content: "No." }, USER],
      });
      expect(JSON.stringify(last)).toContain("A file is not shown");
      expect((await refused({ input: [withFile, USER] })).result.message).toContain("file inputs");
    });
  });

  describe("that cannot parse what the model wrote", () => {
    const OLLAMA = refusal(500, "error parsing tool call: raw='{\"effort\":', err=unexpected end");

    test.each([
      ["Ollama", OLLAMA],
      ["llama.cpp", refusal(500, "Failed to parse input at pos 184: <tool_call>")],
      [
        "vLLM",
        raw({ error: { code: 400, message: "unexpected tokens remaining in message header" } }),
      ],
      ["Groq", refusal(400, "Failed to call a function.", { code: "tool_use_failed" })],
    ])("as %s says it is asked the same again, and the tool runs once", async (_, failure) => {
      const script = [failure, calling("get"), failure, failure, DONE];
      const { gateway, model, mcp } = await startWithTools(script, { get: () => "got" }, { api });
      expect([answerOf(await gateway.create()), mcp.calls.length]).toEqual(["Done.", 1]);
      expect(model.requests.slice(3)).toEqual([model.requests[2], model.requests[2]]);
    });

    test("is asked three times in all, and never anything simpler", async () => {
      const { refused } = await start(() => OLLAMA);
      const { sent, result } = await refused({ reasoning: { effort: "high" } });
      expect([sent, result.status]).toEqual([Array(3).fill(sent[0]), 500]);
    });
  });
});

test("a Responses upstream that does not know an item of the history is sent it as a call", async () => {
  const search = {
    type: "web_search_call",
    id: "ws_1",
    status: "completed",
    action: { type: "search", query: "tides" },
  };
  const { ask } = await startRefusing(
    ({ input }) =>
      input.some(({ type }) => type === search.type) &&
      refusal(400, 'unknown input item type: "web_search_call"'),
    { config: { api: "responses" } },
  );
  const { sent, last } = await ask({
    input: [USER, search, USER],
    tools: [{ type: "web_search" }],
  });
  expect([sent.length, JSON.stringify(last.input)]).toEqual([2, expect.stringContaining("tides")]);
});
