// Starts a gateway in a process of its own, and sends it requests.
import { fork } from "node:child_process";
import { once } from "node:events";
import { Agent, type IncomingMessage, request } from "node:http";
import { connect } from "node:net";
import { Effect, Schedule } from "effect";
import type { Script } from "./model.ts";
import { listen } from "./servers.ts";

/** How to start a gateway. */
export interface GatewaySpec {
  readonly name: string;
  readonly command: (port: number) => readonly [script: string, ...args: Array<string>];
  readonly headers?: Readonly<Record<string, string>>;
  readonly fields?: object;
  readonly nodeFlags?: ReadonlyArray<string>;
}

export interface Usage {
  /** In microseconds, of all threads. */
  readonly cpu: number;
  readonly rss: number;
  /** The most that `rss` has been since the process started. */
  readonly peakRss: number;
  readonly imageJobs: number;
  /** In milliseconds, the longest that the main thread was held since it was last asked. */
  readonly longestPause: number;
}

export interface SendOptions {
  readonly fields?: object;
  readonly signal?: AbortSignal;
  /** Called with each read that holds a delta. */
  readonly onDelta?: (text: string) => void;
}

export interface RunningGateway {
  readonly name: string;
  readonly port: number;
  /** Milliseconds from the process's start until its port was open. */
  readonly startUp: number;
  readonly usage: (message?: "watchImages" | "watchPauses") => Promise<Usage>;
  /** Posts JSON, and gives the answer's text. */
  readonly post: (path: string, body: object, options?: SendOptions) => Promise<string>;
  /** Streams one response and gives its text. It throws unless every delta and the end arrive. */
  readonly send: (script: Script, asking?: SendOptions) => Promise<string>;
  readonly stop: () => Promise<void>;
}

const DELTA = "event: response.output_text.delta";
const PROBE = new URL("probe.js", import.meta.url).href;

export function makeSender(
  port: number,
  { name, headers, fields }: Omit<GatewaySpec, "command">,
): Pick<RunningGateway, "post" | "send"> {
  // Only with a timeout of its own does Node drop an idle socket before the server does.
  const agent = new Agent({ keepAlive: true, timeout: 600_000 });
  const post: RunningGateway["post"] = async (path, json, { signal, onDelta } = {}) => {
    const call = request(`http://127.0.0.1:${port}${path}`, {
      method: "POST",
      agent,
      signal,
      headers: { "content-type": "application/json", authorization: "Bearer k", ...headers },
    });
    call.end(JSON.stringify(json));
    const [response] = await once(call, "response") as [IncomingMessage];
    let body = "";
    response.setEncoding("utf8").on("data", (text: string) => {
      body += text;
      if (onDelta && text.includes(DELTA)) onDelta(text);
    });
    await once(response, "end");
    return body;
  };
  const send: RunningGateway["send"] = async (script, options) => {
    const defaults = { model: JSON.stringify(script), input: "hi", stream: true };
    const json = { ...defaults, ...fields, ...options?.fields };
    const body = await post("/v1/responses", json, options);
    if (
      body.split(DELTA).length - 1 === script.deltas && body.includes("event: response.completed")
    ) {
      return body;
    }
    throw new Error(`${name} gave a wrong answer, which ends: ${body.slice(-500)}`);
  };
  return { post, send };
}

const isOpen = (port: number) =>
  new Promise<boolean>((resolve) => {
    const socket = connect(port, "127.0.0.1", () => {
      socket.destroy();
      resolve(true);
    }).on("error", () => resolve(false));
  });

async function start(spec: GatewaySpec): Promise<RunningGateway> {
  const freePort = await listen(() => undefined);
  freePort.close();
  const [script, ...args] = spec.command(freePort.port);
  const startedAt = performance.now();
  const child = fork(script, args, {
    execArgv: [
      "--import",
      PROBE,
      ...spec.nodeFlags ?? [],
      ...process.env.BENCH_NODE_FLAGS?.split(" ") ?? [],
    ],
    env: { PATH: process.env.PATH, NODE_ENV: "production" },
    stdio: ["ignore", "ignore", "ignore", "ipc"],
  });
  const exited = once(child, "exit");
  const isUp = Effect.promise(() => isOpen(freePort.port)).pipe(
    Effect.filterOrDieMessage(
      (open) => open || child.exitCode === null,
      `${spec.name} did not start.`,
    ),
  );
  await Effect.runPromise(
    Effect.repeat(isUp, { until: Boolean, schedule: Schedule.spaced("5 millis") }),
  );
  return {
    name: spec.name,
    port: freePort.port,
    startUp: performance.now() - startedAt,
    usage: async (message) => {
      child.send(message ?? "usage");
      return (await once(child, "message"))[0] as Usage;
    },
    ...makeSender(freePort.port, spec),
    stop: async () => {
      child.kill();
      await exited;
    },
  };
}

/** Runs `work` with a new process for each gateway. */
export async function withGateways<A>(
  specs: ReadonlyArray<GatewaySpec>,
  work: (gateways: ReadonlyArray<RunningGateway>) => Promise<A>,
): Promise<A> {
  const gateways: Array<RunningGateway> = [];
  try {
    for (const spec of specs) gateways.push(await start(spec));
    return await work(gateways);
  } finally {
    await Promise.all(gateways.map(({ stop }) => stop()));
  }
}
