import { Effect, Layer } from "effect";
import { expect, test } from "vitest";
import { StoreError } from "../../src/domain/errors.ts";
import { Store } from "../../src/mod.ts";
import { memoryStoreLayer, ScriptedUpstream } from "../../src/testing/mod.ts";
import { ANN, answerOf, apiKeys, BOB, startGateway, startWithModel } from "../support/gateway.ts";
import { startMcp } from "../support/mcp.ts";
import { startModel } from "../support/model.ts";
import { THINGS, toolsFor } from "../tool_search/support.ts";

const check = async ({ url }, part, headers) =>
  (await fetch(`${url}/console/check/${part}`, { method: "POST", headers })).json();

test("a tenant is not told to mend a fallback that serves another tenant", async () => {
  const { url } = await startModel([]);
  const gateway = await startGateway({
    apiKeys,
    upstreams: {
      anns: { url, tenants: ["ann"], fallback: { upstream: "spare" } },
      spare: { url, models: [] },
    },
  });
  expect(await check(gateway, "upstreams", BOB)).toMatchObject([{ name: "spare", problems: [] }]);
});

test("a check takes no turn of a scripted upstream", async () => {
  const services = ScriptedUpstream.layer([{ text: "The first turn." }]);
  const { gateway } = await startWithModel([], { options: { services } });
  expect(await check(gateway, "upstreams")).toMatchObject([{ isUp: true, problems: [] }]);
  expect(answerOf(await gateway.create())).toBe("The first turn.");
});

test("a failing store is reported, and only the operator is told its error", async () => {
  const ping = Effect.fail(new StoreError({ reason: "/var/sluice.db is read-only" }));
  const services = Layer.effect(Store, Effect.map(Store, (own) => ({ ...own, ping })))
    .pipe(Layer.provide(memoryStoreLayer()));
  const problem = { title: "store", status: "fail", advice: expect.stringContaining("can write") };
  expect(await check(await startGateway({}, { services }), "gateway"))
    .toEqual([{ ...problem, message: "The store failed: /var/sluice.db is read-only." }]);
  expect(await check(await startGateway({ apiKeys }, { services }), "gateway", ANN))
    .toEqual([{ ...problem, message: "It cannot be read or written." }]);
});

test("weighing the tools asks an upstream only for its models, and only once", async () => {
  const model = await startModel([], { models: [{ id: "m", max_model_len: 2048 }] });
  const { url } = await startMcp(toolsFor(THINGS.slice(0, 2)));
  const gateway = await startGateway({
    upstreams: { local: { url: model.url } },
    mcpServers: { s: { url, defer: false } },
  });
  expect(await check(gateway, "gateway")).toMatchObject([
    { title: "tools for m", message: expect.stringContaining("The window is 2,048 tokens.") },
  ]);
  expect([model.gets, model.requests]).toEqual([["/v1/models"], []]);
});
