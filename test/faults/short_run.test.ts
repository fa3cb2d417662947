// The longer runs, and the proof that each check can fail, are in test/real.
import { expect, test } from "vitest";
import { planTasks } from "./support/plan.ts";
import { faultRun, NO_FINDINGS } from "./support/run.ts";

test("a few tasks among faults break no stream, repeat no tool and leave nothing", async () => {
  const { tally, findings } = await faultRun(planTasks(1, 12));
  expect(findings).toEqual(NO_FINDINGS);
  expect(tally["streams checked"]).toBeGreaterThan(0);
});
