import { FastCheck as fc } from "effect";
import { expect, test } from "vitest";
import { pinnedEntries, splitIntoBlocks } from "../../src/domain/conversation/blocks.ts";
import { applyCut } from "../../src/domain/conversation/cut.ts";
import { planCut, previewPlan } from "../../src/domain/conversation/plan_cut.ts";
import { contextTokens } from "../../src/domain/conversation/tokens.ts";
import { KNOWN, prose, startStrict, tokensIn, turnsIn, wordsIn } from "../context/strict_model.ts";
import { user } from "../support/codex.ts";
import { solid } from "../support/images.ts";
import { DONE } from "../support/mcp.ts";
import { APIS, refusal } from "../support/model.ts";

const PNG = `data:image/png;base64,${(await solid(600, 500).png().toBuffer()).toString("base64")}`;

const text = (most) =>
  fc.tuple(
    fc.oneof({ arbitrary: fc.nat(most / 20), weight: 4 }, { arbitrary: fc.nat(most), weight: 1 }),
    fc.constantFrom(prose, prose, (n) => "波🌊".repeat(n / 2), (n) => "7,".repeat(n / 2)),
  ).map(([tokens, write]) => `~${write(tokens)}`);

const call = fc.record({
  by: fc.constantFrom("gateway", "client", "unanswered"),
  args: fc.oneof(text(2000).map((q) => JSON.stringify({ q })), fc.constantFrom("", '{"q":')),
  output: text(12_000),
  image: fc.boolean(),
});

const block = fc.oneof(
  fc.record({ role: fc.constantFrom("user", "assistant", "developer"), content: text(4000) }),
  fc.record({ calls: fc.array(call, { minLength: 1, maxLength: 4 }) }),
);

const history = fc.record({
  instructions: text(4000),
  before: fc.array(block, { maxLength: 30, size: "max" }),
  latest: text(4000).map((words) => `Latest ${words}`),
  after: fc.array(block.filter(({ role }) => role !== "user"), { maxLength: 6 }),
});

const blocksOf = ({ before, latest, after }) => [user("First."), ...before, user(latest), ...after];

function itemsOf({ calls, ...message }, at) {
  if (calls === undefined) return [message];
  const all = calls.map((call, n) => ({ ...call, call_id: `call_${at}_${n}` }));
  return [
    ...all.map(({ by, args, output, call_id }) =>
      by === "gateway"
        ? { type: "mcp_call", id: call_id, server_label: "s", name: "f", arguments: args, output }
        : { type: "function_call", call_id, name: "f", arguments: args }
    ),
    ...all.filter(({ by }) => by === "client").map(({ call_id, output, image }) => ({
      type: "function_call_output",
      call_id,
      output: [
        { type: "input_text", text: output },
        ...image ? [{ type: "input_image", image_url: PNG }] : [],
      ],
    })),
  ];
}

test("any history gives a request that a strict server takes, or the overflow error", async () => {
  const server = fc.record({
    api: fc.constantFrom(...APIS),
    known: fc.constantFrom(...KNOWN),
    window: fc.integer({ min: 512, max: 12_000 }),
    summary: fc.constantFrom({ text: "Short." }, { text: prose(3000) }, refusal(500, "Oops.")),
  });
  const outcomes = { whole: 0, cut: 0, refused: 0 };
  const property = fc.asyncProperty(history, server, async (given, { summary, ...config }) => {
    const { gateway, model, flaws, answered } = await startStrict(() => DONE, {
      ...config,
      summarize: () => summary,
    });
    const { instructions, latest } = given;
    const http = await gateway.post({ instructions, input: blocksOf(given).flatMap(itemsOf) });
    const { error, output } = await http.json();
    await Promise.all([gateway.stop(), model.stop()]);

    expect(flaws).toEqual([]);
    outcomes[error ? "refused" : output.length > 1 ? "cut" : "whole"]++;
    if (error) {
      expect(error.code).toBe("context_length_exceeded");
      expect(error.message).toMatch(new RegExp(`about \\d+ tokens.* is ${config.window}\\.`));
      // Only what may not be cut can be the reason.
      const pending = [given.after.at(-1)?.calls ?? []].flat().some(({ by }) =>
        by === "unanswered"
      );
      if (!pending) expect(tokensIn(instructions + latest)).toBeGreaterThan(config.window / 4);
    } else {
      expect(turnsIn(answered[0])[0].text).toBe(instructions);
      expect(wordsIn(answered[0])).toContain(latest);
    }
  });
  await fc.assert(property, { seed: 5, numRuns: 50, endOnFailure: true });
  expect(Math.min(...Object.values(outcomes))).toBeGreaterThan(0);
}, 180_000);

function entriesOf({ calls, role, content }, at) {
  const parts = (
    text,
    image,
  ) => [{ _tag: "Text", text }, ...image ? [{ _tag: "Image", url: "" }] : []];
  if (calls === undefined) {
    return [{ _tag: "Message", role: role.replace("developer", "system"), parts: parts(content) }];
  }
  return [
    ...calls.map(({ by, args }, n) => ({
      _tag: "Call",
      callId: `${at}.${n}`,
      name: "f",
      arguments: args,
      target: by === "gateway" ? { label: "s", name: "f" } : undefined,
    })),
    ...calls.map(({ output, image }, n) => ({
      _tag: "Result",
      callId: `${at}.${n}`,
      parts: parts(output, image),
    })),
  ];
}

test("a cut reaches any limit that leaves room for the essentials, and parts no call from its result", () => {
  const property = fc.property(history, fc.integer({ min: 30, max: 12_000 }), (given, spare) => {
    const context = [{ role: "developer", content: given.instructions }, ...blocksOf(given)]
      .flatMap(entriesOf);
    const kept = pinnedEntries(splitIntoBlocks(context));
    const limit = contextTokens(kept) + spare;
    const plan = planCut(context, limit, true);
    const summary = plan.drop && { text: "", lossy: true, keep: plan.drop.keep };
    const cut = applyCut(context, { ...plan.cut, summary }, () => "text_0");

    expect(contextTokens(previewPlan(context, plan))).toBeLessThanOrEqual(limit);
    expect(contextTokens(cut)).toBeLessThanOrEqual(limit);
    expect(kept.map(({ parts }) => parts[0].text)).toEqual([given.instructions, given.latest]);
    expect(cut.filter((entry) => kept.includes(entry))).toEqual(kept);
    const idsOf = (tag) => cut.filter(({ _tag }) => _tag === tag).map(({ callId }) => callId);
    expect(idsOf("Result")).toEqual(idsOf("Call"));
  });
  fc.assert(property, { seed: 5, numRuns: 300, endOnFailure: true });
});
