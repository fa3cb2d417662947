import { FastCheck as fc } from "effect";
import { expect, test } from "vitest";
import { makeEventEncoder } from "../../src/http/apis/responses/delivery.ts";
import { eventsOf } from "../support/gateway.ts";

const place = { item_id: fc.constantFrom("a", "b"), delta: fc.string({ unit: "binary" }) };
const kind = (type, fields = {}) =>
  fc.record({ type: fc.constant(`response.${type}`), ...place, ...fields });

const event = fc.oneof(
  kind("output_text.delta", {
    content_index: fc.nat(1),
    logprobs: fc.array(fc.nat(), { maxLength: 1 }),
  }),
  kind("refusal.delta", { content_index: fc.nat(1) }),
  kind("reasoning_summary_text.delta", { summary_index: fc.nat(1) }),
  kind("function_call_arguments.delta"),
);

test("deltas that share a prefix read back as they were, in any order and whatever their text", () =>
  fc.assert(
    fc.property(fc.array(event, { size: "medium" }), (unnumbered) => {
      const events = unnumbered.map((one, sequence_number) => ({ ...one, sequence_number }));
      const encode = makeEventEncoder();
      const body = events.map((one) => encode([one])).join("");
      expect(eventsOf(`${body}data: [DONE]\n\n`)).toEqual(events);
    }),
    { seed: 3, numRuns: 100 },
  ));
