// Runs a response, and asks the user to approve its tool calls.
import { createInterface } from "node:readline";
import { type Array, Effect } from "effect";
import type { Caller } from "../../domain/caller.ts";
import type { GatewayError } from "../../domain/errors.ts";
import { parseJsonVerbatim, stringifyJson } from "../../domain/json.ts";
import type { ResponseEvent } from "../../domain/responses/events.ts";
import type { OutputItem } from "../../domain/responses/items.ts";
import type { ResponseRequest } from "../../domain/responses/request.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import { Gateway } from "../../pipeline/gateway/mod.ts";
import { finalResponse, type ForEachBatch } from "../../pipeline/gateway/open_response.ts";
import { escapeInvisible } from "../sanitize.ts";
import { colorize, type Screen } from "../screen.ts";

type ApprovalRequest = Extract<OutputItem, { type: "mcp_approval_request" }>;

type Approver = (request: ApprovalRequest) => Effect.Effect<boolean>;

/** Who decides: `--yes`, the person at the terminal, or nobody. */
export const approverFor = (yes: boolean, screen: Screen): Approver | undefined => {
  if (yes) return () => Effect.succeed(true);
  return process.stdin.isTTY && process.stderr.isTTY ? askAtTerminal(screen) : undefined;
};

export const toolNameOf = (call: Pick<ApprovalRequest, "server_label" | "name">): string =>
  escapeInvisible(`${call.server_label}.${call.name}`);

const askAtTerminal = (screen: Screen): Approver => (request) =>
  Effect.suspend(() => {
    // The arguments are never shortened, since the part left out could be the dangerous one.
    const args = parseJsonVerbatim(request.arguments) ?? request.arguments;
    const lines = stringifyJson(args, { indent: 2 }).split("\n").map(escapeInvisible);
    screen.status(undefined);
    const mark = colorize(process.stderr, "yellow", "?");
    screen.note(`${mark} ${toolNameOf(request)} ${lines.join("\n  ")}`);
    const question = colorize(process.stderr, "bold", `  Run ${toolNameOf(request)}? [y/N] `);
    return Effect.map(ask(question), (answer) => {
      // The input ended without Enter, so end the question's line.
      if (answer === undefined) screen.note("");
      screen.status("Working");
      return /^y(es)?$/i.test(answer?.trim() ?? "");
    });
  });

/** Reads a line, or `undefined` at the end of input. `terminal: false` keeps Ctrl-C working. */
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

export const approvalRequestsOf = ({ output }: ResponseObject): ReadonlyArray<ApprovalRequest> =>
  output.filter((item) => item.type === "mcp_approval_request");

/** Runs a response, and another after each that asks for approval. Returns them all. */
export const respondWithApprovals = (
  request: ResponseRequest,
  caller: Caller,
  onEvent: (event: ResponseEvent) => void,
  approve: Approver | undefined,
): Effect.Effect<Array.NonEmptyReadonlyArray<ResponseObject>, GatewayError, Gateway> =>
  Effect.gen(function* () {
    const response = yield* respond(request, caller, onEvent);
    const asked = approvalRequestsOf(response);
    if (response.status !== "completed" || asked.length === 0 || !approve) return [response];

    const input = yield* Effect.forEach(asked, (item) =>
      Effect.map(approve(item), (approved) => ({
        type: "mcp_approval_response",
        approval_request_id: item.id,
        approve: approved,
      })));
    const next = { ...request, input, previous_response_id: response.id };
    return [response, ...yield* respondWithApprovals(next, caller, onEvent, approve)];
  });

const respond = Effect.fnUntraced(
  function* (request: ResponseRequest, caller: Caller, onEvent: (event: ResponseEvent) => void) {
    const opened = yield* (yield* Gateway).open(request, caller);
    const forEachBatch: ForEachBatch = (read) =>
      opened.forEachBatch((batch) =>
        Effect.zipRight(Effect.sync(() => batch.forEach(onEvent)), read(batch))
      );
    return yield* finalResponse({ ...opened, forEachBatch });
  },
  Effect.scoped,
);
