import OpenAI from "openai";
import { expect, test } from "vitest";
import { startGateway } from "../support/gateway.ts";
import { startLlama } from "./support/llama.ts";

test("llama-server's embeddings are the same through Sluice", async () => {
  const url = await startLlama(512, ["--embeddings", "--pooling", "mean"]);
  const gateway = await startGateway({ upstreams: { llama: { url } } });
  const embed = (baseURL) =>
    new OpenAI({ baseURL, apiKey: "unused" }).embeddings.create({
      model: "tiny",
      input: ["Ebb.", "Flood."],
    });
  const [direct, relayed] = [await embed(url), await embed(`${gateway.url}/v1`)];
  expect(direct.data.map(({ embedding }) => embedding.length > 0)).toEqual([true, true]);
  expect(relayed).toEqual(direct);
});
