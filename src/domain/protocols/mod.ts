import type { Api } from "../conversation/context.ts";
import type { Protocol } from "./protocol.ts";

export const PROTOCOLS: Readonly<Record<Api, Protocol>> = {
  chat: { hasHostedTools: false, hasReasoningSummaries: false },
  responses: { hasHostedTools: true, hasReasoningSummaries: true },
};
