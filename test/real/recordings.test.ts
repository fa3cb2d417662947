import { readdirSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { functionTool, itemsOf, startWithModel } from "../support/gateway.ts";
import { dataPath, isStream, recorded, recordedLines, recordedText } from "./support/data.ts";
import { readChat, readItems, readResponses, responsesItems } from "./support/reference_decoder.ts";
import { EXPECTED } from "./support/recording_expectations.ts";

const recordings = readdirSync(dataPath("recordings"))
  .filter((folder) => folder.startsWith("upstream-"))
  .flatMap((folder) => readdirSync(dataPath("recordings", folder)).map((f) => `${folder}/${f}`))
  .filter((name) => !name.endsWith(".request.json"));

/** The recordings dropped their framing. The index says which streams ended with `[DONE]`. */
function bodyOf(name) {
  if (!isStream(name)) return recordedText(name);
  const entry = recordedText("INDEX.tsv").split("\n").find((row) => row.startsWith(`${name}\t`));
  const frames = recordedLines(name).map((line) => {
    const { type, error, choices } = JSON.parse(line);
    const event = type ?? (error && !choices ? "error" : undefined);
    return `${event ? `event: ${event}\n` : ""}data: ${line}\n\n`;
  });
  return frames.join("") + (entry.includes("ends with [DONE]") ? "data: [DONE]\n\n" : "");
}

async function replay(name, api, items) {
  const headers = { "content-type": isStream(name) ? "text/event-stream" : "application/json" };
  const turn = { status: 200, headers, body: bodyOf(name) };
  const tools = items.flatMap((item) => {
    if (item.endsWith("()")) return [functionTool(item.slice(0, -2))];
    return item === "image_generation_call" ? [{ type: "image_generation" }] : [];
  });
  return { ...await startWithModel([turn], { api }), tools };
}

const labelOf = ({ type, name }) => type === "function_call" ? `${name}()` : type;

const usageOf = ([input, cached, output, reasoning] = [0, 0, 0, 0]) => ({
  input_tokens: input,
  input_tokens_details: { cached_tokens: cached, cache_write_tokens: 0 },
  output_tokens: output,
  output_tokens_details: { reasoning_tokens: reasoning },
  total_tokens: input + output,
});

test("the recordings are exactly those with expectations", () => {
  const expected = Object.entries(EXPECTED).flatMap(([api, files]) =>
    Object.keys(files).map((file) => `upstream-${api}/${file}`)
  );
  expect(recordings.toSorted()).toEqual(expected.toSorted());
});

describe.each(recordings)("%s", (name) => {
  const [api, file] = name.replace("upstream-", "").split("/");
  const { items, usage, status = "completed", code } = EXPECTED[api]?.[file] ?? {};
  const events = recorded(name);
  const error = code && { code, message: events.findLast(({ error }) => error).error.message };

  const expectRecorded = (response) => {
    expect(response.status).toBe(status);
    expect(response.output.map(labelOf)).toEqual(items);
    expect(readItems(response.output)).toEqual(
      api === "chat" ? readChat(events) : readResponses(events),
    );
    expect(response.usage).toEqual(usageOf(usage));
    expect(response.error).toEqual(error ? expect.objectContaining(error) : null);
    expect(response.incomplete_details).toEqual(
      status === "incomplete" ? { reason: "max_output_tokens" } : null,
    );
    for (const call of itemsOf(response, "function_call")) expect(call.status).toBe(status);
    if (items.includes("image_generation_call")) {
      expect(response.output[0].result).toBe(responsesItems(events)[0].result);
    }
  };

  test("replays as a stream", async () => {
    const { gateway, model, tools } = await replay(name, api, items);
    expectRecorded((await gateway.stream({ tools })).response);
    expect(model.requests).toHaveLength(1);
  });

  test("replays as a blocking response", async () => {
    const { gateway, tools } = await replay(name, api, items);
    if (error) expect(await gateway.refused({ tools })).toMatchObject({ status: 400, ...error });
    else expectRecorded(await gateway.create({ tools }));
  });
});
