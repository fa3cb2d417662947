import { expect, it } from "@effect/vitest";
import { Effect } from "effect";
import { compact } from "../../src/pipeline/mod.ts";
import { firstRound } from "../../src/testing/mod.ts";
import { mcpTool } from "../support/gateway.ts";
import { noiseBytes } from "../support/images.ts";
import {
  call,
  COMPLETED,
  gatewayCall,
  itemEvents,
  message,
  testLayer,
  through,
} from "../support/stages.ts";

const layer = testLayer({
  servers: { s: { look: { run: () => Effect.die("compact runs nothing") } } },
});
const makeRound = Effect.provide(
  firstRound({ model: "m", input: "hi", tools: [mcpTool("s")] }),
  layer,
);

const MODEL_DONE = { _tag: "ModelDone", outcome: COMPLETED };
const ready = (round, index) => ({ _tag: "CallReady", ...gatewayCall(round, index, "s__look") });
const budgeted = (round, index, text) => ({
  ...ready(round, index),
  _tag: "Budgeted",
  result: { blocks: [{ _tag: "Text", text }] },
});

it.scoped("makes the next context in call order, whichever result came first", () =>
  Effect.gen(function* () {
    const round = yield* makeRound;
    const out = yield* through(compact(round), [
      ...itemEvents(0, message("Looking")),
      ready(round, 1),
      ready(round, 2),
      MODEL_DONE,
      budgeted(round, 2, "two"),
      budgeted(round, 1, "one"),
    ]);
    expect(out.at(-1)).toMatchObject({ _tag: "Next", state: { roundsDone: 1, toolCalls: 2 } });
    expect(
      out.at(-1).state.context.map(({ _tag, callId, parts }) => [_tag, callId, parts?.[0].text]),
    ).toEqual([
      ["Message", undefined, "hi"],
      ["Message", undefined, "Looking"],
      ["Call", "call_1", undefined],
      ["Call", "call_2", undefined],
      ["Result", "call_1", "one"],
      ["Result", "call_2", "two"],
    ]);
  }));

it.scoped("finishes on an answer, and on a call for the client", () =>
  Effect.gen(function* () {
    const round = yield* makeRound;
    for (const item of [message("Hi"), call("own")]) {
      const out = yield* through(compact(round), [...itemEvents(0, item), MODEL_DONE]);
      expect(out.at(-1)).toEqual({ _tag: "Finish", outcome: COMPLETED });
    }
  }));

const payload = noiseBytes(3000).toString("base64");
const wrapped = payload.replace(/.{76}/g, "$&\n");
const link = `https://a.example/svg/${noiseBytes(3000).toString("base64url")}`;
const hashes = Array.from({ length: 50 }, (_, seed) => noiseBytes(32, seed).toString("hex")).join(
  "\n",
);

it.scoped.each([
  ["a JSON field", `{"data":"${payload}"}`, '{"data":"[4000 characters of base64 left out]"}'],
  [
    "a short data URL",
    `data:font/woff;base64,${payload.slice(0, 80)} end`,
    "data:font/woff;base64,[80 characters of base64 left out] end",
  ],
  ["wrapped lines", `<${wrapped}>`, `<[${wrapped.length} characters of base64 left out]>`],
  [
    "lines wrapped inside JSON",
    JSON.stringify(wrapped),
    `"[${wrapped.length + 52} characters of base64 left out]"`,
  ],
  ["a token, which it keeps", payload.slice(0, 900), payload.slice(0, 900)],
  ["a signed link, which it keeps", link, link],
  ["hashes, which it keeps", hashes, hashes],
  ["one long word, which it keeps", "x".repeat(5000), "x".repeat(5000)],
])("keeps base64 out of the model's text: %s", ([, text, expected]) =>
  Effect.gen(function* () {
    const round = yield* makeRound;
    const [settled] = yield* through(compact(round), [budgeted(round, 0, text)]);
    expect(settled.modelView).toEqual([{ _tag: "Text", text: expected }]);
  }));
