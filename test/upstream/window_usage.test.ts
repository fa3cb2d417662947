import { expect, test } from "vitest";
import { makeBoundedMap } from "../../src/services/upstream/cache.ts";
import { listing, loadedInOllama, OLLAMA, startUpstream, textOf } from "./support.ts";

const HOSTED = listing({ id: "m", owned_by: "system" });
const UNTOUCHED = { window: undefined, scale: 1 };

test.each([4, 0.8])("the scale moves to %d in steps", async (ratio) => {
  const upstream = await startUpstream(HOSTED);
  const gaps = [Math.abs(1 - ratio)];
  for (let call = 0; call < 12; call++) {
    await upstream.measured(textOf(400), 400 * ratio);
    gaps.push(Math.abs((await upstream.gauge()).scale - ratio));
    expect(gaps.at(-1)).toBeLessThan(gaps.at(-2));
  }
  expect(gaps[1]).toBeGreaterThan(gaps[0] / 4);
  expect(gaps.at(-1)).toBeLessThan(0.01);
});

test("a scale that one odd prompt raised comes down again", async () => {
  const upstream = await startUpstream(HOSTED);
  await upstream.measured(textOf(5000), 20_000);
  for (let call = 0; call < 12; call++) await upstream.measured(textOf(3000), 3000);
  expect((await upstream.gauge()).scale).toBeCloseTo(1, 1);
  expect(upstream.logs).toEqual([]);
});

test.each([
  ["a tiny prompt", textOf(20), 90],
  ["images with hardly any text", { estimate: 3000, text: 20 }, 9000],
  ["no tokens", textOf(5000), 0],
  ["one token", textOf(5000), 1],
  ["a billion tokens", textOf(5000), 1e9],
  ["no number", textOf(5000), NaN],
  ["text that compresses well", textOf(50_000), 3117],
])("%s changes no estimate", async (_, prompt, tokens) => {
  const upstream = await startUpstream(HOSTED);
  await upstream.measured(prompt, tokens);
  await upstream.measured(prompt, tokens);
  expect(await upstream.gauge()).toEqual(UNTOUCHED);
  expect(upstream.logs).toEqual([]);
});

test("a prompt that Ollama truncated is warned of once, and its loaded window beats the config", async () => {
  const pages = { ...OLLAMA, "/api/ps": loadedInOllama(4096) };
  const upstream = await startUpstream(pages, { contextWindow: 32_768 });
  await upstream.measured(textOf(8000), 2050);
  await upstream.measured(textOf(5500), 3900);
  expect(await upstream.gauge()).toEqual({ window: 4096, scale: 1 });
  expect(upstream.logs).toEqual([expect.stringMatching(/WARN.*2050.*4096.*OLLAMA_CONTEXT_LENGTH/)]);
});

test("a low count finds that Ollama has loaded the model with less", async () => {
  const pages = { ...OLLAMA, "/api/ps": loadedInOllama(32_768) };
  const upstream = await startUpstream(pages);
  await upstream.measured(textOf(8000), 2050);
  expect([await upstream.gauge(), upstream.logs]).toEqual([{ window: 32_768, scale: 1 }, []]);
  pages["/api/ps"] = loadedInOllama(4096);
  await upstream.measured(textOf(8000), 2050);
  expect(await upstream.gauge()).toEqual({ window: 4096, scale: 1 });
});

test("a low count near Ollama's window does not lower the scale", async () => {
  const upstream = await startUpstream({ ...OLLAMA, "/api/ps": loadedInOllama(4096) });
  await upstream.measured(textOf(4000), 3400);
  expect((await upstream.gauge()).scale).toBe(1);
});

test.each([
  ["half of the window and two", [[8000, 2050]], 4096],
  ["the whole window", [[8000, 2048]], 2048],
  ["the same for prompts of two sizes", [[8000, 3000], [9000, 3000]], 3000],
])("a server that publishes nothing shows its window by counting %s", async (_, calls, window) => {
  const upstream = await startUpstream({});
  for (const [estimate, tokens] of calls) await upstream.measured(textOf(estimate), tokens);
  expect(await upstream.gauge()).toEqual({ window, scale: 1 });
  expect(upstream.logs).toHaveLength(1);

  await upstream.measured(textOf(6000), 6000);
  expect(await upstream.gauge()).toEqual(UNTOUCHED);
});

test.each([
  ["has answered a longer prompt", HOSTED, 9000, undefined],
  ["lists its window", listing({ id: "m", max_model_len: 8192 }), 100, 8192],
])("a server that %s is not thought to truncate", async (_, pages, earlier, window) => {
  const upstream = await startUpstream(pages);
  await upstream.measured(textOf(earlier), earlier);
  await upstream.measured(textOf(8000), 2050);
  expect([await upstream.gauge(), upstream.logs]).toEqual([{ window, scale: 1 }, []]);
});

test("only the last 1,000 names are kept, and long ones are told apart", () => {
  const map = makeBoundedMap();
  const names = Array.from({ length: 1001 }, (_, n) => "m".repeat(100) + n);
  names.forEach((name, n) => map.set(name, n));
  expect(names.map(map.get)).toEqual(names.map((_, n) => n === 0 ? undefined : n));
});
