import { describe, expect, it } from "@effect/vitest";
import { Effect, FastCheck as fc, Stream } from "effect";
import { stopSequenceOf } from "../../src/domain/responses/response.ts";
import { Gateway } from "../../src/mod.ts";
import { parse } from "../../src/pipeline/mod.ts";
import { checkStream, firstRound, ScriptedUpstream } from "../../src/testing/mod.ts";
import { encodeAnswer } from "../../src/testing/scripted_upstream.ts";
import { answerOf, functionTool, typesOf } from "../support/gateway.ts";
import { APIS, chunk, sse } from "../support/model.ts";
import { collect, testLayer, through } from "../support/stages.ts";

const configOf = (api) => ({ upstreams: { u: { url: "http://u.example", api } } });

const roundOn = (api, stop) =>
  firstRound({ model: "m", input: "hi" }, { stop }).pipe(
    Effect.provide(testLayer({ config: configOf(api) })),
  );

/** What a server that tests its text after each character would send. */
function reference(text, sequences) {
  for (let end = 1; end <= text.length; end++) {
    const [found] = sequences.filter((one) => text.slice(0, end).endsWith(one))
      .sort((a, b) => b.length - a.length);
    if (found) return [text.slice(0, end - found.length), found];
  }
  return [text, undefined];
}

const word = fc.stringOf(fc.constantFrom("a", "b", "c", "語"), { minLength: 1, maxLength: 4 });

describe.each(APIS)("over a %s upstream", (api) => {
  it.scoped.prop(
    "the text ends before the first sequence, however it is split",
    [
      fc.array(word, { minLength: 1, maxLength: 8 }),
      fc.array(word, { minLength: 1, maxLength: 3 }),
    ],
    ([pieces, stop]) =>
      Effect.gen(function* () {
        const frames = encodeAnswer(api, { text: pieces }).split(/(?<=\n\n)/);
        const events = yield* through(
          parse(yield* roundOn(api, stop)),
          frames.map((one) => Buffer.from(one)),
        );
        const [text, sequence] = reference(pieces.join(""), stop);
        const of = (tag) => events.filter(({ _tag }) => _tag === tag);
        expect(of("Delta").map(({ text }) => text).join("")).toBe(text);
        expect(of("Close").flatMap(({ item }) => item.parts).map(({ text }) => text).join("")).toBe(
          text,
        );
        expect(of("End").map(({ outcome }) => outcome.stop?.sequence)).toEqual([sequence]);
      }),
    { fastCheck: { seed: 17, numRuns: 150 } },
  );

  const respond = (turn, stop) =>
    collect(Gateway.stream({ model: "m", input: "hi", tools: [functionTool("f")] }, { stop })).pipe(
      Effect.map(checkStream),
      Effect.provide(Gateway.layer(configOf(api), { services: ScriptedUpstream.layer([turn]) })),
    );

  it.effect("a sequence ends the answer, but not the reasoning, and no later call is made", () =>
    Effect.gen(function* () {
      const turn = { reasoning: "Say END.", text: "Yes. END No.", calls: [{ name: "f" }] };
      const response = yield* respond(turn, ["END"]);
      expect(typesOf(response.output)).toEqual(["reasoning", "message"]);
      expect(response.output[0].content[0].text).toBe("Say END.");
      expect([response.status, answerOf(response), stopSequenceOf(response)])
        .toEqual(["completed", "Yes. ", "END"]);
    }));

  it.effect("an answer that begins with a sequence is empty, and is not asked for again", () =>
    Effect.gen(function* () {
      const response = yield* respond({ text: "END" }, ["END"]);
      expect([response.status, answerOf(response)]).toEqual(["completed", ""]);
      expect(response.usage.input_tokens).toBeGreaterThan(0);
    }));
});

it.scoped("the rest of the body is not read", () =>
  Effect.gen(function* () {
    const start = Stream.make(Buffer.from(sse(chunk({ content: "Yes. END" }))));
    const body = Stream.concat(start, Stream.never);
    const events = yield* collect(parse(yield* roundOn("chat", ["END"]))(body));
    expect(events.at(-1).outcome).toMatchObject({ _tag: "Completed", stop: { sequence: "END" } });
  }));
