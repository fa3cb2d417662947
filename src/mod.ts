export { Gateway, type GatewayOptions, type GatewayServices } from "./pipeline/gateway/mod.ts";
export type { AfterExecute } from "./pipeline/respond.ts";
export { Tool } from "./domain/tools/app/tool.ts";
export { type BeforeCall, CallDecision, type ProposedCall } from "./domain/tools/call_policy.ts";

export { Config } from "./services/config.ts";
export { ImageBudget } from "./services/media/images/image_budget.ts";
export { McpClients } from "./services/tools/mcp/mcp_clients.ts";
export { McpError } from "./services/tools/mcp/connection.ts";
export { Sealer } from "./services/sealer.ts";
export { MediaSpool } from "./services/media/spool/media_spool.ts";
export { MediaReadError } from "./services/media/spool/storage.ts";
export { Store } from "./services/store/store.ts";
export { Upstream } from "./services/upstream/upstream.ts";
export type * from "./service_types.ts";

export type { Caller } from "./domain/caller.ts";
export type { Halt } from "./domain/halt.ts";
export type { GatewayConfig, GatewayConfigInput } from "./domain/config/input.ts";
export {
  AfterToolError,
  ConfigError,
  type GatewayError,
  InternalError,
  ListingError,
  RequestError,
  StoreError,
  UnavailableError,
  UpstreamError,
} from "./domain/errors.ts";
export { ResponseEvent } from "./domain/responses/events.ts";
export { OutputItem } from "./domain/responses/items.ts";
export { ResponseRequest } from "./domain/responses/request.ts";
export { ResponseObject } from "./domain/responses/response.ts";
