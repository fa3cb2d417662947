import sharp from "sharp";
import { expect, test } from "vitest";
import { answerOf } from "../support/gateway.ts";
import { calling, DONE, imageBlock, startWithTools } from "../support/mcp.ts";
import { resultsIn, toolNamesIn } from "../support/model.ts";

const SAME = { look: () => "nothing", listen: () => "silence" };

/** A model that makes the turns in a circle for as long as it has tools, up to `limit` rounds. */
const circling = (turns, limit = Infinity) => (body, position) =>
  toolNamesIn(body).length > 0 && position < limit ? turns[position % turns.length] : DONE;

const wasTold = (body) => /already made this call/.test(resultsIn(body).at(-1) ?? "");

test("a model that repeats a call is told after three, and has to answer after seven", async () => {
  const { gateway, model, mcp } = await startWithTools(circling([calling("look")]), SAME);
  const { response } = await gateway.stream();
  expect([response.status, answerOf(response), mcp.calls.length]).toEqual([
    "completed",
    "Done.",
    7,
  ]);
  expect(model.requests.findIndex(wasTold)).toBe(3);
  expect(response.output.at(-2).output).toBe("nothing");
});

test.each([
  ["two calls in turn", [calling("look"), calling("listen")], 8],
  ["two calls at once", [calling("look", "listen")], 7],
  ["a call that fails", [calling("broken")], 7],
  ["a call that returns a picture", [calling("shoot")], 7],
  ["a call that returns a long text", [calling("dump")], 7],
  ["a call that returns a sound", [calling("record")], 7],
])("so is one that repeats %s", async (_, turns, rounds) => {
  const create = { width: 8, height: 8, channels: 3, background: "red" };
  const picture = imageBlock(await sharp({ create }).png().toBuffer());
  const { gateway, model } = await startWithTools(circling(turns), {
    ...SAME,
    broken: () => ({ isError: true, content: [{ type: "text", text: "No such harbour." }] }),
    shoot: () => ({ content: [picture] }),
    dump: () => "wave ".repeat(20_000),
    record: () => ({ content: [{ type: "audio", mimeType: "audio/wav", data: "UklGRg==" }] }),
  });
  expect(answerOf(await gateway.create())).toBe("Done.");
  expect(model.requests).toHaveLength(rounds + 1);
});

test.each([
  ["every time", 1],
  ["every other time", 2],
])("polling whose result changes %s goes on", async (_, every) => {
  let polls = 0;
  const tools = { poll: () => `${Math.floor(polls++ / every)}% done` };
  const { gateway, model } = await startWithTools(circling([calling("poll")], 20), tools);
  await gateway.create();
  expect([polls, model.requests.some(wasTold)]).toEqual([20, false]);
});

test("calls with new arguments go on, whatever they return", async () => {
  const turns = Array.from({ length: 12 }, (_, page) => calling(["look", { page }]));
  const { gateway, model, mcp } = await startWithTools(circling(turns, 12), SAME);
  await gateway.create();
  expect([mcp.calls.length, model.requests.some(wasTold)]).toEqual([12, false]);
});

test("with repair: false, only limits.rounds stops it", async () => {
  const { gateway, model, mcp } = await startWithTools(circling([calling("look")]), SAME, {
    upstream: { repair: false },
    limits: { rounds: 12 },
  });
  await gateway.create();
  expect([mcp.calls.length, model.requests.some(wasTold)]).toEqual([12, false]);
});
