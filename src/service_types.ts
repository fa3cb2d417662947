// The public names of what the replaceable services are given and return. A type that is only part
// of one of these has no name of its own, and is reached by index, as in `ModelRequest["context"]`.
export type {
  ApprovalClaim,
  ApprovalRequest,
  Conversation,
  History as ItemHistory,
  HistoryItem,
  ListedResponse,
  Media as StoredMedia,
  Page as ItemPage,
  PageQuery as ItemQuery,
} from "./domain/conversation/history.ts";
export type {
  Exchange as ToolExchange,
  Sealed as SealContents,
} from "./domain/conversation/sealed.ts";
export type { ContextWindow, PromptSize } from "./domain/conversation/tokens.ts";
export type { ImageFit, ImageLimits, MediaRef } from "./domain/media/media.ts";
export type { Route as ModelRoute } from "./domain/protocols/mod.ts";
export type { ModelRequest } from "./domain/protocols/protocol.ts";
export type {
  Binding as McpBinding,
  ListedTool,
  ServerInfo as McpServerInfo,
} from "./domain/tools/mcp_server.ts";
export type { ToolResult } from "./domain/tools/result.ts";
export type { SpooledMedia } from "./services/media/spool/media_spool.ts";
export type {
  EventPage,
  ResponseEnd,
  ResponseStart,
  StoredResponse,
  TenantStore,
} from "./services/store/contract.ts";
export type { ToolCall as McpToolCall } from "./services/tools/mcp/call.ts";
export type { CallOptions as ModelCallOptions } from "./services/upstream/call_model.ts";
export type { Model as ListedModel } from "./services/upstream/catalog.ts";
export type { UpstreamHealth } from "./services/upstream/model_server.ts";
export type { ModelUse } from "./services/upstream/window/estimator.ts";
