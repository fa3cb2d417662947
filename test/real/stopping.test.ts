import { Effect, Layer } from "effect";
import { expect, test } from "vitest";
import { Store, StoreError } from "../../src/mod.ts";
import { answerOf, apiKeys, startWithModel } from "../support/gateway.ts";
import { heldTurn, startModel } from "../support/model.ts";
import { folderWith, listening, sluice } from "../support/process.ts";

const statusOf = async ({ url }, path) => (await fetch(url + path)).status;

/** Sends a gateway SIGTERM in the middle of a stream. `finish` lets the model end that stream. */
async function startDraining() {
  const { turn, release } = heldTurn("Half", " and half");
  const model = await startModel([turn]);
  const cwd = folderWith({ port: 0, limits: { drain: "1 hour" } });
  const gateway = await listening(sluice(["serve", "--upstream", model.url], { cwd }));
  const open = await gateway.post({ stream: true });
  expect(await statusOf(gateway, "/readyz")).toBe(200);
  gateway.child.kill("SIGTERM");
  await expect.poll(() => statusOf(gateway, "/readyz")).toBe(503);
  return { gateway, open, finish: release };
}

test("SIGTERM lets an open response finish, and refuses new ones meanwhile", async () => {
  const { gateway, open, finish } = await startDraining();
  const refusal = await gateway.refused();
  expect(refusal).toMatchObject({ status: 503, code: "shutting_down" });
  expect(Object.fromEntries(refusal.headers))
    .toMatchObject({ "retry-after": "1", connection: "close" });
  expect(await statusOf(gateway, "/healthz")).toBe(200);

  finish();
  const { response } = await gateway.read(open);
  expect([response.status, answerOf(response)]).toEqual(["completed", "Half and half"]);
  expect(await gateway.exited).toBe(0);
});

test.each(["SIGTERM", "SIGINT"])(
  "%s during the drain fails the open responses cleanly",
  async (signal) => {
    const { gateway, open } = await startDraining();
    gateway.child.kill(signal);
    expect((await gateway.read(open)).response.error.code).toBe("shutting_down");
    expect(await gateway.exited).toBe(0);
  },
);

test.each([
  ["fails", new StoreError({ reason: "db.internal refused" })],
  ["hangs", Effect.uninterruptible(Effect.never)],
])("/readyz takes no key, and is 503 while the store %s", async (_, broken) => {
  let isDown = false;
  const services = Layer.effect(
    Store,
    Effect.map(Store, (store) => ({
      ...store,
      ping: Effect.suspend(() => isDown ? broken : store.ping),
    })),
  );
  const { gateway } = await startWithModel([], { apiKeys, options: { services } });
  isDown = true;
  const http = await fetch(`${gateway.url}/readyz`);
  expect([http.status, (await http.json()).error.message])
    .toEqual([503, "The store does not answer."]);
  isDown = false;
  expect(await statusOf(gateway, "/readyz")).toBe(200);
});
