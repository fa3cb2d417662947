// The tools that an application has written in Effect, as a tool source.
import { Duration, Effect, Exit } from "effect";
import { type JsonObject, withPlainNumbers } from "../../domain/json.ts";
import { formatSize } from "../../domain/text.ts";
import { type AppTool, isAppBinding, offeredTools } from "../../domain/tools/mcp_server.ts";
import { protocolFailure, RpcCode, type ToolResult } from "../../domain/tools/result.ts";
import { runAppCode } from "./app_code.ts";
import { offerUnderLabel } from "./offer.ts";
import type { ToolCallOptions, ToolSource } from "./source.ts";

export const appSource: ToolSource = {
  list: ({ listings, clientNames }) =>
    listings.map(({ binding }) => binding).filter(isAppBinding).flatMap((binding) =>
      offerUnderLabel(
        binding,
        offeredTools(binding, binding.tools),
        clientNames,
        (app) => ({ app }),
      )
    ),
  handlerFor: ({ label, name, app }) =>
    app && {
      queue: `app ${label}`,
      exclusive: !app.readOnly,
      call: (args, options) =>
        Effect.annotateLogs(callTool(app, args, options), "tool", `${label}__${name}`),
    },
};

const MAY_HAVE_RUN = "It may have done a part of its work.";

const callTool = Effect.fnUntraced(function* (
  tool: AppTool,
  args: JsonObject,
  { tenant, responseId, scope, limits }: ToolCallOptions,
): Effect.fn.Return<ToolResult> {
  const exit = yield* runAppCode(
    () => tool.run(withPlainNumbers(args), { tenant, responseId }),
    { scope, timeout: limits.toolTotal },
  );
  if (exit === undefined) {
    const message = "The call timed out and was cancelled after " +
      `${Duration.format(limits.toolTotal)} (limits.toolTotal).`;
    yield* Effect.logWarning(message);
    return protocolFailure(RpcCode.timeout, `${message} ${MAY_HAVE_RUN}`);
  }
  if (Exit.isFailure(exit)) {
    // A defect's text was not written for the model or the client, so only the log has it.
    yield* Effect.logError("A tool died or interrupted itself.", exit.cause);
    return protocolFailure(RpcCode.internal, `The tool failed unexpectedly. ${MAY_HAVE_RUN}`);
  }
  if (sizeOf(exit.value) <= limits.messageSize) return exit.value;
  const message = "The tool ran, but its result is larger than " +
    `${formatSize(limits.messageSize)} (limits.messageSize).`;
  yield* Effect.logWarning(message);
  return protocolFailure(RpcCode.internal, message);
});

/** About what the result would take as an MCP message. */
const sizeOf = ({ blocks }: ToolResult): number =>
  blocks.reduce((size, block) => {
    if (block._tag === "Blob") return size + block.base64.length;
    return block._tag === "Text" ? size + Buffer.byteLength(block.text) : size;
  }, 0);
