import { FastCheck as fc } from "effect";
import { expect, test } from "vitest";
import { encodeAnswer } from "../../src/testing/scripted_upstream.ts";
import { APIS, chunk, raw } from "../support/model.ts";
import { BARE, FORMATS, REASONING } from "./samples.ts";
import { inPieces, repaired, startRound } from "./support.ts";

const SAMPLES = [FORMATS, BARE, REASONING].flatMap(Object.values);
const PROSE = ["\n", "\n\n", " ", "    ", "Look.", "and", "潮", "🌊", "`", "```\n", '"', "> ", "<"];

/** Whole and broken markup among prose. */
const output = fc.array(
  fc.oneof(
    fc.constantFrom(...SAMPLES),
    fc.constantFrom(...PROSE, "<think>", "</think>"),
    fc.tuple(fc.constantFrom(...SAMPLES), fc.integer({ min: -80, max: 80 }))
      .map(([text, cut]) => cut < 0 ? text.slice(cut) : text.slice(0, cut)),
  ),
  { minLength: 1, maxLength: 6 },
).map((parts) => parts.join(""));

const cuts = fc.array(fc.nat(), { maxLength: 40 });

const split = (whole, places) => {
  const ends = [...places.map((place) => place % (whole.length + 1)), whole.length]
    .sort((a, b) => a - b);
  return ends.map((end, i) => whole.slice(ends[i - 1] ?? 0, end));
};

const settings = fc.record({ api: fc.constantFrom(...APIS), startsInReasoning: fc.boolean() });

const RUNS = { seed: 11, numRuns: 300 };

test("any split of the text gives the same items and repairs", () => {
  let calls = 0;
  const field = fc.constantFrom("text", "text", "reasoning");
  fc.assert(
    fc.property(
      output,
      cuts,
      settings,
      field,
      fc.boolean(),
      (text, places, options, key, cutOff) => {
        const resultOf = (pieces) => {
          const { items, repairs } = repaired({ [key]: pieces, cutOff }, options);
          return { items, repairs };
        };
        const whole = resultOf(text);
        calls += whole.items.filter(({ _tag }) => _tag === "Call").length;
        expect(resultOf(split([...text], places).map((piece) => piece.join("")))).toEqual(whole);
        expect(resultOf(inPieces(text, 1))).toEqual(whole);
      },
    ),
    RUNS,
  );
  expect(calls).toBeGreaterThan(20);
});

test("any split of the bytes gives the same events", () => {
  fc.assert(
    fc.property(output, cuts, settings, (text, places, options) => {
      const body = Buffer.from(encodeAnswer(options.api, { text: inPieces(text, 7) }));
      expect(split(body, places).flatMap(startRound(options).feed))
        .toEqual(startRound(options).feed(body));
    }),
    { ...RUNS, numRuns: 100 },
  );
});

test("with no call made and no reasoning, no text is lost", () => {
  fc.assert(
    fc.property(output, (markup) => {
      const text = `So.\n${markup.replaceAll("tides", "launch")}`;
      expect(repaired({ text: inPieces(text, 3) }).summary)
        .toEqual({ reasoning: "", text, calls: [] });
    }),
    RUNS,
  );
});

/** All that a client can tell from the events, but for where one delta ends and the next begins. */
const meaningOf = ({ events, repairs }) => ({
  repairs,
  whole: events.filter(({ _tag }) => _tag !== "Delta"),
  characters: events.flatMap(({ text = "", part }) => [...text].map((char) => `${part}${char}`)),
  logprobs: events.flatMap(({ logprobs }) => logprobs ?? []),
});

test("text with no marker passes unchanged, with its logprobs", () => {
  const nearMisses = ["<t", "<b>", "[", "[1]", "{", '{"a"', "analysis ", "fun", "tide ", "<|", ""];
  const token = fc.oneof(fc.constantFrom(...PROSE, ...nearMisses), fc.string({ unit: "grapheme" }));
  fc.assert(
    fc.property(fc.array(token, { minLength: 1 }), (tokens) => {
      const chunks = tokens.map((content) => ({
        choices: [{ delta: { content }, logprobs: { content: [{ token: content, logprob: -1 }] } }],
      }));
      const turn = raw(...chunks, chunk({}, "stop"), "[DONE]");
      expect(meaningOf(repaired(turn))).toEqual(meaningOf(repaired(turn, { repair: false })));
    }),
    RUNS,
  );
});

test("a message with no marker keeps its parts and annotations", () => {
  const part = fc.record({
    text: fc.array(fc.constantFrom(...PROSE), { minLength: 1 }).map((words) => words.join("")),
    annotations: fc.array(fc.record({ start_index: fc.nat(), end_index: fc.nat() })),
  });
  fc.assert(
    fc.property(fc.array(part, { maxLength: 3 }), (content) => {
      const response = { status: "completed", output: [{ type: "message", content }] };
      const turn = raw({ type: "response.completed", response });
      expect(meaningOf(repaired(turn, { api: "responses" })))
        .toEqual(meaningOf(repaired(turn, { api: "responses", repair: false })));
    }),
    { ...RUNS, numRuns: 100 },
  );
});
