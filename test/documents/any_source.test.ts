import { describe, expect, test } from "vitest";
import { cachedShare, wordsIn } from "../context/strict_model.ts";
import { user } from "../support/codex.ts";
import { itemsOf, scrape, startWithModel } from "../support/gateway.ts";
import { noiseBytes, solid } from "../support/images.ts";
import { serveOnLoopback } from "../support/loopback.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { APIS, imagesIn, resultsIn, toolNamesIn } from "../support/model.ts";
import { pdfOf } from "../support/pdfs.ts";
import {
  attaching,
  clientResult,
  filesIn,
  inputFile,
  longPdf,
  resource,
  SCAN,
  sizesOfImagesIn,
} from "./support.ts";

/** Each gives the input of a request, and the script of a model that comes to see the file. */
const SOURCES = {
  "a user": (file) => ({ input: [attaching(inputFile(...file))], script: [] }),
  "a client's tool": (file) => ({
    input: [user("Read it."), ...clientResult([inputFile(...file)])],
    script: [],
  }),
  "an MCP tool": () => ({ input: [user("Read it.")], script: [calling("get")] }),
};

const REPORT = pdfOf(["Sales rose in May.\nCosts fell.", "Nothing else happened."]);

describe.each(APIS)("over a %s upstream", (api) => {
  describe.each(Object.keys(SOURCES))("a file from %s", (source) => {
    async function send(file, config = {}, fields = {}) {
      const { input, script } = SOURCES[source](file);
      const tools = { get: () => ({ content: [resource(...file)] }) };
      const { gateway, model } = await startWithTools([...script, DONE, DONE], tools, {
        api,
        ...config,
      });
      const { response } = await gateway.stream({ input, ...fields });
      const sent = model.requests.at(-1);
      expect(filesIn(sent)).toEqual([]);
      return { gateway, model, input, response, sent, text: wordsIn(sent) };
    }

    test.each([
      ["prices.csv", "text/csv", "item,price\nCafé,3"],
      ["data.json", "application/json", '{"city":"東京"}'],
      ["main.rs", "application/octet-stream", "fn main() {}"],
      ["wrong name.pdf", "application/pdf", "# Only Markdown"],
    ])("that is text reaches the model under its name: %s", async (name, type, content) => {
      const { text } = await send([name, content, type]);
      expect(text.replaceAll("\n\n", "\n")).toContain(`[The file '${name}':]\n${content}`);
      expect(text).not.toContain("not shown");
    });

    test("that is a PDF becomes its pages, whatever it is called", async () => {
      const { text, sent } = await send(["report.txt", REPORT, "text/plain"]);
      expect(text).toContain("[The file 'report.txt' is a PDF of 2 pages, with the id ");
      expect(text).toContain(
        "[Page 1 of 2]\nSales rose in May.\nCosts fell.\n\n[Page 2 of 2]\nNothing else happened.",
      );
      expect(imagesIn(sent)).toEqual([]);
    });

    test("shows its scanned pages as pictures, the first ones first, within the image budget", async () => {
      const upstream = { images: { maxCount: 2, maxEdge: 800 } };
      const { text, sent } = await send(["scan.pdf", pdfOf([SCAN, "Text.", SCAN, SCAN])], {
        upstream,
      });
      expect((await sizesOfImagesIn(sent)).map(([, height]) => height)).toEqual([800, 800]);
      expect(text.match(/Page \d of 'scan.pdf'/g))
        .toEqual(["Page 1 of 'scan.pdf'", "Page 3 of 'scan.pdf'"]);
      expect(text).toContain("Pictures of some pages are left out.");
    });

    test("tells a model that cannot see that a page is a picture", async () => {
      const { text, sent } = await send(["scan.pdf", pdfOf([SCAN])], {
        upstream: { vision: false },
      });
      expect(imagesIn(sent)).toEqual([]);
      expect(text).toContain("this model cannot see images");
    });

    test("that is an image is fitted as one", async () => {
      const png = await solid(4000, 2000).png().toBuffer();
      expect(await sizesOfImagesIn((await send(["a.pdf", png])).sent)).toEqual([[2000, 1000]]);
    });

    test.each([
      [
        "an archive",
        Buffer.concat([Buffer.from("PK\x03\x04\0\0"), noiseBytes(4000)]),
        /neither text/,
      ],
      ["a cut PDF", REPORT.subarray(0, 300), /truncated/],
    ])("that is %s becomes a note, and the next turn works", async (_, bytes, why) => {
      const { text, gateway, response } = await send(["a.pdf", bytes, "application/pdf"]);
      expect(/is not shown: .*/.exec(text)[0]).toMatch(why);
      const next = await gateway.create({ previous_response_id: response.id });
      expect(next.status).toBe("completed");
    });

    test.each([true, false])("reads the same on the next turn, with store: %s", async (store) => {
      const file = ["mixed.pdf", pdfOf(["Sales rose.\n".repeat(100), SCAN])];
      const fields = { store, include: ["reasoning.encrypted_content"] };
      const { gateway, model, input, response, sent } = await send(file, {}, fields);
      await gateway.create(
        store
          ? { previous_response_id: response.id }
          : { input: [...input, ...response.output, user("And?")] },
      );
      expect(imagesIn(sent)).toHaveLength(1);
      expect(imagesIn(model.requests.at(-1))).toEqual(imagesIn(sent));
      expect(cachedShare([sent, model.requests.at(-1)])).toBe(1);
    });
  });
});

