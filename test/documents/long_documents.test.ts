import { describe, expect, test } from "vitest";
import {
  cachedShare,
  chatOf,
  KNOWN,
  promptTokens,
  prose,
  startStrict,
  WINDOW,
  wordsIn,
} from "../context/strict_model.ts";
import { user } from "../support/codex.ts";
import { functionTool, itemsOf, startWithModel } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { APIS, imagesIn, refusal, resultsIn, toolNamesIn } from "../support/model.ts";
import { pdfOf } from "../support/pdfs.ts";
import { attaching, clientResult, inputFile, longPdf, reading, resource, SCAN } from "./support.ts";

const BOOK = longPdf(100);
const WITH_BOOK = attaching(inputFile("book.pdf", BOOK));

/** The id in the note on what is left out. */
const idIn = (body) => /with the id (\w+)\.\]/.exec(/To read them.*/.exec(wordsIn(body)))[1];

/** A model that makes these calls to `read_tool_output`, one after another, and then answers. */
const readsWith = (calls) => {
  const left = [...calls];
  return (body) => left.length > 0 ? reading({ id: idIn(body), ...left.shift() }) : DONE;
};

const outputsOf = (response) =>
  itemsOf(response, "mcp_call").filter(({ name }) => name === "read_tool_output")
    .map(({ output, error }) => output ?? error.content[0].text);

