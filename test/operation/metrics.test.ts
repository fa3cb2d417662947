import { Effect, Metric } from "effect";
import { expect, test } from "vitest";
import { ANN, apiKeys, mcpTool, scrape, startWithModel } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { calling, DONE, imageBlock, startMcp, startWithTools } from "../support/mcp.ts";
import { chunk, refusal, sse } from "../support/model.ts";

/** Metrics belong to the process, so a test looks at how they change. */
async function changesTo(gateway, headers) {
  const before = await scrape(gateway, headers);
  return async () =>
    Object.fromEntries(
      Object.entries(await scrape(gateway, headers))
        .map(([series, value]) => [series, value - (before[series] ?? 0)]),
    );
}

test("responses, model calls, tools, images and tokens are counted", async () => {
  const picture = imageBlock(await solid(8, 8).png().toBuffer());
  const { gateway } = await startWithTools([
    { ...calling("look", "fail"), usage: { input: 30, output: 4 } },
    { ...DONE, usage: { input: 90, output: 2 } },
    refusal(403, "No."),
    (http) => http.write(sse(chunk({ content: "Half" }))),
  ], { look: () => ({ content: [picture] }), fail: () => ({ isError: true, content: [] }) });
  const changes = await changesTo(gateway);
  await gateway.create();
  await gateway.refused();
  const left = await gateway.post({ stream: true });
  await expect.poll(changes).toMatchObject({ sluice_open_responses: 1 });
  await left.body.cancel();

  const local = (name, status) =>
    `sluice_${name}_seconds_count{status="${status}",upstream="local"}`;
  await expect.poll(changes).toMatchObject({
    sluice_open_responses: 0,
    'sluice_http_requests_total{route="/v1/responses",status="200"}': 2,
    'sluice_http_requests_total{route="/v1/responses",status="403"}': 1,
    [local("response_duration", "completed")]: 1,
    [local("response_duration", "failed")]: 1,
    [local("response_duration", "cancelled")]: 1,
    [local("model_call_duration", "completed")]: 2,
    [local("model_call_duration", "failed")]: 1,
    [local("model_call_duration", "cancelled")]: 1,
    'sluice_first_output_seconds_bucket{upstream="local",le="600"}': 3,
    'sluice_first_output_seconds_bucket{upstream="local",le="+Inf"}': 3,
    'sluice_tool_call_duration_seconds_count{server="s",status="completed"}': 1,
    'sluice_tool_call_duration_seconds_count{server="s",status="failed"}': 1,
    'sluice_images_total{status="fitted"}': 1,
    'sluice_tokens_total{type="input",upstream="local"}': 120,
    'sluice_tokens_total{type="output",upstream="local"}': 6,
  });
});

test("metrics need a key, and their labels hold no client's text or private names", async () => {
  const mcp = await startMcp({ look: () => "seen" });
  const own = await startMcp({ look: () => "seen" });
  const calls = ["chosen__look", "hidden__look"].map((name) => ({ name }));
  const { gateway } = await startWithModel([{ calls }, DONE], {
    apiKeys,
    allowNet: [own.host],
    mcpServers: { hidden: { url: mcp.url, tenants: ["ann"], attach: true } },
  });
  Effect.runSync(Metric.increment(Metric.counter("chosen_by_the_host_program")));
  const changes = await changesTo(gateway, ANN);
  await gateway.create(
    { model: "chosen", tools: [mcpTool("chosen", { server_url: own.url })] },
    ANN,
  );
  await fetch(`${gateway.url}/chosen`);
  await fetch(`${gateway.url}/v1/responses/chosen`, { headers: ANN });

  await expect.poll(changes).toMatchObject({
    'sluice_tool_call_duration_seconds_count{server="other",status="completed"}': 2,
    'sluice_http_requests_total{route="other",status="404"}': 1,
    'sluice_http_requests_total{route="/v1/responses/:id",status="404"}': 1,
  });
  expect(await (await fetch(`${gateway.url}/metrics`, { headers: ANN })).text())
    .not.toMatch(/chosen|hidden|"ann"/);
  expect((await fetch(`${gateway.url}/metrics`)).status).toBe(401);
});