describe("a file from an MCP tool", () => {
  async function afterTool(content, config) {
    const { gateway, model } = await startWithTools([calling("get"), DONE], {
      get: () => ({ content }),
    }, config);
    const [{ output }] = itemsOf((await gateway.stream()).response, "mcp_call");
    return { output, text: resultsIn(model.requests[1])[0] };
  }

  test("is given to the client as a link to the PDF, without its text or its pictures", async () => {
    const pdf = pdfOf(["Sales rose.", SCAN]);
    const { output } = await afterTool([resource("a.pdf", pdf)]);
    const [, url] = /^\[Resource\]\(\S*a\.pdf\)\n\[application\/pdf, [^\]]*\]\((\S*)\)$/.exec(
      output,
    );
    expect(Buffer.from(await (await fetch(url)).arrayBuffer())).toEqual(pdf);
  });

  test("that is a text resource has its name too", async () => {
    const content = [{
      type: "resource",
      resource: { uri: "file:///a/b%20c.md?v=1", text: "# B" },
    }];
    const address = "[Resource](file:///a/b%20c.md?v=1)";
    expect(await afterTool(content))
      .toEqual({ output: `${address}\n# B`, text: `${address}\n[The file 'b c.md':]\n# B` });
  });

  test("is not read if 16 PDFs come before it", async () => {
    const { text } = await afterTool(Array.from({ length: 17 }, () => resource("a.pdf", REPORT)));
    expect(text.match(/Sales rose/g)).toHaveLength(16);
    expect(text).toContain("is not shown: the result holds more than 16 PDFs");
  });
});

describe("a file from a client", () => {
  const start = (config) => startWithModel(() => DONE, config);

  test("that is all shown adds no tool to the request", async () => {
    const { gateway, model } = await start();
    await gateway.create({ input: [attaching(inputFile("a.pdf", REPORT))] });
    expect(toolNamesIn(model.requests[0])).toEqual([]);
  });

  test.each([
    ["bare base64", [{ type: "input_file", file_data: REPORT.toString("base64") }]],
    ["a data URL in file_url", [{ type: "input_file", file_url: inputFile("", REPORT).file_data }]],
    ["a string", inputFile("", REPORT, "application/pdf").file_data],
  ])("may be given as %s", async (_, output) => {
    const { gateway, model } = await start();
    await gateway.create({ input: [user("Read it."), ...clientResult(output)] });
    expect(wordsIn(model.requests[0])).toContain("Sales rose in May.");
  });

  test.each([
    [{ file_data: "not base64!" }, "is not shown: it is not valid base64"],
    [{ file_data: "data:text/plain;base64," }, "It is empty."],
    [{}, "is not shown: it has no data"],
  ])("with %j becomes a note", async (fields, note) => {
    const { gateway, model } = await start();
    await gateway.create({ input: [attaching({ type: "input_file", ...fields })] });
    expect(wordsIn(model.requests[0])).toContain(note);
  });

  test("at a URL is not fetched", async () => {
    const { gateway, model } = await start();
    const asked = [];
    const site = await serveOnLoopback((request, response) =>
      response.end(String(asked.push(request.url)))
    );
    await gateway.create({
      input: [attaching({ type: "input_file", file_url: `${site.url}/a.pdf` })],
    });
    expect(wordsIn(model.requests[0])).toContain(
      "it is at a URL, which this gateway does not fetch",
    );
    expect(asked).toEqual([]);
  });

  test.each([
    [{ pdfPages: 1 }, "limits.pdfPages"],
    [{ fileSize: 500 }, "limits.fileSize"],
  ])("past %j is refused by name when it is new, and is a note after that", async (limits, key) => {
    const { gateway, model } = await start({ limits });
    const message = attaching(inputFile("a.pdf", REPORT));
    expect(await gateway.refused({ input: [message] })).toMatchObject({
      status: 400,
      code: "file_too_large",
      param: "input[0].content[0]",
      message: expect.stringContaining(key),
    });
    await gateway.create({ input: [message, user("Never mind.")] });
    expect(wordsIn(model.requests[0])).toContain(key);
  });

  test("is read once, however many turns replay it", async () => {
    const { gateway } = await start();
    const reads = async () => (await scrape(gateway))['sluice_documents_total{status="pdf"}'] ?? 0;
    const before = await reads();
    const input = [attaching(inputFile("a.pdf", longPdf(3)))];
    const { id } = await gateway.create({ input });
    await gateway.create({ previous_response_id: id });
    await gateway.create({ input: [...input, user("And?")], store: false });
    expect(await reads() - before).toBe(1);
  });

  test("counts as the tokens of its text", async () => {
    const { gateway } = await start();
    const count = async (part) => {
      const body = JSON.stringify({ model: "m", input: [attaching(part)] });
      const http = await fetch(`${gateway.url}/v1/responses/input_tokens`, {
        method: "POST",
        body,
      });
      return (await http.json()).input_tokens;
    };
    for (const text of ["Hi.", "A line of text.\n".repeat(5000)]) {
      const added = await count(inputFile("a.txt", text)) -
        await count({ type: "input_text", text });
      expect(added).toBeGreaterThan(0);
      expect(added).toBeLessThan(25);
    }
  });
});
