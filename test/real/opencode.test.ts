import { expect, test } from "vitest";
import { wordsIn } from "../context/strict_model.ts";
import { filesIn } from "../documents/support.ts";
import { startWithModel } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { resultsIn } from "../support/model.ts";
import { opencodeAt, TITLED } from "./support/opencode.ts";
import { TEXT_PAGES, textPdf } from "./support/pdfs.ts";

test("opencode does not compact after many rounds, and the model keeps their results", async () => {
  const usage = { input: 8800, output: 10 };
  const script = [
    ...[1, 2, 3].map((day) => calling(["tide", { day }])),
    { text: "Low on each day." },
    { text: "You are welcome." },
  ].map((turn) => ({ ...turn, usage }));
  const { gateway, model } = await startWithTools(script, { tide: ({ day }) => `Low on ${day}.` });
  const opencode = opencodeAt(gateway, 32_000);

  expect(await opencode(...TITLED, "When is low tide?")).toContain("Low on each day.");
  expect(model.requests).toHaveLength(4);
  expect(await opencode("--continue", "Thanks.")).toContain("You are welcome.");
  expect(resultsIn(model.requests[4])).toEqual(["Low on 1.", "Low on 2.", "Low on 3."]);
}, 120_000);

test("a PDF that opencode reads reaches the model as text, on later turns too", async () => {
  const filePath = "report.pdf";
  const script = [{ calls: [{ name: "read", arguments: { filePath } }] }, DONE, DONE];
  const { gateway, model } = await startWithModel(script);
  const opencode = opencodeAt(gateway, 32_000, { [filePath]: await textPdf() });

  await opencode(...TITLED, "What is the code word?");
  await opencode("--continue", "Thanks.");
  for (const body of model.requests.slice(1)) {
    expect(filesIn(body)).toEqual([]);
    expect(wordsIn(body)).toContain(TEXT_PAGES[1][0]);
  }
  expect(model.requests).toHaveLength(3);
}, 120_000);
