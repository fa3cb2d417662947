import type { ChildProcess } from "node:child_process";
import { once } from "node:events";
import { getDefaultEnvironment } from "@modelcontextprotocol/sdk/client/stdio.js";
import type { Transport } from "@modelcontextprotocol/sdk/shared/transport.js";
import type { JSONRPCMessage } from "@modelcontextprotocol/sdk/types.js";
import spawn from "cross-spawn";
import { Effect, Redacted, type Scope } from "effect";
import { describeCause, quote, redact } from "../../../../domain/text.ts";
import type { StdioEndpoint } from "../../../../domain/tools/mcp_server.ts";
import { McpError } from "../connection.ts";
import type { MessageGate } from "../message_limiter.ts";
import { secretsGivenTo } from "../redaction.ts";
import { connectOver, type LinkedConnection } from "../sdk_connection.ts";
import { failureOf, lineSplitter, readMessage } from "./messages.ts";
import { stopProcessTree } from "./process_tree.ts";

/** Less than the transport keeps, so that a secret cut in half there is not logged. */
const STDERR_LOGGED = 2000;

export const dialStdio = (
  label: string,
  endpoint: StdioEndpoint,
  gate: MessageGate,
): Effect.Effect<LinkedConnection, McpError, Scope.Scope> =>
  Effect.gen(function* () {
    const transport = new StdioTransport(endpoint, gate);
    const secrets = secretsGivenTo(endpoint).all;

    // What a server wrote before it died is for the operator, not for clients or the model.
    yield* Effect.addFinalizer(() =>
      transport.crash === undefined ? Effect.void : Effect.logWarning(
        `MCP server ${quote(label)}: ${transport.crash}\n${
          redact(transport.stderr, secrets).slice(-STDERR_LOGGED)
        }`
          .trim(),
      )
    );
    return yield* connectOver({
      transport,
      secrets,
      whyClosed: () => transport.crash ?? "The server process was stopped.",
    });
  });

const STDERR_KEPT = 16_000;

/** How long output may still arrive after the process has ended. */
const LAST_WORDS_MILLIS = 250;

/**
 * MCP over a child process. The SDK's own transport takes quadratic time over a large message,
 * drops the connection past 10 MiB, and leaves the child's children running.
 */
export class StdioTransport implements Transport {
  onmessage?: (message: JSONRPCMessage) => void;
  onclose?: () => void;

  /** Why the process ended, if it was not asked to. */
  crash: string | undefined;
  /** The last of what the process wrote to standard error. */
  stderr = "";

  readonly #endpoint: StdioEndpoint;
  readonly #gate: MessageGate;
  #child: ChildProcess | undefined;
  #stopping: Promise<void> | undefined;
  #closed = false;

  constructor(endpoint: StdioEndpoint, gate: MessageGate) {
    this.#endpoint = endpoint;
    this.#gate = gate;
  }

  async start(): Promise<void> {
    const { command, args, env, cwd } = this.#endpoint;
    try {
      const child = this.#child = spawn(command, [...args], {
        cwd,
        env: { ...getDefaultEnvironment(), ...Redacted.value(env) },
        // A process group of its own, which can be signalled as a whole.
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
    this.#child?.stdin?.write(`${JSON.stringify(message)}\n`);
    return Promise.resolve();
  }

  close(): Promise<void> {
    return this.#stopping ??= (async () => {
      if (this.#child) await stopProcessTree(this.#child);
      this.#child?.stdout?.destroy();
      this.#child?.stderr?.destroy();
      this.#reportClosed();
    })();
  }

  #listen(child: ChildProcess): void {
    const ignore = () => undefined;
    child.on("error", ignore).stdin?.on("error", ignore);
    child.stdout?.on(
      "data",
      lineSplitter(this.#gate, {
        onLine: (line) => this.#deliver(readMessage(line)),
        // Only that call fails. The connection and its state live on.
        onRefused: (head, tail, why) => this.#deliver(failureOf(head, tail, why.message)),
      }),
    );
    child.stderr?.setEncoding("utf8").on("data", (text: string) => {
      this.stderr = (this.stderr + text).slice(-STDERR_KEPT);
    });
    child.on("exit", (code, signal) => {
      if (this.#stopping) return;
      this.crash = `The server process ended with ${signal ?? `exit code ${code ?? 0}`}.`;
      // "close" never comes while a child of the process still holds the pipes.
      setTimeout(() => this.#reportClosed(), LAST_WORDS_MILLIS).unref();
    });
    child.on("close", () => this.#reportClosed());
  }

  #deliver(message: JSONRPCMessage | undefined): void {
    if (message) this.onmessage?.(message);
  }

  #reportClosed(): void {
    if (this.#closed) return;
    this.#closed = true;
    this.onclose?.();
  }
}
