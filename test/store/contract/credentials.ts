import { Effect, Redacted } from "effect";
import { expect, test } from "vitest";
import { StoreError } from "../../../src/domain/errors.ts";
import { Config } from "../../../src/services/config.ts";
import { makeCredentials } from "../../../src/services/store/credential_store.ts";
import { credentialsOf, promisify, range, travel, untilTestEnds } from "../support.ts";

const textOf = ({ text }) => text && Redacted.value(text);

export function credentialContract(open) {
  test.each(["a stored one", "a new one"])("many callers renew %s once", async (kind) => {
    const { service } = await open();
    const replicas = [await credentialsOf(service), await credentialsOf(service)];
    if (kind === "a stored one") await replicas[0].write("a", "old");
    const stale = await replicas[1].find(["a"]);
    let made = 0;
    const make = Effect.delay(Effect.sync(() => `new ${++made}`), "20 millis");
    const renewed = await Promise.all(range(20).map((i) => replicas[i % 2].renew(stale, make)));
    expect(renewed.map(textOf)).toEqual(Array(20).fill("new 1"));
    expect(textOf(await replicas[0].renew(stale, make))).toBe("new 1");
  });

  test("two callers share one renewal, wherever their fibers yield", async () => {
    const { service } = await open();
    const credentials = await untilTestEnds(
      Effect.provide(makeCredentials(service), Config.layer({})),
    );
    for (const steps of range(64)) {
      const stale = await Effect.runPromise(credentials.find([`id ${steps}`]));
      let made = 0;
      const renew = credentials.renew(stale, Effect.sync(() => `new ${++made}`));
      const late = range(steps).reduce((rest) => Effect.suspend(() => rest), renew);
      const both = Effect.all([late, late], { concurrency: 2 });
      const renewed = await Effect.runPromise(Effect.withMaxOpsBeforeYield(both, 64));
      expect(renewed.map(textOf)).toEqual(["new 1", "new 1"]);
    }
  });

  test("a lock has one holder, until it is freed or its lease runs out", async () => {
    const table = promisify((await open()).service.credentials.table);
    await table.write("a", "old");
    expect(await table.lock("a", "older", "first")).toBe(false);
    expect(await table.lock("a", "old", "first")).toBe(true);
    await table.unlock("a", "second");
    expect(await table.lock("a", "old", "second")).toBe(false);
    travel(15_000);
    expect(await table.lock("a", "old", "first")).toBe(true);
    travel(15_000);
    expect(await table.lock("a", "old", "second")).toBe(false);
    travel(15_000);
    expect(await table.lock("a", "old", "second")).toBe(true);
    await table.unlock("a", "second");
    expect(await table.lock("a", "old", "first")).toBe(true);
  });

  test("a renewal does not undo a login that was made meanwhile", async () => {
    const replica = await credentialsOf((await open()).service);
    await replica.write("a", "old");
    const make = Effect.as(Effect.promise(() => replica.write("a", "login")), "refreshed");
    expect(textOf(await replica.renew(await replica.find(["a"]), make))).toBe("login");
  });

  test("a renewal is stored even if the first write fails", async () => {
    const { service } = await open();
    const { table } = service.credentials;
    let writes = 0;
    const write = (...args) =>
      Effect.suspend(() => writes++ ? table.write(...args) : new StoreError({ reason: "down" }));
    const replica = await credentialsOf({
      ...service,
      credentials: { table: { ...table, write } },
    });
    await replica.renew(await replica.find(["a"]), Effect.succeed("rotated"));
    expect(textOf(await (await credentialsOf(service)).find(["a"]))).toBe("rotated");
  });

  test("a credential opens only under its own id, and with a key that is still there", async () => {
    const { service, query } = await open();
    const [old, fresh] = ["o", "f"].map((letter) => letter.repeat(32));
    await (await credentialsOf(service, { sealKeys: [old] })).write("ann", "token");
    await query(
      "INSERT INTO sluice_credentials SELECT 'bob', value, '', 0 FROM sluice_credentials",
    );
    const rotated = await credentialsOf(service, { sealKeys: [fresh, old] });
    expect(textOf(await rotated.find(["eve", "ann", "bob"]))).toBe("token");
    expect(textOf(await rotated.find(["bob"]))).toBeUndefined();
    const lacking = await credentialsOf(service, { sealKeys: [fresh] });
    expect(textOf(await lacking.find(["ann"]))).toBeUndefined();
  });
}
