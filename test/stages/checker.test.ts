// The other tests rely on `checkStream`, so each of its rules is shown to fail here.
import { Effect } from "effect";
import { expect, test } from "vitest";
import { Gateway } from "../../src/mod.ts";
import { checkStream } from "../../src/testing/mod.ts";
import { functionTool, mcpTool } from "../support/gateway.ts";
import { collect, testLayer } from "../support/stages.ts";

const good = await Effect.runPromise(
  Gateway.stream({
    model: "m",
    input: "hi",
    tools: [mcpTool("s"), functionTool("f"), { type: "custom", name: "c" }],
  }).pipe(
    collect,
    Effect.provide(testLayer({
      servers: { s: { look: { run: () => Effect.succeed("seen") } } },
      script: [{ reasoning: "Hm", calls: [{ name: "s__look" }] }, {
        text: "Hi",
        calls: [{ name: "f" }, { name: "c", arguments: { input: "raw" } }],
      }],
    })),
  ),
);

const copy = () => JSON.parse(JSON.stringify(good));
const renumbered = (events) =>
  events.map((event, sequence_number) => ({ ...event, sequence_number }));
const each = good.map(({ type }, position) => [type, position]);

test("accepts a good stream, with keepalives", () => {
  expect(checkStream(good.toSpliced(1, 0, { type: "keepalive" })).status).toBe("completed");
});

test.each(each)("refuses a stream that loses its %s (%i)", (type, position) => {
  // An MCP item may lack its `in_progress` event, so only the gap in the numbers is an error.
  if (/mcp_\w+\.in_progress/.test(type)) {
    expect(() => checkStream(good.toSpliced(position, 1))).toThrow(/sequence/);
  } else expect(() => checkStream(renumbered(good.toSpliced(position, 1)))).toThrow();
});

test.each(each.filter(([type]) => !/mcp_(call|list_tools)\./.test(type)))(
  "refuses a stream that repeats its %s (%i)",
  (_, position) => {
    expect(() => checkStream(renumbered(good.toSpliced(position, 0, good[position])))).toThrow();
  },
);

test.each([
  ["a changed delta", (find) => find("output_text.delta").delta = "Ho", /differs from the deltas/],
  ["a changed input", (find) => find("tool_call_input.done").input = "", /differs from the deltas/],
  ["another item's id", (find) => find("output_text.delta").item_id = "x", /another item's id/],
  ["a gap in output_index", (find) => find("output_item.added").output_index = 1, /not dense/],
  ["a changed response id", (find) => find("response.created").response.id = "x", /id changes/],
  [
    "other terminal output",
    (find) => find("response.completed").response.output.pop(),
    /differs from the done items/,
  ],
  ["an unknown event", (find) => find("output_text.delta").type = "ping", /ping/],
  [
    "a failure with no error",
    (find) =>
      Object.assign(find("response.completed"), { type: "response.failed" }).response.status =
        "failed",
    /no error/,
  ],
])("refuses %s", (_, corrupt, message) => {
  const events = copy();
  corrupt((suffix) => events.find(({ type }) => type.endsWith(suffix)));
  expect(() => checkStream(events)).toThrow(message);
});
