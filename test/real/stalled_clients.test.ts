// Clients that send or read slowly, or not at all. The sockets are real, and the clock is not.
import { once } from "node:events";
import { request } from "node:http";
import { json } from "node:stream/consumers";
import { Effect, Layer, ManagedRuntime, TestClock, TestContext } from "effect";
import { describe, expect, onTestFinished, test } from "vitest";
import { toWebHandler } from "../../src/http/mod.ts";
import { checkStream } from "../../src/testing/mod.ts";
import { filesOf, FORM_HEADERS, FORM_START, upload as uploadFile } from "../support/files.ts";
import {
  answerOf,
  ended,
  eventsOf,
  inFlightOf,
  itemsOf,
  resume,
  scrape,
} from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { heldTurn, startModel } from "../support/model.ts";
import { connect } from "../support/socket.ts";
import { MiB } from "./support/load.ts";

async function start(script, { tools = {}, limits } = {}) {
  const time = ManagedRuntime.make(TestContext.TestContext);
  onTestFinished(() => time.dispose());
  const started = await startWithTools(script, tools, {
    limits: { upstreamSilence: "1h", ...limits },
    options: { around: Layer.setClock(await time.runPromise(Effect.clock)) },
  });
  /** Moves the clock, once the gateway has had its turn at the sockets. */
  const advance = async (seconds) => {
    await scrape(started.gateway);
    await time.runPromise(TestClock.adjust(seconds * 1000));
  };
  /** Moves the clock until a client has been cut off, and all that it held is free. */
  const expectCutOff = async () => {
    const logs = () => advance(20).then(() => started.gateway.logs.join());
    await expect.poll(logs).toContain("limits.clientSilence");
    await expect.poll(() => scrape(started.gateway))
      .toMatchObject({ sluice_in_flight_bytes: 0, sluice_open_responses: 0 });
  };
  return { ...started, advance, expectCutOff };
}

function open(url, options) {
  const call = request(url, options).on("error", () => undefined);
  onTestFinished(() => void call.destroy());
  return call;
}

const bodyOf = (fields) => JSON.stringify({ model: "m", input: "hi", ...fields });

describe("a file", () => {
  test("is counted while it is uploaded, and gets 408 if that stalls", async () => {
    const { gateway, advance } = await start([]);
    const call = open(`${gateway.url}/v1/files`, { method: "POST", headers: FORM_HEADERS });
    let status;
    call.on("response", (http) => status = http.statusCode).write(FORM_START.padEnd(MiB));
    await expect.poll(() => inFlightOf(gateway)).toBe(MiB);
    await expect.poll(() => advance(20).then(() => status)).toBe(408);
    await expect.poll(() => inFlightOf(gateway)).toBe(0);
    expect((await filesOf(gateway).list()).data).toEqual([]);
  });

  test("is counted while it is downloaded, and cut off if that stalls", async () => {
    const { gateway, advance } = await start([]);
    const { id } = await uploadFile(filesOf(gateway), Buffer.alloc(32 * MiB));
    const [http] = await once(open(`${gateway.url}/v1/files/${id}/content`).end(), "response");
    http.on("error", () => undefined);
    await expect.poll(() => inFlightOf(gateway)).toBe(32 * MiB);
    await expect.poll(() => advance(20).then(() => inFlightOf(gateway))).toBe(0);
    expect(gateway.logs.join()).toContain("limits.clientSilence");
  });
});

