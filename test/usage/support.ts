import { expect } from "vitest";
import { NO_COUNTS } from "../../src/domain/usage.ts";

/** A turn whose server reports this usage. */
export const costing = (input, output, turn = { text: "Done." }) => ({
  ...turn,
  usage: { input, output },
});

export async function usageOf({ url }, headers = {}, query = "") {
  const http = await fetch(`${url}/v1/usage${query}`, { headers });
  expect(http.status).toBe(200);
  return http.json();
}

export const totalOf = async (...args) => (await usageOf(...args)).total;

export const rowOf = (fields = {}) => ({
  day: "2026-03-01",
  tenant: "ann",
  upstream: "local",
  model: "m",
  ...NO_COUNTS,
  ...fields,
});

/** The fields of each log line that matches. */
export const logged = ({ logs }, pattern) =>
  logs.filter((line) => pattern.test(line)).map((line) =>
    Object.fromEntries(
      [...line.matchAll(/(\w+)=("(?:[^"\\]|\\.)*"|\S*)/g)].map(([, name, value]) => [name, value]),
    )
  );

/** Starts a stream, and leaves once it has shown `text`. */
export async function leaveAfter(text, post) {
  const abort = new AbortController();
  const reader = (await post({ signal: abort.signal })).body.getReader();
  for (let seen = ""; !seen.includes(text);) seen += Buffer.from((await reader.read()).value);
  abort.abort();
}
