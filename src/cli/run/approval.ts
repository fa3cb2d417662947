import { createInterface } from "node:readline";
import { Effect } from "effect";
import { parseJson } from "../../domain/json.ts";
import type { OutputItem } from "../../domain/responses/items.ts";
import { escaped } from "../sanitize.ts";
import { paint, type Screen } from "../screen.ts";

export type ApprovalRequest = Extract<OutputItem, { type: "mcp_approval_request" }>;

export type Approver = (request: ApprovalRequest) => Effect.Effect<boolean>;

/** Who decides: `--yes`, the person at the terminal, or nobody. */
export const approverFor = (yes: boolean, screen: Screen): Approver | undefined => {
  if (yes) return () => Effect.succeed(true);
  return process.stdin.isTTY && process.stderr.isTTY ? askAtTerminal(screen) : undefined;
};

export const nameOf = (call: { readonly server_label: string; readonly name: string }): string =>
  escaped(`${call.server_label}.${call.name}`);

const askAtTerminal = (screen: Screen): Approver => (request) =>
  Effect.suspend(() => {
    // All of the arguments, as the tool will get them: what is cut off could be what matters.
    const lines = JSON.stringify(parseJson(request.arguments) ?? request.arguments, null, 2)
      .split("\n").map(escaped);
    screen.status(undefined);
    screen.note(`${paint(process.stderr, "yellow", "?")} ${nameOf(request)} ${lines.join("\n  ")}`);
    const question = paint(process.stderr, "bold", `  Run ${nameOf(request)}? [y/N] `);
    return Effect.map(ask(question), (answer) => {
      // With no Enter, the question's line is still open.
      if (answer === undefined) screen.note("");
      screen.status("Working");
      return /^y(es)?$/i.test(answer?.trim() ?? "");
    });
  });

/** The terminal keeps its own line editing, and so its Ctrl-C. The end of input is no answer. */
const ask = (question: string) =>
  Effect.acquireUseRelease(
    Effect.sync(() => createInterface({ input: process.stdin, terminal: false })),
    (lines) =>
      Effect.async<string | undefined>((resume) => {
        process.stderr.write(question);
        if (process.stdin.readableEnded) resume(Effect.succeed(undefined));
        lines.once("line", (line) => resume(Effect.succeed(line)));
        lines.once("close", () => resume(Effect.succeed(undefined)));
      }),
    (lines) => Effect.sync(() => lines.close()),
  );
