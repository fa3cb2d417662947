import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { Effect, Fiber, Stream } from "effect";
import { expect, onTestFinished, test } from "vitest";
import { InFlight } from "../../src/services/admission/in_flight.ts";
import { planTasks } from "../faults/support/plan.ts";
import { faultRun, NO_FINDINGS } from "../faults/support/run.ts";
import { serveOnLoopback } from "../support/loopback.ts";

test("a short run of faults breaks no stream, repeats no tool and leaves nothing", async () => {
  const { counts, findings } = await faultRun(planTasks(1, 80));
  expect(findings).toEqual(NO_FINDINGS);
  expect(counts["streams checked"]).toBeGreaterThan(20);
  expect(counts["http tool works"]).toBeGreaterThan(0);
}, 180_000);

test("each of the run's checks finds the fault that it is for", async () => {
  const { port } = await serveOnLoopback(() => undefined);
  const undo = [];
  onTestFinished(() => Promise.all(undo.map((step) => step())));
  const leak = (folder) =>
    Effect.gen(function* () {
      const socket = connect(port, "127.0.0.1").on("error", () => undefined);
      const child = spawn(process.execPath, ["-e", "setTimeout(() => {}, 180000)"]);
      undo.push(() => socket.destroy(), () => child.kill());
      const fiber = yield* Effect.forkDaemon(Effect.interruptible(Effect.never));
      undo.push(() => Effect.runPromise(Fiber.interrupt(fiber)));
      (yield* InFlight).account("ann").reservation().forceReserve(1);
      writeFileSync(join(folder, "stray"), "");
      yield* Effect.dieMessage("A stage has a bug.");
    });
  const bugs = {
    events: (events) => events.toSpliced(2, 1),
    stage: (folder) => (events) => undo.length > 0 ? events : Stream.drain(leak(folder)),
    // It forgets that an approved call has been claimed.
    store: (store) => ({
      ...store,
      forTenant: (tenant) => {
        const { approvals, ...rest } = store.forTenant(tenant);
        const claim = () => Effect.succeed({ _tag: "Yours" });
        return { ...rest, approvals: { ...approvals, claim } };
      },
    }),
  };

  const calm = { model: "works", breaks: "nothing" };
  const act = (n) => ({ name: "http__act", arguments: { token: `${n}`, how: "works" } });
  const plain = { api: "chat", server: "http", via: "blocking", store: true };
  const answer = () => ({ ...calm, calls: [] });
  // The first task that reaches the stage crashes, so each is there twice.
  const tasks = [0, 1, 2, 3].map((n) =>
    n < 2
      ? { ...plain, n, via: "stream", rounds: [answer()] }
      : { ...plain, n, needsApproval: true, rounds: [{ ...calm, calls: [act(n)] }, answer()] }
  );
  const { findings } = await faultRun(tasks, { bugs, settleMillis: 500 });
  expect(Object.keys(findings).filter((check) => findings[check].length > 0))
    .toEqual(Object.keys(NO_FINDINGS));
});
