import { describe, expect, test } from "vitest";
import { cachedShare, startStrict, wordsIn } from "../context/strict_model.ts";
import { user } from "../support/codex.ts";
import { startWithModel } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { APIS, refusal } from "../support/model.ts";
import { pdfOf } from "../support/pdfs.ts";
import { attaching, clientResult, filesIn, inputFile, longPdf, resource } from "./support.ts";

const pdfFile = (name, bytes) => inputFile(name, bytes, "application/pdf");
const REPORT = longPdf(3);
const FILE = pdfFile("report.pdf", REPORT);
const sentAs = ({ type, ...fields }) => fields;

describe.each(APIS)("a %s upstream that takes files", (api) => {
  const upstream = { files: { whole: true } };
  async function sent(input, settings = upstream) {
    const { gateway, model } = await startWithModel([DONE], { api, upstream: settings });
    await gateway.create({ input });
    return model.requests[0];
  }

  test.each([upstream, { profile: "openai" }])("gets a PDF whole, with %j", async (settings) => {
    const body = await sent([attaching(FILE), ...clientResult([FILE])], settings);
    expect(filesIn(body)).toEqual([sentAs(FILE), sentAs(FILE)]);
    expect(wordsIn(body)).not.toContain("marker");
  });

  test("gets text if the config says so", async () => {
    const body = await sent([attaching(FILE)], { profile: "openai", files: { whole: false } });
    expect([filesIn(body), wordsIn(body)]).toEqual([[], expect.stringContaining("marker3x")]);
  });

  test.each([true, false])(
    "gets an MCP tool's PDF whole on every turn, with store: %s",
    async (store) => {
      const tools = { get: () => ({ content: [resource("report.pdf", REPORT)] }) };
      const { gateway, model } = await startWithTools([calling("get"), DONE, DONE], tools, {
        api,
        upstream,
      });
      const first = await gateway.create({ store, include: ["reasoning.encrypted_content"] });
      await gateway.create(
        store
          ? { previous_response_id: first.id }
          : { input: [user("hi"), ...first.output, user("And?")] },
      );
      expect(model.requests.map(filesIn)).toEqual([[], [sentAs(FILE)], [sentAs(FILE)]]);
      expect(cachedShare(model.requests.slice(0, 2))).toBe(1);
    },
  );

  test("gets other formats only if its API carries them", async () => {
    const files = [inputFile("a.txt", "Hello."), inputFile("a.docx", "PK\x03\x04\0\0\0\0\x01\x02")];
    const body = await sent([attaching(...files)]);
    expect(filesIn(body)).toEqual(api === "chat" ? [] : files.map(sentAs));
    expect(/Hello\..*'a.docx' is not shown/s.test(wordsIn(body))).toBe(api === "chat");
  });

  test("gets the files that only it can find", async () => {
    const files = [{ file_id: "file-AtTheServer" }, { file_url: "https://files.example/a.pdf" }];
    const body = await sent([attaching(...files.map((file) => ({ type: "input_file", ...file })))]);
    expect(filesIn(body)).toEqual(files);
  });

  test("gets a note for a PDF that it would refuse", async () => {
    const body = await sent([attaching(pdfFile("cut.pdf", REPORT.subarray(0, 2000)))]);
    expect([filesIn(body), wordsIn(body)]).toEqual([[], expect.stringContaining("is not shown")]);
  });

  test.each([{ maxPages: 4 }, { maxTotalSize: REPORT.length * 2 }])(
    "gets text for what is past %j",
    async (limit) => {
      const small = pdfFile("small.pdf", pdfOf(["Small."]));
      const files = [FILE, pdfFile("second.pdf", longPdf(3, "second")), small];
      const body = await sent([attaching(...files)], { files: { whole: true, ...limit } });
      expect(filesIn(body)).toEqual([sentAs(FILE), sentAs(small)]);
      expect(wordsIn(body)).toContain("second3x");
    },
  );

  test("gets text for a file that is too long for its window", async () => {
    const { gateway, answered } = await startStrict(() => DONE, { api, upstream });
    await gateway.create({ input: [attaching(pdfFile("book.pdf", longPdf(100)))] });
    expect(filesIn(answered[0])).toEqual([]);
    expect(wordsIn(answered[0])).toMatch(/marker1x.*are left out/s);
  });

  test("gets text once it has refused the file", async () => {
    const script = (body) => filesIn(body).length > 0 ? refusal(400, "Invalid file data.") : DONE;
    const { gateway, model } = await startWithModel(script, { api, upstream });
    const { id } = await gateway.create({ input: [attaching(FILE)] });
    await gateway.create({ previous_response_id: id });
    expect(model.requests.map((body) => wordsIn(body).includes("marker3x"))).toEqual([
      false,
      true,
      true,
    ]);
  });
});
