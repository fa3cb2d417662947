import { expect, test } from "vitest";
import { latch } from "../support/loopback.ts";
import { listing, loadedInOllama, OLLAMA, startUpstream, textOf } from "./support.ts";

const LM_STUDIO = listing({ id: "m", owned_by: "organization_owner" });
const VLLM = listing({ id: "other", max_model_len: 512 }, { id: "m", max_model_len: 8192 });

test.each([
  ["vLLM and SGLang", VLLM],
  ["OpenRouter", listing({ id: "m", context_length: 8192 }), "m:nitro"],
  [
    "llama.cpp, under any name",
    listing({ id: "a.gguf", owned_by: "llamacpp", meta: { n_ctx: 8192, n_ctx_train: 65536 } }),
  ],
  ["an older llama.cpp", {
    ...listing({ id: "a.gguf", owned_by: "llamacpp", meta: { n_ctx_train: 65536 } }),
    "/props": { default_generation_settings: { n_ctx: 8192 } },
  }],
  ["Ollama", { ...OLLAMA, "/api/ps": loadedInOllama(8192) }],
  ["Ollama, with a model from a namespace", {
    ...listing({ id: "hf.co/org/M:Q4", owned_by: "org" }),
    "/api/ps": { models: [{ name: "hf.co/org/M:Q4", context_length: 8192 }] },
  }, "hf.co/org/m:q4"],
  ["LM Studio", {
    ...LM_STUDIO,
    "/api/v1/models": {
      models: [{
        key: "m",
        max_context_length: 65536,
        loaded_instances: [{ id: "m", config: { context_length: 8192 } }],
      }],
    },
  }],
  ["an older LM Studio", {
    ...LM_STUDIO,
    "/api/v1/models": { error: "Unexpected endpoint or method." },
    "/api/v0/models": {
      data: [{ id: "m", max_context_length: 65536, loaded_context_length: 8192 }],
    },
  }],
])("the loaded window is asked once of %s", async (_, pages, model = "m") => {
  const upstream = await startUpstream(pages);
  const windows = await Promise.all(Array.from({ length: 10 }, () => upstream.gauge(model)));
  expect(windows).toEqual(Array(10).fill({ window: 8192, scale: 1 }));
  await upstream.pass("9 minutes");
  expect((await upstream.route(model)).contextWindow).toBe(8192);
  expect(upstream.asked).toEqual(Object.keys(pages));
});

test("a server's own endpoints are found behind a path prefix", async () => {
  const pages = { "/gpu/v1/models": OLLAMA["/v1/models"], "/gpu/api/ps": loadedInOllama(8192) };
  expect((await (await startUpstream(pages, { base: "/gpu/v1" })).gauge()).window).toBe(8192);
});

test("a configured window is not asked for", async () => {
  const upstream = await startUpstream(VLLM, { contextWindow: 16_000 });
  await upstream.measured(textOf(1000), 1000);
  expect((await upstream.gauge()).window).toBe(16_000);
  expect(upstream.asked).toEqual([]);
});

test.each([
  ["a hosted API", listing({ id: "m", owned_by: "system" }, { id: "x/y:z", owned_by: "x" })],
  ["a server with no list", {}],
  ["a list with nonsense", listing(null, { id: "m", max_model_len: -1 }, { id: 4 })],
  ["a page that is not JSON", { "/v1/models": (response) => response.end("<html>") }],
])("%s has no window, and is asked nothing more", async (_, pages) => {
  const upstream = await startUpstream(pages);
  await upstream.measured(textOf(8000), 3001);
  await upstream.pass("9 minutes");
  expect(await upstream.gauge()).toEqual({ window: undefined, scale: 1 });
  expect(upstream.asked).toEqual(["/v1/models"]);
});

test.each([
  ["a few seconds", (upstream) => upstream.pass("5 seconds")],
  ["the first answer", (upstream) => upstream.measured(textOf(10), 20)],
])("Ollama is asked again after %s, and its window outlasts an unloading", async (_, wait) => {
  const pages = { ...OLLAMA, "/api/ps": { models: [] } };
  const upstream = await startUpstream(pages);
  expect((await upstream.gauge()).window).toBeUndefined();
  pages["/api/ps"] = loadedInOllama(4096);
  await wait(upstream);
  expect((await upstream.gauge()).window).toBe(4096);

  pages["/api/ps"] = { models: [] };
  await upstream.measured(textOf(2000), 100);
  expect(upstream.asked.filter((path) => path === "/api/ps").length).toBeGreaterThan(2);
  expect((await upstream.route()).contextWindow).toBe(4096);
});

test("a server that was starting is asked again soon, and a restarted one in time", async () => {
  const pages = { "/v1/models": (response) => response.writeHead(503).end() };
  const upstream = await startUpstream(pages);
  expect((await upstream.gauge()).window).toBeUndefined();
  Object.assign(pages, VLLM);
  await upstream.pass("5 seconds");
  await upstream.overflowed(textOf(5000), 0, "maximum context length is 4000 tokens");
  expect((await upstream.gauge()).window).toBe(4000);

  Object.assign(pages, listing({ id: "m", max_model_len: 32_768 }));
  await upstream.pass("10 minutes");
  await expect.poll(upstream.gauge).toMatchObject({ window: 32_768 });
});

test("a server that hangs holds requests for two seconds, once", async () => {
  const upstream = await startUpstream({ "/v1/models": () => undefined });
  const first = upstream.gauge();
  await expect.poll(() => upstream.asked).toHaveLength(1);
  await upstream.pass("2 seconds");
  expect((await first).window).toBeUndefined();
  await upstream.pass("1 minute");
  expect((await upstream.gauge()).window).toBeUndefined();
  await expect.poll(() => upstream.asked).toHaveLength(2);
});

test("the client that started the probe can leave without harm to the others", async () => {
  const { open, opened } = latch();
  const upstream = await startUpstream({ "/v1/models": open });
  const leaving = new AbortController();
  const first = upstream.route("m", { signal: leaving.signal });
  const response = await opened;
  const second = upstream.route();
  leaving.abort();
  await expect(first).rejects.toThrow();
  response.end(JSON.stringify(VLLM["/v1/models"]));
  expect((await second).contextWindow).toBe(8192);
  expect(upstream.asked).toHaveLength(1);
});
