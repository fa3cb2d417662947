// Histories in which a client has merged a response's messages, or moved its calls to the end.
import { expect, test } from "vitest";
import { user } from "../support/codex.ts";
import { functionTool, itemsOf } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { outline } from "../support/outline.ts";

const said = (...texts) => ({
  role: "assistant",
  content: texts.map((text) => ({ type: "output_text", text })),
});

/** Runs a first response, and gives what the model reads of the history that `resend` makes of it. */
async function readBack(script, resend, store = true) {
  const { gateway, model } = await startWithTools([...script, DONE], { tide: () => "LOW" });
  const request = { store, tools: [functionTool("log")] };
  const first = await gateway.create(request);
  const [calls, messages] = [itemsOf(first, "mcp_call"), itemsOf(first, "message")];
  const input = [user("Q1"), ...resend({ calls, messages, first })];
  await gateway.create({ ...request, input });
  return outline(model.requests.at(-1)).slice(1);
}

const LOOK = { text: "Looking.", ...calling("tide") };
const ANSWER = { text: "Low." };
const Q2 = user("Q2");

test.each([true, false])("the result comes before the answer, with store %s", async (store) => {
  const script = [calling("tide"), ANSWER];
  const expected = ["s__tide()", "LOW", "Low.", "Q2"];
  expect(await readBack(script, ({ calls }) => [said("Low."), ...calls, Q2], store))
    .toEqual(expected);
  expect(await readBack(script, ({ calls, messages }) => [...messages, ...calls, Q2], store))
    .toEqual(expected);
});

test("each part of a merged message goes back to its round", async () => {
  const script = [LOOK, { ...LOOK, text: "Again." }, ANSWER];
  expect(await readBack(script, ({ calls }) => [said("Looking.", "Again.", "Low."), ...calls, Q2]))
    .toEqual(["Looking. s__tide()", "LOW", "Again. s__tide()", "LOW", "Low.", "Q2"]);
});

const LOG = { name: "log", arguments: {} };

const withLogLast = ({ calls, first }) => {
  const [{ id: _, ...log }] = itemsOf(first, "function_call");
  return [log, ...calls, { type: "function_call_output", call_id: log.call_id, output: "Logged." }];
};

test("a result comes before the client's call that followed from it", async () => {
  expect(await readBack([calling("tide"), { calls: [LOG] }], withLogLast))
    .toEqual(["s__tide()", "LOW", "log()", "Logged."]);
});

test("calls that were made together stay together", async () => {
  expect(await readBack([{ calls: [LOG, ...calling("tide").calls] }], withLogLast))
    .toEqual(["log() s__tide()", "Logged.", "LOW"]);
});

test.each([
  ["has an answer after the call", ({ calls }) => [said("Looking."), ...calls, said("Low."), Q2]],
  ["has its id", ({ calls, messages }) => [messages[0], ...calls, Q2]],
  ["is commentary", ({ calls }) => [{ ...said("Looking."), phase: "commentary" }, ...calls, Q2]],
  ["is being continued", ({ calls }) => [said("Looking."), ...calls]],
  ["was followed by a seal", ({ first }) => [said("Looking."), ...first.output.slice(2, -1), Q2]],
])("a preamble that %s stays before the call", async (_, resend) => {
  expect((await readBack([LOOK, ANSWER], resend, false)).slice(0, 2))
    .toEqual(["Looking. s__tide()", "LOW"]);
});
