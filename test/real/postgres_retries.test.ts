import OpenAI from "openai";
import { describe, expect, test } from "vitest";
import { keyedRetries } from "../retries/keyed.ts";
import { keylessRetries } from "../retries/keyless.ts";
import { outputsOf, REQUEST, UNKNOWN } from "../retries/support.ts";
import { latch } from "../support/loopback.ts";
import { calling, DONE, startMcp } from "../support/mcp.ts";
import { resultsIn, startModel } from "../support/model.ts";
import { folderWith, listening, sluice } from "../support/process.ts";
import { usePostgres } from "./support/postgres.ts";

const postgres = usePostgres();

describe("with a key", () => keyedRetries(postgres.newDatabase));
describe("with no key", () => keylessRetries(postgres.newDatabase));

test("what a killed process was running goes on in a replica, and after a restart", async () => {
  const model = await startModel((body) =>
    [calling("mail"), calling("pay"), DONE][resultsIn(body).length]
  );
  const mcp = await startMcp({ mail: () => "mailed", pay: () => latch().opened });
  const cwd = folderWith({
    port: 0,
    store: await postgres.newDatabase(),
    upstreams: { local: { url: model.url } },
    mcpServers: { s: { url: mcp.url, attach: true } },
  });
  const serve = () => listening(sluice(["serve"], { cwd }));
  const [killed, replica] = await Promise.all([serve(), serve()]);
  const { conversations } = new OpenAI({ baseURL: `${replica.url}/v1`, apiKey: "k" });
  const ids = [(await conversations.create()).id, (await conversations.create()).id];

  const kinds = [
    { store: true },
    { store: false },
    { background: true },
    { conversation: ids[0] },
    { conversation: ids[1], background: true },
  ];
  const requests = kinds.flatMap((fields, i) => [
    [{ ...REQUEST, ...fields }, {}],
    ...fields.conversation ? [] : [[{ ...REQUEST, ...fields }, { "idempotency-key": `${i}` }]],
  ]);
  for (const [body, headers] of requests) killed.post(body, { headers }).catch(() => undefined);
  await expect.poll(() => mcp.calls).toHaveLength(2 * requests.length);
  killed.child.kill("SIGKILL");
  await killed.exited;

  const restarted = await serve();
  await Promise.all(requests.map(async ([body, headers], i) => {
    const { response } = await (i % 3 ? replica : restarted).stream(body, headers);
    expect([response.status, outputsOf(response)]).toEqual(["completed", ["mailed", UNKNOWN]]);
  }));
  expect(mcp.calls).toHaveLength(2 * requests.length);
  for (const id of ids) {
    const { data } = await conversations.items.list(id, { order: "asc" });
    expect(data.map(({ type, role, name }) => role ?? name ?? type))
      .toEqual(["user", "mcp_list_tools", "mail", "pay", "assistant"]);
  }
}, 120_000);
