import { fork } from "node:child_process";
import { once } from "node:events";
import { Agent, type IncomingMessage, request } from "node:http";
import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { listen, type Script } from "./servers.ts";

/** How to start a gateway. */
export interface Entrant {
  readonly name: string;
  readonly command: (port: number) => readonly [script: string, ...args: Array<string>];
  readonly headers?: Readonly<Record<string, string>>;
  readonly fields?: object;
}

export interface Usage {
  /** In microseconds, of all threads. */
  readonly cpu: number;
  readonly rss: number;
  readonly imageJobs: number;
}

export interface Asking {
  readonly fields?: object;
  readonly signal?: AbortSignal;
  /** Called for each read that holds a delta. */
  readonly onDelta?: () => void;
}

export interface Contender {
  readonly name: string;
  /** Milliseconds from the process's start until its port was open. */
  readonly startUp: number;
  readonly usage: (question?: "watchImages") => Promise<Usage>;
  /** Streams one response and gives its text. It throws unless every delta and the end arrive. */
  readonly ask: (script: Script, asking?: Asking) => Promise<string>;
  readonly stop: () => Promise<void>;
}

const DELTA = "event: response.output_text.delta";
const PROBE = new URL("probe.js", import.meta.url).href;

export function asker(
  port: number,
  { name, headers, fields }: Omit<Entrant, "command">,
): Contender["ask"] {
  const agent = new Agent({ keepAlive: true });
  return async (script, { fields: own, signal, onDelta } = {}) => {
    const call = request(`http://127.0.0.1:${port}/v1/responses`, {
      method: "POST",
      agent,
      signal,
      headers: { "content-type": "application/json", authorization: "Bearer k", ...headers },
    });
    call.end(
      JSON.stringify({
        model: JSON.stringify(script),
        input: "hi",
        stream: true,
        ...fields,
        ...own,
      }),
    );
    const [response] = await once(call, "response") as [IncomingMessage];
    let body = "";
    response.setEncoding("utf8").on("data", (text: string) => {
      body += text;
      if (onDelta && text.includes(DELTA)) onDelta();
    });
    await once(response, "end");
    if (
      body.split(DELTA).length - 1 === script.deltas && body.includes("event: response.completed")
    ) {
      return body;
    }
    throw new Error(`${name} gave a wrong answer, which ends: ${body.slice(-500)}`);
  };
}

const isOpen = (port: number) =>
  new Promise<boolean>((resolve) => {
    const socket = connect(port, "127.0.0.1", () => {
      socket.destroy();
      resolve(true);
    }).on("error", () => resolve(false));
  });

export async function start(entrant: Entrant): Promise<Contender> {
  const spare = await listen(() => undefined);
  spare.close();
  const [script, ...args] = entrant.command(spare.port);
  const began = performance.now();
  const child = fork(script, args, {
    execArgv: ["--import", PROBE, ...process.env.BENCH_NODE_FLAGS?.split(" ") ?? []],
    env: { PATH: process.env.PATH, NODE_ENV: "production" },
    stdio: ["ignore", "ignore", "ignore", "ipc"],
  });
  const exited = once(child, "exit");
  while (!(await isOpen(spare.port))) {
    if (child.exitCode !== null) throw new Error(`${entrant.name} did not start.`);
    await sleep(5);
  }
  return {
    name: entrant.name,
    startUp: performance.now() - began,
    usage: async (question) => {
      child.send(question ?? "usage");
      return (await once(child, "message"))[0] as Usage;
    },
    ask: asker(spare.port, entrant),
    stop: async () => {
      child.kill();
      await exited;
    },
  };
}

/** Runs `work` with a new process for each entrant. */
export async function using<A>(
  entrants: ReadonlyArray<Entrant>,
  work: (contenders: ReadonlyArray<Contender>) => Promise<A>,
): Promise<A> {
  const contenders: Array<Contender> = [];
  try {
    for (const entrant of entrants) contenders.push(await start(entrant));
    return await work(contenders);
  } finally {
    await Promise.all(contenders.map(({ stop }) => stop()));
  }
}
