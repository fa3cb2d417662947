import { expect, test } from "vitest";
import { scrape } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { resultsIn, toolNamesIn } from "../support/model.ts";

const REPAIRS = 'sluice_repairs_total{name="repeated_calls",upstream="local"}';
const ADAPTATIONS = 'sluice_adaptations_total{name="forced_call_retry",upstream="local"}';

/** It first ignores a forced call, and then makes the same call four times. */
const wayward = (body) => {
  if (!JSON.stringify(body).includes("must call")) return DONE;
  return toolNamesIn(body).length > 0 && resultsIn(body).length < 4 ? calling("look") : DONE;
};

const start = () => startWithTools(wayward, { look: () => "nothing" });

test("each repair and adaptation is counted for every round that needs it", async () => {
  const { gateway } = await start();
  const before = await scrape(gateway);
  await gateway.create({ tool_choice: "required" });
  await gateway.create({ tool_choice: "required", store: false });
  await expect.poll(async () => {
    const after = await scrape(gateway);
    return [REPAIRS, ADAPTATIONS].map((series) => after[series] - (before[series] ?? 0));
  }).toEqual([4, 2]);
});

test("each is logged once for each model", async () => {
  const { gateway } = await start();
  for (const model of ["one", "one", "two"]) {
    await gateway.create({ model, tool_choice: "required" });
  }
  const logged = () =>
    gateway.logs.flatMap((line) => /Model .* needs the \w+ \w+/.exec(line) ?? []);
  await expect.poll(logged).toEqual([
    "Model 'one' on upstream 'local' needs the adaptation forced_call_retry",
    "Model 'one' on upstream 'local' needs the repair repeated_calls",
    "Model 'two' on upstream 'local' needs the adaptation forced_call_retry",
    "Model 'two' on upstream 'local' needs the repair repeated_calls",
  ]);
});

test("each is kept with the report of its round", async () => {
  const { gateway } = await start();
  const { id } = await gateway.create({ tool_choice: "required" });
  const { rounds } = await (await fetch(`${gateway.url}/console/responses/${id}`)).json();
  expect(rounds.map(({ workarounds = [] }) => workarounds.map(({ name }) => name))).toEqual([
    ["forced_call_retry"],
    [],
    [],
    ["repeated_calls"],
    ["repeated_calls"],
    [],
  ]);
});
