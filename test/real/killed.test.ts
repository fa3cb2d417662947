import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { HOUR, NO_ROWS, openDatabase, range, sqliteUrl, travel } from "../store/support.ts";
import { itemsOf } from "../support/gateway.ts";
import { noise, noiseBytes } from "../support/images.ts";
import { calling, imageBlock, startMcp, thenAnswer } from "../support/mcp.ts";
import { startModel } from "../support/model.ts";
import { folderWith, listening, sluice } from "../support/process.ts";
import { usePostgres } from "./support/postgres.ts";

const postgres = usePostgres();

const CLIENTS = 6;
const TURNS_IN_A_CHAIN = 4;
const PICTURE = await noise(30, 30).png().toBuffer();

/** Streams one response, and notes it the moment that its terminal event has arrived. */
async function streamOne(gateway, request, seen) {
  let text = "";
  for await (const bytes of (await gateway.post({ ...request, stream: true })).body) {
    text += Buffer.from(bytes);
    const data = /event: response\.(?:completed|incomplete|failed)\ndata: (.*)\n\n/.exec(text)?.[1];
    if (data) return seen[seen.push({ request, response: JSON.parse(data).response }) - 1].response;
  }
  throw new Error(`The stream ended early: ${text.slice(-300)}`);
}

async function expectWhole({ url }, seen) {
  const get = (path) => fetch(`${url}/v1/${path}`);
  for (const { request, response } of seen) {
    expect(response.status).toBe("completed");
    expect(await (await get(`responses/${response.id}`)).json()).toEqual(response);
    const { data } = await (await get(`responses/${response.id}/input_items?limit=1`)).json();
    expect(data[0].content[0].text).toBe(request.input);
    const [link] = /media\/\w+/.exec(itemsOf(response, "mcp_call")[0].output);
    expect(PICTURE.equals(Buffer.from(await (await get(link)).arrayBuffer()))).toBe(true);
  }
}

test.each([
  ["SQLite", 20, sqliteUrl],
  ["PostgreSQL", 5, postgres.newDatabase],
])(
  "on %s, %i SIGKILLs under load lose no response whose end was seen",
  async (name, kills, newUrl) => {
    const mcp = await startMcp({ look: () => ({ content: [imageBlock(PICTURE)] }) });
    const model = await startModel(thenAnswer(calling("look")));
    const store = await newUrl();
    const cwd = folderWith({
      store,
      upstreams: { local: { url: model.url } },
      mcpServers: { s: { url: mcp.url, attach: true, parallel: true } },
    });
    // A killed process leaves its spool behind.
    const serve = () => listening(sluice(["serve", "--port", "0"], { cwd, env: { TMPDIR: cwd } }));

    const seen = [];
    // Each client's chain goes on across the kills.
    const clients = range(CLIENTS).map(() => ({ turns: 0, sent: 0, last: undefined }));
    for (const moment of noiseBytes(kills, 4)) {
      const gateway = await serve();
      const seenBefore = seen.length;
      const load = Promise.all(clients.map(async (client, i) => {
        while (!gateway.child.killed) {
          const previous_response_id = client.turns % TURNS_IN_A_CHAIN ? client.last : undefined;
          // The same input again would be a retry, whose call may have been cut off.
          const request = { previous_response_id, input: `client ${i}, request ${client.sent++}` };
          try {
            client.last = (await streamOne(gateway, request, seen)).id;
            client.turns++;
          } catch (error) {
            if (!gateway.child.killed) throw error;
          }
        }
      }));
      await Promise.race([
        load,
        expect.poll(() => seen.length, { interval: 5 }).toBeGreaterThan(seenBefore),
      ]);
      await sleep(moment * 2);
      gateway.child.kill("SIGKILL");
      await Promise.all([load, gateway.exited]);
    }
    await expectWhole(await serve(), seen);

    // Half a transaction would leave rows that nothing owns.
    const { query, rows, openStore } = await openDatabase(store);
    if (name === "SQLite") {
      expect(await query("PRAGMA integrity_check")).toEqual([{ integrity_check: "ok" }]);
    }
    const stored = await query("SELECT tenant, id FROM sluice_responses");
    expect(stored.length, "Some responses were cut off").toBeGreaterThan(seen.length);
    const { forTenant } = await openStore();
    for (const { tenant, id } of stored) await forTenant(tenant).responses.remove(id);
    // A request that was killed before its first call has a record until that expires.
    travel(HOUR);
    await openStore();
    await expect.poll(rows).toEqual(NO_ROWS);
  },
  900_000,
);
