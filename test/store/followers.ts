import { setTimeout as sleep } from "node:timers/promises";
import * as Statement from "@effect/sql/Statement";
import { Effect } from "effect";
import { expect, test } from "vitest";
import { checkStream } from "../../src/testing/mod.ts";
import { answerOf, eventsOf, itemsOf, mcpTool, startGateway } from "../support/gateway.ts";
import { latch } from "../support/loopback.ts";
import { calling, DONE, startMcp } from "../support/mcp.ts";
import { chunk, sse, startModel } from "../support/model.ts";
import { openDatabase, range } from "./support.ts";

const MANY = 300;

/** Two gateways on one store. `queriesPerSecond` counts those of both, while nothing happens. */
async function startReplicas(url, script, config = {}) {
  const { options } = await (await openDatabase(url)).openStore();
  const model = await startModel(script);
  let queries = 0;
  const around = Statement.setTransformer((statement) => Effect.sync(() => (queries++, statement)));
  const [here, there] = await Promise.all(
    range(2).map(() =>
      startGateway({ upstreams: { local: { url: model.url } }, ...config }, { ...options, around })
    ),
  );
  const queriesPerSecond = async (millis) => {
    const [before, start] = [queries, performance.now()];
    await sleep(millis);
    return (queries - before) / (performance.now() - start) * 1000;
  };
  return { here, there, queries: () => queries, queriesPerSecond };
}

/** Follows a response. `until` reads on until the stream holds a text, and gives all of it. */
async function follow({ url }, id) {
  const { body } = await fetch(`${url}/v1/responses/${id}?stream=true`);
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  const until = async (wanted) => {
    while (!text.includes(wanted)) {
      const { done, value } = await reader.read();
      expect(done, text).toBe(false);
      text += value;
    }
    return text;
  };
  return { until, leave: () => reader.cancel() };
}

const allRead = (followers, wanted) => Promise.all(followers.map(({ until }) => until(wanted)));

/** A model that says "one", and then "two" and the end when it is told to. */
function pausingModel() {
  const [second, end] = [latch(), latch()];
  const turn = async (response) => {
    response.writeHead(200).write(sse(chunk({ content: "one" })));
    await second.opened;
    response.write(sse(chunk({ content: "two" })));
    await end.opened;
    response.end(sse(chunk({}, "stop"), "[DONE]"));
  };
  return { script: () => turn, second, end };
}

export function testFollowers(newUrl) {
  test.each([1, MANY])(
    "300 idle followers of %i response(s) on each replica take under 20 queries a second",
    async (count) => {
      const { script, second, end } = pausingModel();
      const { here, there, queries, queriesPerSecond } = await startReplicas(
        await newUrl(),
        script,
      );
      const ids = [];
      for (const i of range(count)) {
        ids.push((await [here, there][i % 2].create({ background: true })).id);
      }
      const followers = await Promise.all(
        [here, there].flatMap((gateway) => range(MANY).map((i) => follow(gateway, ids[i % count]))),
      );
      await allRead(followers, '"delta":"one"');
      const rate = await queriesPerSecond(3000);
      expect(rate).toBeGreaterThan(0);
      expect(rate).toBeLessThan(20);

      const before = queries();
      second.open();
      await allRead(followers, '"delta":"two"');
      // Followers of one response share their reads.
      if (count === 1) expect(queries() - before).toBeLessThan(MANY / 2);
      end.open();
      for (const text of await allRead(followers, "[DONE]")) {
        expect(answerOf(checkStream(eventsOf(text)))).toBe("onetwo");
      }
      await expect.poll(() => queriesPerSecond(300)).toBe(0);
    },
    120_000,
  );

  test("a follower that leaves does not disturb another, and the last ends the polling", async () => {
    const { script, second } = pausingModel();
    const { here, there, queriesPerSecond } = await startReplicas(await newUrl(), script);
    const { id } = await here.create({ background: true });
    const [leaving, staying] = [await follow(there, id), await follow(there, id)];
    await allRead([leaving, staying], '"delta":"one"');
    await leaving.leave();
    second.open();
    await staying.until('"delta":"two"');
    await staying.leave();
    // Only the response's lease is left.
    await expect.poll(() => queriesPerSecond(1500)).toBeLessThan(2);
  });

  test("approved calls that are running renew their leases together", async () => {
    const { open, opened } = latch();
    const mcp = await startMcp({ pay: () => opened.then(() => "paid") });
    const calls = range(60).map((sum) => ["pay", { sum }]);
    const url = await newUrl();
    const { here, queriesPerSecond } = await startReplicas(url, [calling(...calls), DONE], {
      mcpServers: { s: { url: mcp.url, parallel: true } },
    });
    const tools = [mcpTool("s", { require_approval: "always" })];
    const asked = await here.create({ tools });
    const input = itemsOf(asked, "mcp_approval_request")
      .map(({ id }) => ({ type: "mcp_approval_response", approval_request_id: id, approve: true }));
    const answered = here.create({ tools, previous_response_id: asked.id, input });
    await expect.poll(() => mcp.calls.length).toBe(calls.length);

    const { query } = await openDatabase(url);
    const earliest = async () =>
      (await query("SELECT MIN(alive_until) AS time FROM sluice_approvals"))[0].time;
    const before = await earliest();
    // One lease at a time would take 12. The request's record takes up to 2 of these.
    expect(await queriesPerSecond(6000)).toBeLessThan(4);
    await expect.poll(earliest).toBeGreaterThan(before);
    open();
    await answered;
  }, 60_000);
}
