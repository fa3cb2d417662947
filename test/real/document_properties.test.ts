// Random conversations with documents from every source, in front of the strict server.
import { FastCheck as fc } from "effect";
import { expect, test } from "vitest";
import { cachedShare, KNOWN, prose, startStrict, wordsIn } from "../context/strict_model.ts";
import { attaching, inputFile, longPdf, reading, resource, SCAN } from "../documents/support.ts";
import { user } from "../support/codex.ts";
import { functionTool, itemsOf } from "../support/gateway.ts";
import { calling } from "../support/mcp.ts";
import { APIS } from "../support/model.ts";
import { pdfOf } from "../support/pdfs.ts";

const FILES = [
  "Short.",
  prose(1500),
  prose(40_000),
  "語の長い文。".repeat(5000),
  longPdf(2),
  longPdf(60),
  longPdf(60).subarray(0, 5000),
  pdfOf(["Cover.", ...Array(9).fill(SCAN)]),
  Buffer.alloc(3000),
];

const step = fc.record({
  from: fc.constantFrom("nobody", "user", "client", "mcp"),
  files: fc.array(fc.nat(FILES.length - 1), { minLength: 1, maxLength: 3 }),
  read: fc.constantFrom(undefined, { offset: 3000 }, { page: 2 }, { page: 2, picture: true }),
});

const conversations = fc.sample(
  fc.record({
    steps: fc.array(step, { minLength: 6, maxLength: 12 }),
    api: fc.constantFrom(...APIS),
    known: fc.constantFrom(...KNOWN),
    window: fc.constantFrom(4096, 8192, 32_768),
    store: fc.boolean(),
    whole: fc.boolean(),
  }),
  { seed: 16, numRuns: 40 },
);

test.each(conversations)(
  "conversation %# fails no turn, and its prompt changes only where it was cut",
  async ({ steps, store, whole, ...settings }) => {
    let planned = [];
    const get = ({ files }) => ({ content: files.map((at) => resource(`f${at}`, FILES[at])) });
    const { gateway, answered, flaws } = await startStrict(
      (body) => planned.shift()?.(body) ?? { text: prose(100) },
      { ...settings, tools: { get }, upstream: { files: { whole }, images: { maxCount: 4 } } },
    );
    let [history, previous_response_id] = [[], undefined];
    const send = async (...items) => {
      const before = answered.length;
      const response = await gateway.create({
        input: store ? items : [...history, ...items],
        previous_response_id,
        store,
        include: ["reasoning.encrypted_content"],
        tools: [functionTool("own")],
      });
      expect(response.status).toBe("completed");
      history = [...history, ...items, ...response.output];
      previous_response_id = store ? response.id : undefined;

      const [last, first] = [answered[before - 1], answered[before]];
      const wasCut =
        response.output.find(({ type }) => type !== "mcp_list_tools").type === "reasoning";
      const lostImage = (body) => wordsIn(body).split("An image was removed").length;
      if (last && !wasCut && lostImage(last) === lostImage(first)) {
        expect(wordsIn(first).slice(0, wordsIn(last).length)).toBe(wordsIn(last));
        if (settings.api === "responses") expect(cachedShare([last, first])).toBe(1);
      }
      return response;
    };

    for (const { from, files, read } of steps) {
      const parts = files.map((at) => inputFile(`f${at}`, FILES[at]));
      const readOn = (body) => {
        const id = wordsIn(body).match(/(doc|media)_\w+/g)?.at(-1);
        return read && id && reading({ id, ...read });
      };
      planned = {
        mcp: [() => calling(["get", { files }]), readOn],
        client: [() => ({ calls: [{ name: "own" }] }), readOn],
      }[from] ?? [readOn];
      const response = await send(from === "user" ? attaching(...parts) : user(prose(50)));
      for (const { call_id } of itemsOf(response, "function_call")) {
        await send({ type: "function_call_output", call_id, output: parts });
      }
    }
    expect(flaws).toEqual([]);
  },
);
