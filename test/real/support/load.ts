import { once } from "node:events";
import { Agent, createServer, request } from "node:http";
import { Readable } from "node:stream";
import { json } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { expect, onTestFinished } from "vitest";
import { encodeAnswer } from "../../../src/testing/scripted_upstream.ts";
import { inFlightOf } from "../../support/gateway.ts";
import { folderWith, listening, sluice } from "../../support/process.ts";

export const MiB = 2 ** 20;

/** `mebibytes` of `filler` between two ends, in pieces that share one buffer. */
export const paddedJson = (head, mebibytes, tail, filler = "word") => [
  head,
  ...Array(mebibytes).fill(Buffer.alloc(MiB - MiB % Buffer.byteLength(filler), filler)),
  tail,
];

export const writePieces = (pieces, into) =>
  pipeline(Readable.from(pieces), into).catch(() => undefined);

/** The built CLI with 1 GiB of heap. `expectIdle` checks that it lived and let everything go. */
export async function startWithSmallHeap({ url }, config = {}) {
  const gateway = await listening(sluice(["serve"], {
    cwd: folderWith({ port: 0, upstreams: { local: { url } }, ...config }),
    env: { NODE_OPTIONS: "--max-old-space-size=1024" },
  }));
  onTestFinished(() => void gateway.child.kill("SIGINT"));
  return Object.assign(gateway, {
    async expectIdle() {
      expect(gateway.stderr).not.toContain("heap out of memory");
      await expect.poll(() => inFlightOf(gateway)).toBe(0);
    },
  });
}

/** A model that keeps nothing of what it is sent, and answers once `allowed` has resolved. */
export async function startSink(allowed) {
  const sink = { received: 0 };
  const server = createServer((incoming, response) => {
    if (incoming.method === "GET") return response.end('{"data":[]}');
    incoming.resume().on("end", () => {
      sink.received++;
      void allowed.then(() => response.end(encodeAnswer("chat", { text: "Done." })));
    });
  });
  await once(server.listen({ port: 0, host: "127.0.0.1", backlog: 4096 }), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return Object.assign(sink, { url: `http://127.0.0.1:${server.address().port}/v1` });
}

/**
 * Sends `count` requests at once. `answers` fills as they come, and `leave` hangs up on the rest.
 * `body` is a request's fields, or its text in pieces.
 */
export function sendConcurrently({ url }, count, body = {}, headers = {}) {
  const pieces = Array.isArray(body)
    ? body
    : [JSON.stringify({ model: "m", input: "hi", ...body })];
  const answers = [];
  // As the SDKs do. Node closes any other connection on answering, which resets an upload.
  const agent = new Agent({ keepAlive: true });
  onTestFinished(() => agent.destroy());
  const calls = Array.from({ length: count }, () => {
    const call = request(`${url}/v1/responses`, { method: "POST", headers, agent });
    void writePieces(pieces, call.on("error", () => undefined));
    return call;
  });
  const answer = async (call) => {
    const [http] = await once(call, "response");
    const body = await json(http);
    const limit = /limits\.(\w+)/.exec(JSON.stringify(body.error ?? body.output))?.[1];
    return { status: http.statusCode, retryAfter: http.headers["retry-after"], limit, body };
  };
  const all = Promise.all(calls.map(async (call) => {
    answers.push(await answer(call).catch(({ message }) => ({ status: message })));
  })).then(() => answers);
  return { answers, all, leave: () => calls.forEach((call) => call.destroy()) };
}

/** How many answers had each status and named each limit, as `{ "413 requestSize": 3 }`. */
export const countOutcomes = (answers) =>
  answers.map(({ status, limit = "" }) => `${status} ${limit}`.trim())
    .reduce((counts, kind) => ({ ...counts, [kind]: (counts[kind] ?? 0) + 1 }), {});