describe("an upload", () => {
  const upload = ({ url }, headers) => {
    const call = open(`${url}/v1/responses`, { method: "POST", headers });
    const answer = once(call, "response")
      .then(async ([http]) => call.answer = { status: http.statusCode, ...await json(http) });
    return Object.assign(call, { answered: answer });
  };
  const send = async (gateway, call, text, total) => {
    call.write(text);
    await expect.poll(() => inFlightOf(gateway)).toBe(total);
  };
  const timedOut = (limit) => ({
    status: 408,
    error: { code: "request_timeout", message: expect.stringContaining(limit) },
  });

  test.each([
    ["is small", { "content-length": 100 }],
    ["is large", { "content-length": MiB }],
    ["has no length", {}],
  ])("that %s and stalls gets 408, and its connection is closed", async (_, headers) => {
    const { gateway, advance } = await start([]);
    const call = upload(gateway, headers);
    call.write("{");
    const [socket] = await once(call, "socket");
    await expect.poll(() => advance(20).then(() => call.answer))
      .toMatchObject(timedOut("limits.clientSilence"));
    await expect.poll(() => socket.destroyed).toBe(true);
    await expect.poll(() => inFlightOf(gateway)).toBe(0);
  });

  test("cannot keep its memory by sending a byte now and then", async () => {
    const { gateway, advance } = await start([]);
    const call = upload(gateway);
    await send(gateway, call, " ".repeat(MiB), MiB);
    for (const extra of [1, 2]) {
      await advance(25);
      await send(gateway, call, " ", MiB + extra);
    }
    await advance(15);
    expect(await call.answered).toMatchObject(timedOut("limits.clientSilence"));
  });

  test.each([1000, MiB])("of %d bytes may take ten minutes if it is steady", async (size) => {
    const { gateway, advance } = await start([DONE]);
    const body = bodyOf().padEnd(size);
    const call = upload(gateway, { "content-length": size });
    for (let at = 0; at < size; at += size / 8) {
      for (const half of [at, at + size / 16]) {
        await advance(40);
        await new Promise((sent) => call.write(body.slice(half, half + size / 16), sent));
      }
    }
    expect(answerOf(await call.answered)).toBe("Done.");
  });

  test("that is silent gives way after 5 seconds if another request finds no room", async () => {
    const limits = { inFlight: MiB, requestSize: MiB, messageSize: MiB };
    const { gateway, advance } = await start(() => DONE, { limits });
    const call = upload(gateway);
    await send(gateway, call, " ".repeat(MiB), MiB);
    await advance(30);
    expect([answerOf(await gateway.create()), call.answer]).toEqual(["Done.", undefined]);

    const waiting = gateway.create({ input: "word ".repeat(100_000) });
    await expect.poll(() => advance(1).then(() => call.answer), { interval: 200 })
      .toMatchObject(timedOut("limits.inFlight"));
    expect(answerOf(await waiting)).toBe("Done.");
    await expect.poll(() => inFlightOf(gateway)).toBe(0);
  });

  test("that stalls on a WebSocket gets 408, although its client answers pings", async () => {
    const { gateway, advance } = await start([DONE]);
    const socket = await connect(gateway);
    await socket.create({ input: "word ".repeat(100_000) });
    await advance(90);
    socket.ws.send(" ".repeat(MiB), { fin: false });
    await socket.flushed();
    await advance(50);
    await socket.flushed();
    await advance(15);
    expect(await socket.refusal()).toMatchObject({ status: 408, code: "request_timeout" });
    expect(await socket.closed).toBe(1008);
    await expect.poll(() => inFlightOf(gateway)).toBe(0);
  });
});

/** A response repeats its instructions, so these make its first and last events large. */
const instructionsOf = (mebibytes) => "word".repeat(mebibytes * MiB / 4);

/** More than the buffers of both ends hold for a client that has never read. */
const STALL_SIZE = 12;

const post = async ({ url }, fields) =>
  (await once(open(`${url}/v1/responses`, { method: "POST" }).end(bodyOf(fields)), "response"))[0];

const get = async (url) => (await once(open(url).end(), "response"))[0];

/** Each way to get an answer of at least `size` MiB, and how to check the whole of it. */
const checkEvents = (body) => expect(answerOf(checkStream(eventsOf(`${body}`)))).toBe("Done.");
const download = (store) => async (gateway, size) => {
  const response = await gateway.create({ store, input: `${size}` });
  return get(/octet-stream, .*\]\((\S+)\)/.exec(itemsOf(response, "mcp_call")[0].output)[1]);
};
const checkFile = (body, size) => expect(body.equals(Buffer.alloc(size * MiB, 1))).toBe(true);
const ANSWERS = [
  [
    "a stream",
    (gateway, size) => post(gateway, { instructions: instructionsOf(size), stream: true }),
    checkEvents,
  ],
  [
    "JSON",
    (gateway, size) => post(gateway, { instructions: instructionsOf(size) }),
    (body) => expect(answerOf(JSON.parse(body))).toBe("Done."),
  ],
  ["a background response", async (gateway, size) => {
    const { id } = await gateway.create({ instructions: instructionsOf(size), background: true });
    await ended(gateway, id);
    return get(`${gateway.url}/v1/responses/${id}?stream=true`);
  }, checkEvents],
  ["a temporary file", download(false), checkFile],
  ["a stored file", download(true), checkFile],
];

