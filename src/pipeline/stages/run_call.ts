import { Effect } from "effect";
import { argumentsOf } from "../../domain/conversation/context.ts";
import type { StoreError } from "../../domain/errors.ts";
import { asNumber, type JsonObject } from "../../domain/json.ts";
import { type BuiltinUse, serverArguments } from "../../domain/tools/builtins/use.ts";
import { failedResult, RpcCode } from "../../domain/tools/result.ts";
import type { MediaSpool } from "../../services/media/spool/media_spool.ts";
import type { Store } from "../../services/store/store.ts";
import { McpClients } from "../../services/tools/mcp/mcp_clients.ts";
import { readToolOutput } from "../../services/tools/read_tool_output.ts";
import type { ExecutedEvent, GatewayCall } from "../events.ts";
import { runOnce } from "../persist/run_once.ts";
import type { Round } from "../round.ts";

const INVALID_ARGUMENTS = failedResult({
  _tag: "Protocol",
  code: RpcCode.invalidArguments,
  message: "The arguments were cut off or are not a valid JSON object, so the tool did not run.",
});

/** OpenAI's own limit. It also bounds what waits for a slow client. */
const MAX_PREVIEWS = 3;

type Report = (event: ExecutedEvent) => void;

/** Runs one call, reporting its start, its previews and its result. */
export const runCall = Effect.fnUntraced(function* (
  round: Round,
  pending: GatewayCall,
  report: Report,
): Effect.fn.Return<void, StoreError, McpClients | MediaSpool | Store> {
  const args = argumentsOf(pending.call);
  if (args !== undefined) report({ _tag: "CallStarted", index: pending.index });
  const result = args === undefined
    ? INVALID_ARGUMENTS
    : yield* dispatch(round, pending, args, report);
  report({ _tag: "Returned", ...pending, result });
});

const dispatch = Effect.fnUntraced(function* (
  { job, state }: Round,
  { index, approvalId, tool: { server, use, label } }: GatewayCall,
  args: JsonObject,
  report: Report,
) {
  if (server === undefined) return yield* readToolOutput(job, args);
  const clients = yield* McpClients;
  const call = clients.callTool(server.binding, {
    tool: server.listed,
    arguments: use ? serverArguments(use, server.listed, args) : args,
    continues: state.context.some((entry) =>
      entry._tag === "Call" && entry.target?.label === label
    ),
    onProgress: use && previewer(use, index, report),
  });
  return yield* approvalId === undefined ? call : runOnce(job.tenant, approvalId, call);
});

const previewer = ({ builtin, overrides }: BuiltinUse, index: number, report: Report) => {
  let wanted = Math.min(asNumber(overrides.partial_images) ?? 0, MAX_PREVIEWS);
  return (progress: JsonObject) => {
    const preview = wanted >= 1 ? builtin.preview?.(progress) : undefined;
    if (preview === undefined) return;
    wanted--;
    report({ _tag: "Preview", index, preview });
  };
};
