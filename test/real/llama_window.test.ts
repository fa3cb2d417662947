import { expect, test } from "vitest";
import { textOf, upstreamAt } from "../upstream/support.ts";
import { CONTEXT_WINDOW, startLlama } from "./support/llama.ts";

test("llama-server's loaded window is found, and its overflow error teaches the scale", async () => {
  const url = await startLlama();
  const upstream = await upstreamAt(url);
  expect(await upstream.gauge("any name")).toEqual({ window: CONTEXT_WINDOW, scale: 1 });

  const refusal = await fetch(`${url}/chat/completions`, {
    method: "POST",
    body: JSON.stringify({ messages: [{ role: "user", content: "x".repeat(8000) }] }),
  });
  const misled = await upstreamAt(url, { contextWindow: 100_000 });
  const { window, scale } = await misled.overflowed(textOf(2000), 0, await refusal.json());
  expect(window).toBe(CONTEXT_WINDOW);
  expect(scale).toBeCloseTo(4, 1);
});