/** A model that answers, after fetching a file if the input is a number of MiB. */
const startServing = () =>
  start(({ messages }) => {
    const size = Number(messages.at(-1).content);
    return size ? calling(["file", { size }]) : DONE;
  }, {
    tools: {
      file: ({ size }) => {
        const blob = Buffer.alloc(size * MiB, 1).toString("base64");
        return { content: [{ type: "resource", resource: { uri: "u:1", blob } }] };
      },
    },
  });

describe.each(ANSWERS)("a client that asks for %s", (_, ask, check) => {
  test("and never reads is cut off, and can tell that the answer is not whole", async () => {
    const { gateway, expectCutOff } = await startServing();
    const http = await ask(gateway, STALL_SIZE);
    await expectCutOff();
    await expect(http.toArray()).rejects.toMatchObject({ code: "ECONNRESET" });
  });

  test("and reads slowly gets all of it, with no keepalive inside or after an event", async () => {
    const { gateway, advance } = await startServing();
    const pieces = [];
    let sincePause = 0;
    for await (const piece of await ask(gateway, 32)) {
      pieces.push(piece);
      if ((sincePause += piece.length) < 8 * MiB) continue;
      sincePause = 0;
      await advance(40);
    }
    check(Buffer.concat(pieces), 32);
  });
});

describe("a WebSocket client", () => {
  test("that never reads is cut off, although it keeps sending", async () => {
    const { gateway, expectCutOff } = await startServing();
    const socket = await connect(gateway);
    socket.ws.pause();
    socket.send({ instructions: instructionsOf(STALL_SIZE) });
    await expect.poll(async () => (await scrape(gateway)).sluice_open_responses).toBe(1);
    const pongs = setInterval(() => socket.ws.pong(), 1);
    onTestFinished(() => clearInterval(pongs));
    await expectCutOff();
  });

  test("that reads slowly gets whole messages in each lane, and no keepalive after", async () => {
    const { gateway, advance } = await startServing();
    const socket = await connect(gateway);
    let sincePause = 0;
    socket.ws._socket.on("data", ({ length }) => {
      if ((sincePause += length) < 8 * MiB) return;
      sincePause = 0;
      socket.ws.pause();
      void advance(40).then(() => socket.ws.resume());
    });
    const lanes = [socket.create({ instructions: `語${instructionsOf(24)}`, stream_id: "a" })];
    await expect.poll(() => socket.ws._socket.bytesRead).toBeGreaterThan(MiB);
    lanes.push(socket.create({ stream_id: "b" }));
    expect((await Promise.all(lanes)).map(answerOf)).toEqual(["Done.", "Done."]);
    await socket.flushed();
    expect(socket.frames).toEqual([]);
  });
});

test("the time that a client waits for the model does not count", async () => {
  const { turn, release } = heldTurn("Half", " and half.");
  const { gateway, advance } = await start([turn]);
  const http = await gateway.post({ stream: true });
  await advance(600);
  release();
  expect(answerOf((await gateway.read(http)).response)).toBe("Half and half.");
});

test("a background response outlives a follower that is cut off", async () => {
  const { turn, release } = heldTurn("Half", " and half.");
  const { gateway, advance } = await start([turn]);
  const instructions = instructionsOf(STALL_SIZE);
  const { id } = await gateway.create({ instructions, background: true });
  await get(`${gateway.url}/v1/responses/${id}?stream=true`);
  await expect.poll(() => advance(5).then(() => gateway.logs.join())).toContain("clientSilence");
  release();
  await ended(gateway, id);
  expect(answerOf(checkStream(await resume(gateway, id)))).toBe("Half and half.");
});

test.each([
  ["short", 0, "fulfilled"],
  ["long", 1, "rejected"],
])("a web handler's %s stream that is never read gives up its place", async (_, size, lateRead) => {
  const model = await startModel(() => DONE);
  const { handler, dispose } = toWebHandler({
    upstreams: { local: { url: model.url } },
    limits: { openResponses: 1, clientSilence: "200ms" },
  });
  onTestFinished(dispose);
  const send = (fields) =>
    handler(new Request("http://localhost/v1/responses", { method: "POST", body: bodyOf(fields) }));
  const unread = await send({ stream: true, instructions: instructionsOf(size) });
  await expect.poll(async () => (await send()).status).toBe(200);
  expect(await Promise.allSettled([unread.text()])).toMatchObject([{ status: lateRead }]);
});
