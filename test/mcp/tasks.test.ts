import { inputRequired, UrlElicitationRequiredError } from "@modelcontextprotocol/server";
import { InMemoryTaskStore, TasksExtension } from "@modelcontextprotocol/server/ext/tasks";
import { describe, expect, onTestFinished, test } from "vitest";
import { itemsOf } from "../support/gateway.ts";
import { calling, startWithCurrentTools, startWithTools, thenAnswer } from "../support/mcp.ts";
import { resultsIn } from "../support/model.ts";

const WORK = thenAnswer(calling("work"));
const QUESTION = { message: "Really?", requestedSchema: { type: "object", properties: {} } };
const text = (text) => ({ content: [{ type: "text", text }] });
const callIn = async (gateway) => itemsOf(await gateway.create(), "mcp_call")[0];
const count = (mcp, method) => mcp.methods().filter((other) => other === method).length;

describe("a task", () => {
  /** The server starts a task for each call. `onPoll(task, n)` may end it, or answer the poll. */
  async function startTask(onPoll, config = {}) {
    const store = new InMemoryTaskStore();
    onTestFinished(() => store.close());
    const tasks = new TasksExtension(store, { defaultPollIntervalMs: 1 });
    const state = { polls: 0 };
    const work = async (_, context) => {
      const created = await tasks.create(context);
      state.task = store.handle(created.taskId);
      return created;
    };
    const intercept = (_, response, { method }) =>
      method === "tasks/get" && onPoll(state.task, ++state.polls, response) === response;
    const mcp = { intercept, options: () => ({ extensions: [tasks] }) };
    return { state, ...await startWithCurrentTools(WORK, { work }, { mcp, ...config }) };
  }

  test("is polled until it has a result, for longer than a call may be silent", async () => {
    const { gateway, mcp } = await startTask(
      (task, n) => n === 25 && task.complete(text("Finished")),
      { server: { timeout: "2s" } },
    );
    expect((await callIn(gateway)).output).toBe("Finished");
    expect([count(mcp, "tools/call"), count(mcp, "tasks/cancel")]).toEqual([1, 0]);
  });

  test("survives a poll that is lost", async () => {
    const { gateway, mcp } = await startTask((task, n, response) =>
      n === 1 ? response.destroy() : task.complete(text("Finished"))
    );
    expect((await callIn(gateway)).output).toBe("Finished");
    expect(count(mcp, "tools/call")).toBe(1);
  });

  test("that fails gives its error, without the server's credentials", async () => {
    const { gateway } = await startTask(
      (task) => task.fail({ code: -32050, message: "No disk for s3cr3t-t0ken" }),
      { server: { headers: { authorization: "Bearer s3cr3t-t0ken" } } },
    );
    expect((await callIn(gateway)).error).toMatchObject({
      code: -32050,
      message: "No disk for <redacted>",
    });
  });

  test("that has a question fails with a note that says so", async () => {
    const { gateway } = await startTask((task) =>
      task.requireInput({ sure: inputRequired.elicit(QUESTION) })
        .catch(({ message }) => task.fail({ code: -32603, message }))
    );
    expect((await callIn(gateway)).error.message).toContain("needs a person's answer");
  });

  test("is cancelled when the call reaches its limit", async () => {
    const { gateway, state } = await startTask(() => undefined, {
      limits: { toolTotal: "2500ms" },
      server: { timeout: "2s" },
    });
    expect((await callIn(gateway)).error.message).toContain("limits.toolTotal");
    await expect.poll(() => state.task.signal.aborted).toBe(true);
  });

  test("whose server stops is not reported as a call that did not run", async () => {
    const { gateway, mcp } = await startTask((_, __, response) => (mcp.stop(), response));
    expect((await callIn(gateway)).error.message).toContain("it may have run");
  });
});

test.each([
  // Python's SDK 1.28 answers in this way.
  [{ _meta: {} }, "Disk full"],
  [text("No space"), "No space"],
])(
  "an older server's failed task is a failed call when its result is %j",
  async (result, cause) => {
    const task = { taskId: "1", status: "failed", statusMessage: "Disk full" };
    const answers = { "tools/call": { task }, "tasks/get": task, "tasks/result": result };
    const intercept = (_, response, { id, method } = {}) =>
      method in answers &&
      response.writeHead(200, { "content-type": "application/json" })
        .end(JSON.stringify({ jsonrpc: "2.0", id, result: answers[method] }));
    const work = { run: String, execution: { taskSupport: "required" } };
    const { gateway } = await startWithTools(WORK, { work }, { mcp: { intercept } });
    const { status, error } = await callIn(gateway);
    expect([status, JSON.stringify(error)]).toEqual(["failed", expect.stringContaining(cause)]);
  },
);

describe("a call that stops for input", () => {
  test("is repeated with its state if it asks nothing", async () => {
    const work = (_, { mcpReq }) =>
      mcpReq.requestState() === "ab" ? "Finished" : inputRequired({
        requestState: mcpReq.requestState() ? "ab" : "a",
      });
    const { gateway, mcp } = await startWithCurrentTools(WORK, { work });
    expect((await callIn(gateway)).output).toBe("Finished");
    expect(count(mcp, "tools/call")).toBe(3);
  });

  const asksInResult = (_, response, { id, method }) =>
    method === "tools/call" &&
    response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify({
      jsonrpc: "2.0",
      id,
      result: inputRequired({ inputRequests: { sure: inputRequired.elicit(QUESTION) } }),
    }));
  const asks = () => inputRequired({ inputRequests: { sure: inputRequired.elicit(QUESTION) } });
  const asOlder = {
    legacy: "stateless",
    intercept: (_, response, body) =>
      body?.method === "server/discover" && response.writeHead(400).end(),
  };
  const link = { mode: "url", elicitationId: "1", message: "Pay", url: "https://pay.example/1" };

  test.each([
    ["that its SDK refuses to ask", startWithCurrentTools, asks, {}, "elicitation"],
    ["that its SDK refuses to ask an older client", startWithCurrentTools, asks, asOlder, "sure"],
    [
      "that it asks all the same",
      startWithCurrentTools,
      asks,
      { intercept: asksInResult },
      "Really?",
    ],
    [
      "that an older server sends as a request",
      startWithTools,
      (_, { sendRequest }) => sendRequest({ method: "elicitation/create", params: QUESTION }),
      {},
      "Really?",
    ],
    [
      "and never hears the refusal",
      (script, tools) => startWithTools(script, tools, { server: { timeout: "2s" } }),
      (_, { sendRequest }) =>
        new Promise(() =>
          sendRequest({ method: "elicitation/create", params: QUESTION }).catch(String)
        ),
      {},
      "timed out",
    ],
    [
      "that FastMCP reports as its tool's error",
      startWithTools,
      () => ({ ...text("Error calling tool 'work': URL elicitation required"), isError: true }),
      {},
      "URL elicitation",
    ],
    [
      "on a web page",
      startWithTools,
      () => Promise.reject(new UrlElicitationRequiredError([link])),
      {},
      link.url,
    ],
  ])("fails with one note if it has a question %s", async (_, start, work, mcp, detail) => {
    const { gateway, model } = await start(WORK, { work }, { mcp });
    expect((await callIn(gateway)).status).toBe("failed");
    const [result] = resultsIn(model.requests[1]);
    expect(result.match(/needs a person's answer/g)).toHaveLength(1);
    expect(result).toContain(detail);
  });

  test("a result that only talks about elicitation gets no note", async () => {
    const words = "This client does not support elicitation.";
    const { gateway } = await startWithTools(WORK, { work: () => words });
    expect((await callIn(gateway)).output).toBe(words);
  });
});
