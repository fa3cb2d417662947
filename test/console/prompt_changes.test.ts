import { expect, test } from "vitest";
import { chatOf, startStrict, wordsIn } from "../context/strict_model.ts";
import { upTo } from "../replicas/support.ts";
import { functionTool, startWithModel } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { calling, DONE, imageBlock, startWithTools } from "../support/mcp.ts";
import { imagesIn, refusal, resultsIn } from "../support/model.ts";
import { inspectionOf, lines } from "./support.ts";

const png = (width, height = width) => solid(width, height).png().toBuffer();

const inputImage = async (...size) => ({
  type: "input_image",
  image_url: `data:image/png;base64,${(await png(...size)).toString("base64")}`,
});

const changesOf = async (gateway, response) =>
  (await inspectionOf(gateway, response)).rounds.map(({ prompt }) => prompt.changes);

test("a prompt that holds all of its input reports no change", async () => {
  const { gateway } = await startWithModel([DONE]);
  const content = [
    { type: "input_text", text: "[An image is not shown: no.]" },
    await inputImage(64),
  ];
  const response = await gateway.create({ input: [{ role: "user", content }] });
  expect(await changesOf(gateway, response)).toEqual([undefined]);
});

test("a summary is reported by the turn that writes it, and then by each that starts from it", async () => {
  const { gateway, answered } = await startStrict(() => DONE, {
    summarize: () => ({ text: "In short." }),
  });
  const first = await gateway.create({ input: [...chatOf(30), { role: "user", content: "So?" }] });
  const [round] = (await inspectionOf(gateway, first)).rounds;
  expect(round.shrinks[0].how.summary.text).toBe("In short.");
  expect(round.prompt.changes.summary).toBe("");
  expect(round.summaryRequests).toContainEqual({ upstream: "local", model: "m" });

  const second = await gateway.create({ previous_response_id: first.id, input: "And?" });
  expect(wordsIn(answered[1])).toContain("In short.");
  expect(await changesOf(gateway, second)).toMatchObject([{ summary: "In short." }]);
});

test("a summary that the server refuses is reported with its error", async () => {
  const { gateway } = await startStrict(() => DONE, {
    summarize: () => ({ calls: [{ name: "x" }] }),
  });
  const input = [...chatOf(30), { role: "user", content: "So?" }];
  const [round] = (await inspectionOf(gateway, await gateway.create({ input }))).rounds;
  expect(round.summaryRequests.at(-1).error).toBe("The model called a tool or wrote nothing.");
  expect(round.requests).toEqual([{ upstream: "local", model: "m" }]);
});

test("results that earlier turns cleared are counted", async () => {
  let n = 0;
  const { gateway, answered } = await startStrict(
    () => n < 8 ? calling(["read", { n: n++ }]) : DONE,
    {
      tools: { read: ({ n }) => lines(70, n) },
    },
  );
  const first = await gateway.create();
  const second = await gateway.create({ previous_response_id: first.id });
  const count = resultsIn(answered.at(-1)).filter((text) => text.startsWith("[Cleared")).length;
  expect(count).toBeGreaterThan(1);
  expect((await changesOf(gateway, second))[0].notes)
    .toEqual([{ text: "Cleared to make room.", tool: "s__read", count }]);
});

test("an earlier image that gives way to a new one is reported in that round", async () => {
  const script = [calling("look", "look"), DONE, calling("look"), DONE];
  let width = 8;
  const { gateway } = await startWithTools(script, {
    look: async () => ({ content: [imageBlock(await png(width++))] }),
  }, { upstream: { images: { maxCount: 2 } } });
  const second = await gateway.create({ previous_response_id: (await gateway.create()).id });
  expect(await changesOf(gateway, second)).toMatchObject([
    undefined,
    {
      notes: [{ text: expect.stringMatching(/^An image was removed/), tool: "s__look", count: 1 }],
    },
  ]);
});

test("a user's image is reported when it is resized, and each time that it is left out", async () => {
  let canSee = true;
  const { gateway } = await startWithModel((body) =>
    !canSee && imagesIn(body).length > 0
      ? refusal(400, "This model does not support image input.")
      : DONE
  );
  const notesFor = async (...size) => {
    const input = [{ role: "user", content: [await inputImage(...size)] }];
    return (await changesOf(gateway, await gateway.create({ input })))[0].notes.map(({ text }) =>
      text
    );
  };
  expect(await notesFor(3000, 2000)).toEqual([
    expect.stringContaining("from 3000×2000 to 2000×1333"),
  ]);
  canSee = false;
  for (const width of [64, 65]) {
    expect(await notesFor(width)).toEqual(["An image is not shown: this model cannot see images."]);
  }
});

test("only the newest changes are listed", async () => {
  const { gateway } = await startWithModel([DONE]);
  const input = upTo(25).flatMap((n) => [
    { type: "function_call", call_id: `c${n}`, name: `read_${n}`, arguments: "{}" },
    {
      type: "function_call_output",
      call_id: `c${n}`,
      output: [{ type: "input_image", image_url: "data:image/png;base64,AAAA" }],
    },
  ]);
  const [{ notes, unlisted }] = await changesOf(gateway, await gateway.create({ input }));
  expect(notes.map(({ tool }) => tool)).toEqual(upTo(10).map((n) => `read_${15 + n}`));
  expect(unlisted).toBe(15);
});

test("a client's image needs no record unless it is resized, and the copy outlasts the response", async () => {
  const { gateway, model } = await startWithModel(() => DONE, { console: { recentResponses: 5 } });
  const resultsFor = async (...size) => {
    const input = [
      { role: "user", content: "Look" },
      { type: "function_call", call_id: "a", name: "view", arguments: "{}" },
      { type: "function_call_output", call_id: "a", output: [await inputImage(...size)] },
    ];
    const response = await gateway.create({ input, tools: [functionTool("view")], store: false });
    return (await inspectionOf(gateway, response)).rounds[0].prompt.results;
  };
  expect(await resultsFor(64)).toEqual([]);
  const [{ parts }] = await resultsFor(3000, 2000);
  const copy = await fetch(`${gateway.url}/v1/media/${parts.at(-1).id}`);
  expect(imagesIn(model.requests[1]))
    .toEqual([`data:image/png;base64,${Buffer.from(await copy.arrayBuffer()).toString("base64")}`]);
});

test("the round after an empty answer is explained", async () => {
  const { gateway } = await startWithModel([{ reasoning: "Hm." }, DONE]);
  const { rounds } = await inspectionOf(gateway, await gateway.create());
  expect(rounds[0].workarounds).toMatchObject([{ name: "empty_answer_retry" }]);
});
