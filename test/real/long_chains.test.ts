// Stored histories that are larger than the gateway's heap could take, with the default limits.
import { once } from "node:events";
import { describe, expect, test } from "vitest";
import { isSummaryRequest, turnsIn } from "../context/strict_model.ts";
import { sqliteUrl } from "../store/support.ts";
import { answerOf, clientOf, functionTool, itemsOf } from "../support/gateway.ts";
import { DONE, startMcp } from "../support/mcp.ts";
import { resultsIn, startModel } from "../support/model.ts";
import { countOutcomes, sendConcurrently, startWithSmallHeap } from "./support/load.ts";
import { usePostgres } from "./support/postgres.ts";

const RESULTS = 270;
const A_TURN = 10;

/** 1 MB. Its dash makes it take twice that in memory. */
const result = (n) => `Result ${n} — ${"word ".repeat(200_000)}`;

/** Makes ten calls when the user names a tool and a number to count from. */
function script(body) {
  const { role, text } = turnsIn(body).at(-1);
  const [, name, from] = /(\w+) (\d+)$/.exec(text) ?? [];
  if (role !== "user" || !name || isSummaryRequest(body)) return DONE;
  return {
    calls: Array.from(
      { length: A_TURN },
      (_, i) => ({ name, arguments: { n: Number(from) + i } }),
    ),
  };
}

const postgres = usePostgres();

describe.each([["SQLite", sqliteUrl], [
  "PostgreSQL",
  () => postgres.newDatabase(),
]])(
  "on %s",
  (_, newStore) => {
    test.each([["an MCP tool", "s__get"], ["a client's function", "fetch"]])(
      "a chain of 270 results of 1 MB from %s goes on, after a restart too",
      { timeout: 600_000 },
      async (_, name) => {
        const model = await startModel(script, {
          models: [{ id: "m", max_model_len: 128_000 }],
        });
        const mcp = await startMcp({ get: ({ n }) => result(n) });
        const config = {
          store: await newStore(),
          mcpServers: { s: { url: mcp.url, attach: true } },
        };
        const fields = { tools: [functionTool("fetch")], truncation: "auto" };

        const first = await startWithSmallHeap(model, config);
        let previous_response_id;
        const send = async (input) => {
          const response = await clientOf(first.url).create({
            ...fields,
            previous_response_id,
            input,
          });
          expect(response.status).toBe("completed");
          previous_response_id = response.id;
          return response;
        };
        for (let from = 0; from < RESULTS; from += A_TURN) {
          const calls = itemsOf(await send(`${name} ${from}`), "function_call");
          if (calls.length === 0) continue;
          await send(calls.map(({ call_id }, i) => ({
            type: "function_call_output",
            call_id,
            output: result(from + i),
          })));
        }
        await first.expectIdle();
        first.child.kill("SIGINT");
        await once(first.child, "exit");

        const second = await startWithSmallHeap(model, config);
        const answers = await sendConcurrently(second, 10, {
          ...fields,
          previous_response_id,
        }).all;
        expect(countOutcomes(answers)).toEqual({ 200: 10 });
        expect(answers.map(({ body }) => answerOf(body))).toEqual(
          Array(10).fill("Done."),
        );
        expect(resultsIn(model.requests.at(-1)).at(-1)).toMatch(
          /^Result 269 — word/,
        );
        expect(JSON.stringify(model.requests.at(-1)).length).toBeLessThan(
          700_000,
        );
        expect(mcp.calls).toHaveLength(name === "s__get" ? RESULTS : 0);
        await second.expectIdle();
      },
    );
  },
);
