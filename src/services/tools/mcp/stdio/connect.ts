import type { ChildProcess } from "node:child_process";
import { once } from "node:events";
import type { JSONRPCMessage, Transport } from "@modelcontextprotocol/client";
import { getDefaultEnvironment } from "@modelcontextprotocol/client/stdio";
import spawn from "cross-spawn";
import { Effect, Redacted, type Scope } from "effect";
import { stringifyJson } from "../../../../domain/json.ts";
import { describeCause, quote, redact } from "../../../../domain/text.ts";
import type { StdioEndpoint } from "../../../../domain/tools/mcp_server.ts";
import { McpError } from "../connection.ts";
import type { MessageLimiters } from "../message_limiter.ts";
import type { Handshake, Negotiate } from "../negotiation.ts";
import { secretsOf } from "../redaction.ts";
import { connectTransport, type SdkConnection } from "../sdk_connection.ts";
import { errorForUnreadable, lineSplitter, parseMessage } from "./messages.ts";
import { stopProcessTree } from "./process_tree.ts";

const STDERR_KEPT = 16_000;
/** Less is logged than is kept, since the start of the kept text may be half of a secret. */
const STDERR_LOGGED = 2000;

/** How long output may still arrive after the process has exited. */
const OUTPUT_GRACE_MILLIS = 250;

/** Starts a server process and connects to it. Closing the scope stops the process. */
export const connectStdio = Effect.fnUntraced(function* (
  label: string,
  endpoint: StdioEndpoint,
  limiters: MessageLimiters,
  negotiate: Negotiate,
): Effect.fn.Return<SdkConnection, McpError, Scope.Scope> {
  const secrets = secretsOf(endpoint).all;
  let transport = new StdioTransport(endpoint, limiters);
  const stop = Effect.promise(() => transport.close());

  // Only the operator sees the stderr of a crashed server. Clients and the model never do.
  yield* Effect.addFinalizer(() => {
    if (transport.crash === undefined) return Effect.void;
    const stderr = redact(transport.stderr, secrets).slice(-STDERR_LOGGED);
    return Effect.logWarning(`MCP server ${quote(label)}: ${transport.crash}\n${stderr}`.trim());
  });
  yield* Effect.addFinalizer(() => stop);

  const closeReason = () => transport.crash ?? "The server process was stopped.";
  const open = (handshake: Handshake) =>
    connectTransport({ transport, closeReason }, handshake, () => secrets);
  const restart = (handshake: Handshake) =>
    Effect.flatMap(stop, () => {
      transport = new StdioTransport(endpoint, limiters);
      return open(handshake);
    });
  return yield* negotiate((handshake) =>
    Effect.suspend(() => {
      // All handshakes go to one process, unless an earlier one has made it exit.
      const isReused = transport.isStarted;
      const hasExited = () => isReused && transport.crash !== undefined;
      return Effect.catchIf(open(handshake), hasExited, () => restart(handshake));
    })
  );
});

/**
 * MCP over a child process. The SDK's own transport takes quadratic time over a large message,
 * drops the connection past 10 MiB, and leaves the child's children running.
 */
class StdioTransport implements Transport {
  onmessage?: (message: JSONRPCMessage) => void;
  onclose?: () => void;

  /** Says how the process exited, unless it was asked to stop. */
  crash: string | undefined;
  /** The end of what the process wrote to stderr. */
  stderr = "";

  readonly #endpoint: StdioEndpoint;
  readonly #limiters: MessageLimiters;
  #child: ChildProcess | undefined;
  #closing: Promise<void> | undefined;
  #closed = false;

  constructor(endpoint: StdioEndpoint, limiters: MessageLimiters) {
    this.#endpoint = endpoint;
    this.#limiters = limiters;
  }

  get isStarted(): boolean {
    return this.#child !== undefined;
  }

  async start(): Promise<void> {
    if (this.isStarted) return;
    const { command, args, env, cwd } = this.#endpoint;
    try {
      const child = this.#child = spawn(command, [...args], {
        cwd,
        env: { ...getDefaultEnvironment(), ...Redacted.value(env) },
        // This gives it a process group of its own, which can be signalled as a whole.
        detached: process.platform !== "win32",
        windowsHide: true,
      });
      this.#listen(child);
      await once(child, "spawn");
    } catch (cause) {
      const where = cwd === undefined ? "" : ` in ${quote(cwd)}`;
      const message = `Could not start ${quote(command)}${where}: ${describeCause(cause)}.`;
      throw new McpError({ reason: "Undelivered", message });
    }
  }

  send(message: JSONRPCMessage): Promise<void> {
    if (this.crash !== undefined) {
      return Promise.reject(new McpError({ reason: "Undelivered", message: this.crash }));
    }
    // If the write fails, the process has ended, and its exit fails the request with the reason.
    return new Promise((resolve) => {
      this.#child?.stdin?.write(`${stringifyJson(message)}\n`, () => resolve());
    });
  }

  close(): Promise<void> {
    return this.#closing ??= (async () => {
      if (this.#child) await Effect.runPromise(stopProcessTree(this.#child));
      this.#child?.stdout?.destroy();
      this.#child?.stderr?.destroy();
      this.#reportClosed();
    })();
  }

  #listen(child: ChildProcess): void {
    const ignore = () => undefined;
    child.on("error", ignore).stdin?.on("error", ignore);
    const deliver = (message?: JSONRPCMessage) => {
      if (message) this.onmessage?.(message);
    };
    const onData = lineSplitter(this.#limiters.makeLimiter(), {
      onLine: (line) => deliver(parseMessage(line)),
      // Only that call fails, so the server keeps its state.
      onOverLimit: (head, tail, { message }) => deliver(errorForUnreadable(head, tail, message)),
    });
    let isParsing = false;
    const reading = (async () => {
      for await (const chunk of child.stdout ?? []) {
        isParsing = true;
        await onData(chunk as Buffer);
        isParsing = false;
      }
    })().catch(() => isParsing = false);
    child.stderr?.setEncoding("utf8").on("data", (text: string) => {
      this.stderr = (this.stderr + text).slice(-STDERR_KEPT);
    });
    child.on("exit", (code, signal) => {
      if (this.#closing) return;
      this.crash = `The server process ended with ${signal ?? `exit code ${code ?? 0}`}.`;
      // "close" never comes while a child of the process still holds the pipes.
      const grace = setTimeout(() => {
        if (isParsing || this.#limiters.sincePause() < OUTPUT_GRACE_MILLIS) grace.refresh();
        else this.#reportClosed();
      }, OUTPUT_GRACE_MILLIS).unref();
    });
    child.on("close", () => void reading.then(() => this.#reportClosed()));
  }

  #reportClosed(): void {
    if (this.#closed) return;
    this.#closed = true;
    this.onclose?.();
  }
}
