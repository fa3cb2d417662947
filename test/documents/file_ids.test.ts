import OpenAI, { toFile } from "openai";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { wordsIn } from "../context/strict_model.ts";
import { user } from "../support/codex.ts";
import { ANN, apiKeys, BOB, startWithModel } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { DONE } from "../support/mcp.ts";
import { APIS, imagesIn } from "../support/model.ts";
import { pdfOf } from "../support/pdfs.ts";
import { attaching, clientResult, filesIn, inputFile, sizesOfImagesIn } from "./support.ts";

const REPORT = pdfOf(["Sales rose in May."]);
const PNG = await solid(4000, 2000).png().toBuffer();

async function start(config, expires_after) {
  const { gateway, model } = await startWithModel(() => DONE, { apiKeys, ...config });
  const { files } = new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: apiKeys.ann });
  const upload = async (name, bytes) =>
    (await files.create({ file: await toFile(bytes, name), purpose: "user_data", expires_after }))
      .id;
  const parts = [
    { type: "input_file", file_id: await upload("report.pdf", REPORT) },
    { type: "input_image", file_id: await upload("photo.png", PNG) },
  ];
  return { gateway, model, files, parts };
}

describe.each(APIS)("over a %s upstream", (api) => {
  test("uploads read as the same files do inline, in a message and in a tool's output", async () => {
    const { gateway, model, parts } = await start({ api });
    const image = { type: "input_image", image_url: inputFile("", PNG, "image/png").file_data };
    for (const content of [parts, [inputFile("report.pdf", REPORT), image]]) {
      await gateway.create({ input: [attaching(...content), ...clientResult(content)] }, ANN);
    }
    const [byId, inline] = model.requests;
    expect(wordsIn(byId).match(/Sales rose in May/g)).toHaveLength(2);
    expect(await sizesOfImagesIn(byId)).toEqual([[2000, 1000], [2000, 1000]]);
    expect(byId).toEqual(inline);
  });

  test("a server that takes files gets an upload's bytes, and not its id", async () => {
    const { gateway, model, parts } = await start({ api, upstream: { profile: "openai" } });
    await gateway.create({ input: [attaching(parts[0])] }, ANN);
    const { type, ...fields } = inputFile("report.pdf", REPORT, "application/pdf");
    expect(filesIn(model.requests[0])).toEqual([fields]);
  });
});

test("a deleted file is refused in a new message, and is a note in an earlier one", async () => {
  const { gateway, model, files, parts } = await start();
  const { id } = await gateway.create({ input: [attaching(...parts)] }, ANN);
  for (const part of parts) {
    await files.delete(part.file_id);
    expect(await gateway.refused({ input: [attaching(part)] }, ANN)).toMatchObject({
      status: 400,
      code: "file_not_found",
      param: "input[0].content[0].file_id",
    });
  }
  await gateway.create({ previous_response_id: id }, ANN);
  expect(wordsIn(model.requests[1]).match(/no longer kept/g)).toHaveLength(2);
});

test("a file that has expired is a note, even before the store has deleted its bytes", async () => {
  const { gateway, model, parts } = await start({}, { anchor: "created_at", seconds: 3600 });
  const { id } = await gateway.create({ input: [attaching(...parts)] }, ANN);
  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + 3601_000 });
  onTestFinished(() => void vi.useRealTimers());
  await gateway.create({ previous_response_id: id }, ANN);
  expect(wordsIn(model.requests[1]).match(/no longer kept/g)).toHaveLength(2);
});

test("another tenant's file is never read", async () => {
  const { gateway, model, parts } = await start();
  for (const part of parts) {
    expect((await gateway.refused({ input: [attaching(part)] }, BOB)).code).toBe("file_not_found");
  }
  await gateway.create({ input: [attaching(...parts), user("Well?")] }, BOB);
  expect(wordsIn(model.requests[0])).not.toMatch(/Sales|report/);
  expect(imagesIn(model.requests[0])).toEqual([]);
});

test("a conversation's items and a screenshot may name uploads", async () => {
  const { gateway, model, parts } = await start({ api: "responses" });
  const output = { type: "computer_screenshot", file_id: parts[1].file_id };
  const { conversations } = new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: apiKeys.ann });
  const { id } = await conversations.create({ items: [attaching(...parts)] });
  const input = [
    { type: "computer_call", call_id: "c", action: { type: "screenshot" } },
    { type: "computer_call_output", call_id: "c", output },
  ];
  await gateway.create({ conversation: id, input, tools: [{ type: "computer_use_preview" }] }, ANN);
  expect(await sizesOfImagesIn(model.requests[0])).toEqual([[2000, 1000], [2000, 1000]]);
  expect(JSON.stringify(model.requests[0])).not.toContain("file_id");
});
