import { expect } from "vitest";
import { itemsOf, mcpTool } from "../../support/gateway.ts";
import { makeClient } from "./clients.ts";

const LONGEST_CHAIN = 4;

/** What the `openai` SDK sends again by itself. */
const isRetried = ({ status }) => [408, 409, 429].includes(status) || status >= 500;

/** A user, who does tasks, continues the last one where the plan says, and approves everything. */
export function makeUser(gateway, options) {
  const { count } = options;
  const client = makeClient(gateway, options);
  let last;

  const send = async (body, task, retries = 1) => {
    const { response, refusal } = await client.send(body, task) ?? {};
    count("responses");
    count(`${task.via} ${response?.status ?? (refusal ? "refused" : "left")}`);
    const error = refusal ?? response?.error;
    if (error) count(`error ${error.code}`);
    if (refusal?.status === 400) expect(refusal.code).toMatch(/^previous_response_/);
    if (refusal && isRetried(refusal) && retries > 0) return send(body, task, retries - 1);
    return response?.status === "completed" ? response : undefined;
  };

  /** The fields that put `input` after an earlier exchange, in the way that the task can. */
  const following = (before, input, task) => {
    if (before === undefined) return { input };
    const onSocket = [before.task, task].every(({ via, leaves }) => via === "socket" && !leaves);
    const how = before.task.store ? "the store" : onSocket ? "the socket" : "its items";
    count(`continued by ${how}`);
    return how === "its items"
      ? { input: [...before.items, ...input] }
      : { input, previous_response_id: before.id };
  };

  const exchange = async (before, input, task) => {
    const tools = [mcpTool(task.server, { require_approval: task.asks ? "always" : "never" })];
    const body = { model: task.api, store: task.store, tools, ...following(before, input, task) };
    const response = await send(body, task);
    const items = [...before?.items ?? [], ...input, ...response?.output ?? []];
    return response && { ...response, task, items, length: (before?.length ?? 0) + 1 };
  };

  const perform = async (task) => {
    const before = task.continues && last?.length < LONGEST_CHAIN ? last : undefined;
    const first = last = await exchange(
      before,
      [{ role: "user", content: `Task ${task.n}.` }],
      task,
    );
    const answers = itemsOf(first ?? { output: [] }, "mcp_approval_request").map(({ id }) => (
      { type: "mcp_approval_response", approval_request_id: id, approve: true }
    ));
    if (answers.length === 0) return;
    count("approved twice");
    [last] = await Promise.all([1, 2].map(() => exchange(first, answers, task)));
  };
  return { perform, hangUp: client.hangUp };
}