describe.each(APIS)("over a %s upstream", (api) => {
  test.each(KNOWN)("an attached document takes what a %s window can spare", async (known) => {
    const { gateway, answered, summaries } = await startStrict(() => DONE, { api, known });
    await gateway.stream({ input: [WITH_BOOK] });
    expect(promptTokens(answered[0])).toBeGreaterThan(WINDOW / 2);
    expect(promptTokens(answered[0])).toBeLessThan(WINDOW * 7 / 8);
    expect(wordsIn(answered[0])).toMatch(/marker1x.*are left out.*marker100x.*What does it say/s);
    expect(toolNamesIn(answered[0])).toEqual(["read_tool_output"]);
    expect(summaries).toEqual([]);
  });

  test("a document that fits is shown whole, though it is more than a tool's result may be", async () => {
    const { gateway, answered } = await startStrict(() => DONE, { api, window: 100_000 });
    await gateway.stream({ input: [WITH_BOOK] });
    expect(wordsIn(answered[0]).match(/marker\d+x/g)).toHaveLength(100);
    expect(toolNamesIn(answered[0])).toEqual([]);
  });

  describe.each(["a user", "a client's tool", "an MCP tool"])("in a long PDF from %s", (source) => {
    async function read(calls) {
      const reads = readsWith(calls);
      const isMcp = source === "an MCP tool";
      const { gateway, answered } = await startStrict(
        (body, at) => isMcp && at === 0 ? calling("get") : reads(body),
        {
          api,
          window: 32_768,
          tools: isMcp && { get: () => ({ content: [resource("book.pdf", BOOK)] }) },
        },
      );
      const result = source === "a client's tool"
        ? clientResult([inputFile("book.pdf", BOOK)])
        : [];
      const { response } = await gateway.stream({
        input: [source === "a user" ? WITH_BOOK : user("Go."), ...result],
      });
      return { answered, outputs: outputsOf(response) };
    }

    test("the model reads on by page, by search and by offset", async () => {
      const { outputs: [page, found, more, missing] } = await read([
        { page: 60 },
        { search: "MARKER61x" },
        { offset: 50_000 },
        { page: 101 },
      ]);
      expect(page).toMatch(/^\[Page 60 of 100\]\nmarker60x\n/);
      expect(page).not.toContain("marker61x");
      expect(found).toMatch(/^\[At offset \d+, on page 61\].*marker61x/s);
      expect(more).toMatch(/\[Characters 50000 to \d+ of \d+\. Continue at offset/);
      expect(missing).toMatch(/There is no page 101: .* has 100 pages/);
    });

    test("the model can ask to see a page", async () => {
      const { answered } = await read([{ page: 60, picture: true }]);
      expect(imagesIn(answered.at(-2))).toEqual([]);
      expect(imagesIn(answered.at(-1))).toHaveLength(1);
    });

    if (source === "a user") return;
    test("the text is within the budget of a tool's result", async () => {
      const [text] = resultsIn((await read([])).answered.at(-1));
      expect(text.length).toBeGreaterThan(20_000);
      expect(text.length).toBeLessThan(32_768 / 4 * 3 + 200);
    });
  });
});

test.each(["stored", "sealed", "bare"])(
  "a %s chat about a long document keeps its prefix, and can always read the document",
  async (kind) => {
    let id;
    const { gateway, answered, summaries } = await startStrict((body) => {
      id ??= idIn(body);
      return wordsIn(body).endsWith("Page 50?") ? reading({ id, page: 50 }) : { text: prose(150) };
    });
    let [input, response] = [[], undefined];
    for (let turn = 0; turn <= 40; turn++) {
      const message = turn === 0 ? WITH_BOOK : user(turn === 40 ? "Page 50?" : prose(50, turn));
      input = [...input, message];
      response = await gateway.create(
        kind === "stored"
          ? { input: [message], previous_response_id: response?.id }
          : { input, store: false, include: ["reasoning.encrypted_content"] },
      );
      input = input.concat(
        kind === "bare" ? { role: "assistant", content: prose(150) } : response.output,
      );
    }
    expect(summaries.length).toBeGreaterThan(0);
    expect(summaries.length).toBeLessThan(4);
    expect(cachedShare(answered)).toBeGreaterThan(0.85);
    expect(wordsIn(answered.at(-2))).toContain(
      `has the earlier file 'book.pdf' under the id ${id}`,
    );
    expect(outputsOf(response)).toEqual([expect.stringContaining("marker50x")]);
  },
);

test("a new document takes its room from the earlier ones, and not from the chat", async () => {
  const { gateway, answered, summaries } = await startStrict(() => DONE);
  const second = attaching(inputFile("second.pdf", longPdf(100, "second")));
  await gateway.create({ input: [WITH_BOOK, DONE_MESSAGE, ...chatOf(3), second] });
  const text = wordsIn(answered[0]);
  expect(text.match(/marker\d+x/g)).toEqual(["marker1x"]);
  expect(text.match(/second\d+x/g).length).toBeGreaterThan(6);
  expect(text).toContain("Question 0.");
  expect(summaries).toEqual([]);
});

const DONE_MESSAGE = { role: "assistant", content: "Done." };

test("a long scan shows as many pages as the window has room for", async () => {
  const { gateway, answered } = await startStrict(() => DONE);
  const scan = attaching(inputFile("scan.pdf", pdfOf(Array(30).fill(SCAN))));
  const first = await gateway.create({ input: [scan] });
  expect(imagesIn(answered[0])).toHaveLength(2);
  expect(wordsIn(answered[0]).match(/Page \d+ of 'scan|Pictures of some pages/g))
    .toEqual(["Page 1 of 'scan", "Page 2 of 'scan", "Pictures of some pages"]);
  await gateway.create({ previous_response_id: first.id });
  expect(cachedShare(answered)).toBe(1);
});

test("a huge document comes to fit a server whose refusals give no size", async () => {
  const overflow = () =>
    refusal(400, "The prompt is too long.", { code: "context_length_exceeded" });
  const { gateway, answered, overflows } = await startStrict(() => DONE, {
    known: "refused",
    window: 2048,
    overflow,
  });
  await gateway.create({ input: [attaching(inputFile("log.txt", prose(400_000)))] });
  expect(overflows.length).toBeGreaterThan(6);
  expect(wordsIn(answered[0])).toContain("are left out");
});

test("a document is shortened even where turns may not be dropped", async () => {
  const { gateway, answered } = await startStrict(() => DONE);
  await gateway.create({ input: [...chatOf(12), WITH_BOOK], truncation: "disabled" });
  expect(wordsIn(answered[0])).toMatch(/Question 0.*marker1x.*are left out/s);
});

test("a history that ends in a long document can be compacted, and goes on", async () => {
  const { gateway, answered } = await startStrict(() => DONE);
  const body = JSON.stringify({ model: "m", input: [...chatOf(4), WITH_BOOK] });
  const http = await fetch(`${gateway.url}/v1/responses/compact`, { method: "POST", body });
  await gateway.create({ input: [...(await http.json()).output, user("Go on.")] });
  expect(wordsIn(answered[0])).toMatch(/marker1x.*SUMMARY/s);
});

describe("read_tool_output", () => {
  const upstream = { contextWindow: WINDOW };

  test.each([
    "registry.ollama.ai/library/gemma3:latest does not support tools",
    "Something about this request is wrong.",
  ])("is left out for a server that refuses it with: %s", async (message) => {
    const script = (body) => body.tools ? refusal(400, message) : DONE;
    const { gateway, model } = await startWithModel(script, { upstream });
    await gateway.stream({ input: [WITH_BOOK] });
    expect(wordsIn(model.requests.at(-1))).toContain("marker1x");
    const tools = [functionTool("own")];
    expect((await gateway.refused({ input: [WITH_BOOK], tools })).message).toContain(message);
  });

  test("is not offered to a request that forces a call to the client", async () => {
    const { gateway, model } = await startWithModel([{ calls: [{ name: "own" }] }], { upstream });
    await gateway.create({
      input: [WITH_BOOK],
      tools: [functionTool("own")],
      tool_choice: "required",
    });
    expect(toolNamesIn(model.requests[0])).toEqual(["own"]);
  });

  test("reads a tool's PDF by its own id on a later turn", async () => {
    const script = (body, at) =>
      [
        () => calling("get"),
        () => DONE,
        () =>
          reading({ id: /PDF of 100 pages, with the id (\w+)/.exec(wordsIn(body))[1], page: "70" }),
        () => DONE,
      ][at]();
    const tools = { get: () => ({ content: [resource("book.pdf", BOOK)] }) };
    const { gateway } = await startWithTools(script, tools);
    const { id } = await gateway.create();
    expect(outputsOf(await gateway.create({ previous_response_id: id }))[0]).toContain("marker70x");
  });

  test("finds words that a line break divides, and counts a small offset from its page", async () => {
    const pdf = pdfOf([
      ...Array(30).fill(`${prose(20)}\n`.repeat(20)),
      "The structures man-\nagement\nis done (in C++).",
    ]);
    const calls = [{ search: "Structures management is" }, { search: "(in C++)" }, {
      page: 31,
      offset: 20,
    }];
    const { gateway } = await startWithModel(readsWith(calls), { upstream });
    const [broken, signs, within] = outputsOf(
      await gateway.create({ input: [attaching(inputFile("a.pdf", pdf))] }),
    );
    for (const found of [broken, signs]) expect(found).toMatch(/^\[At offset \d+, on page 31\]/);
    expect(within).toMatch(/^structures man-/);
  });

  test("does not find a document of another conversation", async () => {
    let id;
    const script = (body, at) => {
      id ??= idIn(body);
      return at === 1 ? reading({ id }) : DONE;
    };
    const { gateway } = await startWithModel(script, { upstream });
    await gateway.create({ input: [WITH_BOOK] });
    const other = await gateway.create({ input: [attaching(inputFile("b.pdf", longPdf(50)))] });
    expect(outputsOf(other)).toEqual([expect.stringContaining("There is no text with the id")]);
  });
});
