// Documents that real programs made, from real clients and servers, in front of real model servers.
import { createReadStream, realpathSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import OpenAI from "openai";
import { describe, expect, test } from "vitest";
import { attaching, inputFile, reading } from "../documents/support.ts";
import { itemsOf, startGateway } from "../support/gateway.ts";
import { APIS, toolNamesIn } from "../support/model.ts";
import { scratchFolder } from "../support/process.ts";
import { referenceServer } from "./support/everything.ts";
import { startLlama } from "./support/llama.ts";
import { TEMPLATE, useOllama } from "./support/ollama.ts";
import {
  encryptedPdf,
  headingOf,
  longPdf,
  scanPdf,
  TEXT_PAGES,
  textPdf,
  truncatedPdf,
} from "./support/pdfs.ts";

const once = (make) => {
  let made;
  return () => made ??= make();
};
const [report, book, scan] = [textPdf, longPdf, scanPdf].map(once);

function saved(name, bytes) {
  const folder = realpathSync(scratchFolder());
  writeFileSync(join(folder, name), bytes);
  return { folder, path: join(folder, name) };
}

async function upload({ url }, bytes) {
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: "unused", maxRetries: 0 });
  const file = createReadStream(saved("report.pdf", bytes).path);
  const { id } = await client.files.create({ file, purpose: "user_data" });
  return { client, input: [attaching({ type: "input_file", file_id: id })] };
}

const WINDOW = 8192;
const ollama = useOllama({
  contextLength: WINDOW,
  maxTokens: 8,
  templates: { tiny: TEMPLATE, plain: "{{ range .Messages }}{{ .Content }}\n{{ end }}" },
});

describe.each(APIS)("in front of Ollama's %s API", (api) => {
  async function start(script, { upstream, ...config } = {}) {
    const proxy = await ollama.proxy(script);
    const upstreams = { ollama: { url: proxy.url, api, ...upstream } };
    return { ...proxy, gateway: await startGateway({ upstreams, ...config }) };
  }
  const answer = () => ({ text: "Done." });

  test("a PDF from server-filesystem is in the model's prompt, on this turn and the next", async () => {
    const { folder, path } = saved("report.pdf", await report());
    const files = {
      command: process.execPath,
      args: [referenceServer("server-filesystem"), folder],
      attach: true,
      allowedTools: ["read_media_file"],
    };
    const call = { calls: [{ name: "files__read_media_file", arguments: { path } }] };
    const { gateway, prompts } = await start((_, at) => at === 0 ? call : answer(), {
      mcpServers: { files },
    });
    const response = await gateway.create({ model: "tiny" });
    await gateway.create({ model: "tiny", previous_response_id: response.id });
    expect(prompts).toHaveLength(3);
    for (const prompt of prompts.slice(1)) {
      expect(prompt).toContain("[The file 'report.pdf' is a PDF of 2 pages");
      for (const line of TEXT_PAGES.flat()) expect(prompt).toContain(line);
    }
  });

  test("500 uploaded pages are fitted to the window, and the model reads page 321", async () => {
    const { gateway, prompts } = await start(({ prompt }) =>
      prompt.includes(headingOf(321))
        ? answer()
        : reading({ id: /doc_\w+/.exec(prompt)[0], page: 321 })
    );
    const { client, input } = await upload(gateway, await book());
    const response = await client.responses.create({ model: "tiny", input });
    expect(response.output_text).toBe("Done.");
    expect(itemsOf(response, "mcp_call").at(-1).output).toContain(headingOf(321));
    expect(prompts.at(-1)).toContain(headingOf(1));
    expect(prompts.at(-1)).toContain("What does it say?");
  });

  test("a model with no tools answers from the start of a long PDF", async () => {
    const { gateway, calls } = await start(answer);
    await gateway.create({
      model: "plain",
      input: [attaching(inputFile("book.pdf", await book()))],
    });
    expect(toolNamesIn(calls.at(-1).body)).toEqual([]);
    expect(calls.at(-1).prompt).toContain(headingOf(1));
  });

  test("a scan, and PDFs that do not open, fail no turn of a model that cannot see", async () => {
    const { gateway, prompts } = await start(answer);
    const pdfs = [await scan(), await encryptedPdf(), await truncatedPdf()];
    const input = [attaching(...pdfs.map((pdf, i) => inputFile(`${i}.pdf`, pdf)))];
    const response = await gateway.create({ model: "tiny", input });
    await gateway.create({ model: "tiny", previous_response_id: response.id });
    expect(prompts.at(-1)).toMatch(
      /content is a picture.*'1.pdf' is not shown: .*password.*'2.pdf' is not shown: .*truncated/s,
    );
  });

  test("a file that it was wrongly said to take is sent again as text", async () => {
    const { gateway, prompts } = await start(answer, { upstream: { files: { whole: true } } });
    await gateway.create({ model: "tiny", input: [attaching(inputFile("a.pdf", await report()))] });
    expect(prompts.at(-1)).toContain(TEXT_PAGES[1][0]);
  });
});

describe("in front of llama-server", () => {
  const start = async () =>
    startGateway({ upstreams: { llama: { url: await startLlama(WINDOW) } } });
  const request = { model: "tiny", max_output_tokens: 16 };

  test("an uploaded PDF is counted among the prompt's tokens", async () => {
    const { client, input } = await upload(await start(), await report());
    const tokens = async (input) =>
      (await client.responses.create({ ...request, input })).usage.input_tokens;
    // A token of this model is a byte.
    const added = await tokens(input) - await tokens([attaching()]);
    expect(added).toBeGreaterThan(Buffer.byteLength(TEXT_PAGES.flat().join("")));
    expect(added).toBeLessThan(500);
  });

  test("500 uploaded pages take most of the window, and a scan fails no turn", async () => {
    const gateway = await start();
    const { client, input } = await upload(gateway, await book());
    const { id, usage } = await client.responses.create({ ...request, input });
    expect(usage.input_tokens).toBeGreaterThan(WINDOW / 2);
    expect(usage.input_tokens).toBeLessThan(WINDOW);
    const next = {
      ...request,
      previous_response_id: id,
      input: (await upload(gateway, await scan())).input,
    };
    expect((await client.responses.create(next)).error).toBeNull();
  });
});
