import { once } from "node:events";
import { expect, test } from "vitest";
import { launch, ROOT } from "../support/process.ts";
import { digestOf, LARGE, RECORD, writeEntry } from "./contract/large_values.ts";
import { openDatabase } from "./support.ts";

/** Stops for good once it has written the chunks of the text, and before it has written the rest. */
const WRITER = `
  import { writeSync } from "node:fs";
  import { Effect, Schema } from "effect";
  import { StoreUrl } from "./src/domain/config/fields.ts";
  import { openStore } from "./src/services/store/sql/sql_store.ts";

  const stop = () => (writeSync(1, "halfway"), Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0));
  const entries = new Map([["call", ["x".repeat(9_000_000), { toJSON: stop }]]]);
  const [url, record] = process.argv.slice(1);
  await openStore(Schema.decodeSync(StoreUrl)(url), {}).pipe(
    Effect.flatMap((store) =>
      store.forTenant("alice").requests.write(JSON.parse(record), { progress: "Ended", entries, events: [] })
    ),
    Effect.scoped,
    Effect.runPromise,
  );`;

/** `newUrl` gives the URL of an empty store that another process can open. */
export function testCrashes(newUrl) {
  test(
    "no part of a large value is seen while a process writes it, or once it has died",
    async () => {
      const url = await newUrl();
      const { openStore, rows } = await openDatabase(url);
      const store = (await openStore()).forTenant("alice");
      await store.requests.create(RECORD);
      await writeEntry(store, {});
      const expectNoChange = async () => {
        expect(await store.requests.readEntry("q", "call")).toEqual({});
        expect(await store.requests.find("l", ["Ended", "RanTool"]))
          .toMatchObject({ progress: "RanTool" });
        expect((await rows()).chunks).toBe(0);
      };

      const flags = ["--import", "tsx", "--input-type", "module", "-e", WRITER];
      const { child, exited } = launch(process.execPath, [...flags, url, JSON.stringify(RECORD)], {
        cwd: ROOT,
      });
      await once(child.stdout, "data");
      await expectNoChange();
      child.kill("SIGKILL");
      await exited;
      await expectNoChange();

      await writeEntry(store, LARGE);
      expect(digestOf(await store.requests.readEntry("q", "call"))).toBe(digestOf(LARGE));
    },
    60_000,
  );
}
