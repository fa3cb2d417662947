// Scripted model servers with prefix caches, and a round-robin balancer to compare Sluice with.
import { createHash } from "node:crypto";
import { Agent, request, type RequestListener } from "node:http";
import { pipeline } from "node:stream";
import { text } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import { encodeAnswer } from "../../src/testing/scripted_upstream.ts";
import { listen } from "../speed/servers.ts";
import { type Position, positionIn, replyTo, tokensIn } from "./conversations.ts";

/** As in vLLM, a prompt is cached in blocks of 16 tokens, each hashed with all before it. */
const BLOCK_LENGTH = 64;

/** In milliseconds, on the fastest replica when it has nothing else to do. */
const PREFILL_PER_TOKEN = 0.2;
const DECODE_PER_TOKEN = 10;

/** With this many calls at once, a replica takes twice as long for each. */
const HALF_SPEED_AT = 64;

/** What a replica saw of one model call. */
export interface Call extends Position {
  readonly replica: number;
  readonly tokens: number;
  readonly cachedTokens: number;
  /** The calls that the replica was already answering. */
  readonly open: number;
}

export interface Fleet {
  readonly urls: ReadonlyArray<string>;
  /** Sends each call to the next replica. */
  readonly roundRobinUrl: string;
  readonly calls: ReadonlyArray<Call>;
  readonly close: () => void;
}

/** Gives the tokens of a prompt that were cached, and caches the rest. Nothing is ever evicted. */
function makePrefixCache(): (prompt: string) => number {
  const blocks = new Set<string>();
  return (prompt) => {
    let [hash, hits] = ["", 0];
    for (let end = BLOCK_LENGTH; end <= prompt.length; end += BLOCK_LENGTH) {
      hash = createHash("sha1").update(hash + prompt.slice(end - BLOCK_LENGTH, end)).digest("hex");
      if (blocks.has(hash)) hits++;
      else blocks.add(hash);
    }
    return tokensIn(prompt.slice(0, hits * BLOCK_LENGTH));
  };
}

function makeReplica(replica: number, slowness: number, calls: Array<Call>): RequestListener {
  const lookUp = makePrefixCache();
  let open = 0;
  const answer: (...args: Parameters<RequestListener>) => Promise<void> = async (call, out) => {
    const { messages } = JSON.parse(await text(call)) as { messages: Array<object> };
    const prompt = messages.map((message) => JSON.stringify(message)).join("\n");
    const position = positionIn(prompt);
    const [tokens, cachedTokens] = [tokensIn(prompt), lookUp(prompt)];
    calls.push({ ...position, replica, tokens, cachedTokens, open });

    const reply = replyTo(position);
    const factor = slowness * (1 + open++ / HALF_SPEED_AT);
    await setTimeout(factor * PREFILL_PER_TOKEN * (tokens - cachedTokens));
    const usage = { input: tokens, output: tokensIn(reply) };
    const [first = "", ...rest] = encodeAnswer("chat", {
      text: [reply.slice(0, 4), reply.slice(4)],
      usage,
    }).split(/(?<=\n\n)/);
    out.writeHead(200, { "content-type": "text/event-stream" }).write(first);
    await setTimeout(factor * DECODE_PER_TOKEN * usage.output);
    open--;
    out.end(rest.join(""));
  };
  return (call, out) => {
    if (call.method === "GET") out.end('{"data":[{"id":"m","max_model_len":32768}]}');
    else void answer(call, out);
  };
}

function makeRoundRobin(ports: ReadonlyArray<number>): RequestListener {
  const agent = new Agent({ keepAlive: true });
  let count = 0;
  return (call, out) => {
    const { method, url: path, headers } = call;
    const port = ports[method === "POST" ? count++ % ports.length : 0];
    const forwarded = request({ host: "127.0.0.1", port, method, path, headers, agent });
    forwarded.on("response", (answer) => {
      pipeline(answer, out.writeHead(answer.statusCode ?? 502, answer.headers), () => undefined);
    });
    pipeline(call, forwarded, (error) => error && out.destroy());
  };
}

/** Starts a replica for each number, which multiplies the time that it takes. */
export async function startFleet(slownesses: ReadonlyArray<number>): Promise<Fleet> {
  const calls: Array<Call> = [];
  const replicas = await Promise.all(
    slownesses.map((slowness, index) => listen(makeReplica(index, slowness, calls))),
  );
  const balancer = await listen(makeRoundRobin(replicas.map(({ port }) => port)));
  const urlOf = ({ port }: { port: number }) => `http://127.0.0.1:${port}/v1`;
  return {
    urls: replicas.map(urlOf),
    roundRobinUrl: urlOf(balancer),
    calls,
    close: () => [...replicas, balancer].forEach((server) => server.close()),
  };
}
