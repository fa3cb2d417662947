// A quota across processes that share PostgreSQL, as the real SDKs and `sluice usage` see it.
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { expect, test } from "vitest";
import { finishedProcess } from "../cli/support.ts";
import { apiKeys } from "../support/gateway.ts";
import { startModel } from "../support/model.ts";
import { folderWith, listening, sluice } from "../support/process.ts";
import { costing } from "../usage/support.ts";
import { usePostgres } from "./support/postgres.ts";

const postgres = usePostgres();

test("processes share a quota, and one that is stopped stores its last counts", async () => {
  const model = await startModel(() => costing(3e9, 7));
  const config = {
    port: 0,
    store: await postgres.newDatabase(),
    upstreams: { local: { url: model.url } },
    apiKeys,
    tenantLimits: { ann: { tokensPerDay: 1000 } },
  };
  expect(await finishedProcess(["usage"], config))
    .toMatchObject({ code: 1, stderr: expect.stringContaining("no Sluice has used it") });

  const runs = [0, 1].map(() => sluice(["serve"], { cwd: folderWith(config) }));
  const [a, b] = await Promise.all(runs.map(listening));
  const ask = ({ url }, apiKey) =>
    new OpenAI({ baseURL: `${url}/v1`, apiKey }).responses.create({ model: "m", input: "hi" });
  await ask(a, apiKeys.ann);
  const stored = () => postgres.psql(config.store, "SELECT tenant FROM sluice_usage");
  await expect.poll(stored).toContain("ann");

  await expect(ask(b, apiKeys.ann)).rejects.toMatchObject({ code: "insufficient_quota" });
  const messages = [{ role: "user", content: "hi" }];
  await expect(
    new Anthropic({ baseURL: b.url, apiKey: apiKeys.ann }).messages
      .create({ model: "m", max_tokens: 100, messages }),
  ).rejects.toBeInstanceOf(Anthropic.RateLimitError);

  await ask(b, apiKeys.bob);
  runs[1].child.kill("SIGTERM");
  expect(await runs[1].exited).toBe(0);
  const { stdout } = await finishedProcess(["usage", "--json"], config);
  expect(JSON.parse(stdout).data).toMatchObject(
    ["ann", "bob"].map((tenant) => ({ tenant, input_tokens: 3e9, model_calls: 1 })),
  );
});
