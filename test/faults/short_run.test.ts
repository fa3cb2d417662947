// The longer runs, and the proof that each check can fail, are in test/real.
import { expect, test } from "vitest";
import { planTasks } from "./support/plan.ts";
import { faultRun, NO_FINDINGS } from "./support/run.ts";

test("a short run with injected faults breaks no stream, repeats no tool and leaks nothing", async () => {
  const { counts, findings } = await faultRun(planTasks(1, 12));
  expect(findings).toEqual(NO_FINDINGS);
  expect(counts["streams checked"]).toBeGreaterThan(0);
});
