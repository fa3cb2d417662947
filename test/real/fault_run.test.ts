import { expect, test } from "vitest";
import { CHOICES, planTasks } from "../faults/support/plan.ts";
import { faultRun, NO_FINDINGS } from "../faults/support/run.ts";

const seed = Number(process.env.SLUICE_TEST_SEED ?? 2);

const each = (choices, name) => Object.keys(choices).map(name);

/** A run that never met one of these would show nothing about it. */
const MUST_HAPPEN = [
  ...each(CHOICES.via, (via) => [`${via} completed`, `${via} refused`]),
  ...each(CHOICES.model, (how) => `model ${how}`),
  ...each(CHOICES.tool, (how) => [`http tool ${how}`, `stdio tool ${how}`]),
  ...each(CHOICES.connection, (how) => ["a key", "no key"].map((key) => `sdk ${how} with ${key}`)),
  ...each(CHOICES.sdkAsks, (asks) => `sdk answered on a retry (${asks})`),
  ["stream", "blocking", "socket"].map((via) => `${via} left`),
  ["stream", "socket", "background"].map((via) => `${via} failed`),
  ["reads", "writes", "disk"].map((what) => `outage of ${what}`),
  ["the store", "the socket", "its items"].map((how) => `continued by ${how}`),
  ["client resumes", "background cancelled", "approved twice", "error store_unavailable"],
  "sdk timed out",
].flat();

test(`1,000 responses among faults, from seed ${seed}`, async () => {
  // Approvals and retries make more responses than tasks.
  const { counts, findings } = await faultRun(planTasks(seed, 850));
  console.log(Object.entries(counts).sort().map((entry) => entry.join(": ")).join("\n"));
  expect(findings).toEqual(NO_FINDINGS);
  expect(counts.responses).toBeGreaterThanOrEqual(1000);
  expect(MUST_HAPPEN.filter((what) => !counts[what])).toEqual([]);
}, 600_000);
