import { expect, onTestFinished, test, vi } from "vitest";
import { WebSocket } from "ws";
import { callTo } from "../support/codex.ts";
import { startWithModel } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { chunk, raw, resultsIn } from "../support/model.ts";
import { codexAt } from "./support/codex.ts";

const overSocket = (config) => `${config}supports_websockets = true\n`;
const posts = (gateway) => gateway.logs.filter((line) => line.includes("POST /v1/responses"));

/** Gives the messages that the gateway has received. */
function watchMessages() {
  const emit = vi.spyOn(WebSocket.prototype, "emit");
  onTestFinished(() => emit.mockRestore());
  return () =>
    emit.mock.calls.flatMap(([name, data]) => name === "message" ? JSON.parse(data) : []);
}

test.each([
  ["local-model", callTo("exec_command", { cmd: "echo $((6 * 7))" })],
  ["gpt-6.2-sol", callTo("exec", { input: "text(6 * 7)" })],
])("Codex as %s warms up, and then sends only what is new", async (name, work) => {
  const received = watchMessages();
  const { gateway, model } = await startWithModel([work, DONE]);
  const shown = await codexAt(gateway, name, overSocket).exec("Do the work.");
  expect(shown.at(-1).text).toBe("Done.");
  expect(posts(gateway)).toEqual([]);

  const continuing = { store: false, previous_response_id: expect.any(String) };
  expect(received()).toMatchObject([
    { generate: false },
    continuing,
    { ...continuing, input: [{ type: expect.stringMatching(/_call_output$/) }] },
  ]);
  const [before, last] = model.requests;
  expect(resultsIn(last)).toEqual([expect.stringContaining("42")]);
  expect(last.messages.slice(0, before.messages.length)).toEqual(before.messages);
  expect(last.tools).toEqual(before.tools);
});

test("Codex uses an attached server, whose result the model keeps", async () => {
  const turns = [calling("secret"), callTo("exec_command", { cmd: "true" }), DONE];
  const { gateway, model, mcp } = await startWithTools(turns, { secret: () => "heron" });
  await codexAt(gateway, "local-model", overSocket).exec("Ask for the word.");
  expect(resultsIn(model.requests[2])[0]).toBe("heron");
  expect([mcp.calls.length, posts(gateway)]).toEqual([1, []]);
});

test("Codex recovers from a broken stream, but does not retry once a tool has run", async () => {
  const broken = raw(chunk({ content: "Looking." }), { error: { message: "It fell over." } });
  const { gateway, model, mcp } = await startWithTools([broken, calling("pay"), broken, DONE], {
    pay: () => "paid",
  });
  await expect(codexAt(gateway, "local-model", overSocket).exec("Pay."))
    .rejects.toThrow("failed after a tool had run");
  expect([model.requests.length, mcp.calls.length, posts(gateway)]).toEqual([3, 1, []]);
});
