import { expect, test } from "vitest";
import { functionTool } from "../support/gateway.ts";
import { refusal } from "../support/model.ts";
import { AFTER_CALL, effortIn, startRefusing } from "./refusing_model.ts";

/** Gives the names of the adaptations that are kept with a response's one round. */
async function start(refuse, config) {
  const { gateway } = await startRefusing(refuse, { config });
  return async (request) => {
    const { id } = await gateway.create(request);
    const { rounds } = await (await fetch(`${gateway.url}/console/responses/${id}`)).json();
    return rounds.flatMap(({ workarounds = [] }) => workarounds.map(({ name }) => name));
  };
}

test("an adaptation is reported when it is found and when it is remembered, and no other is", async () => {
  const adaptationsOf = await start((body) => effortIn(body) && refusal(400, "Nope."));
  const request = { reasoning: { effort: "high" }, user: "ann" };
  expect([await adaptationsOf(request), await adaptationsOf(request), await adaptationsOf({})])
    .toEqual([["omit_effort"], ["omit_effort"], []]);
});

test("a profile's adaptation is reported only where it changes the request", async () => {
  const adaptationsOf = await start(() => false, { upstream: { profile: "ollama" } });
  const withProperty = (p) => ({
    model: "mistral",
    input: AFTER_CALL,
    tools: [functionTool("f", { type: "object", properties: { p }, additionalProperties: false })],
  });
  expect(await adaptationsOf(withProperty({ type: "string" }))).toEqual([]);
  expect(await adaptationsOf(withProperty({ const: "x" }))).toEqual(["basic_schemas"]);
});

test("asking again for output that the server could not parse is reported", async () => {
  const adaptationsOf = await start((_, position) =>
    position === 0 && refusal(500, "error parsing tool call")
  );
  expect([await adaptationsOf({}), await adaptationsOf({})]).toEqual([
    ["unreadable_output_retry"],
    [],
  ]);
});
