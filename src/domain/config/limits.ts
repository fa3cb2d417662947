import { Duration, Schema } from "effect";
import { optional, withDefault } from "./fields.ts";
import { Count, MiB, Size, Timeout, wholeNumber } from "./quantities.ts";

export const Limits = Schema.Struct({
  requestSize: withDefault(Size, 64 * MiB, "A request's body."),
  messageSize: withDefault(Size, 64 * MiB, "One upstream event or MCP message."),
  inFlight: withDefault(Size, 256 * MiB, "All bodies and messages in memory at once."),
  jsonDepth: withDefault(wholeNumber(8, 1000), 128, "The nesting of any JSON."),
  tools: withDefault(Count, 2000, "The tools of one request, or of one server."),
  rounds: withDefault(Count, 64, "The model calls of one response that may use tools."),
  openResponses: withDefault(Count, 2000, "Responses running at once."),
  stdioProcesses: withDefault(Count, 32, "Running stdio servers."),
  mcpConnections: withDefault(Count, 256, "Open MCP connections, stdio included."),
  mcpIdle: withDefault(Timeout, Duration.minutes(10), "How long an unused connection stays open."),
  upstreamSilence: withDefault(Timeout, Duration.minutes(10), "How long a model may send nothing."),
  toolSilence: withDefault(
    Timeout,
    Duration.minutes(2),
    "How long an MCP server may send nothing.",
  ),
  toolTotal: withDefault(Timeout, Duration.minutes(10), "How long a call may take in all."),
  resultText: withDefault(Size, 32 * 1024, "The text of one tool result that the model sees."),
  spoolSize: withDefault(Size, 2048 * MiB, "The media that is kept for links."),
  spoolAge: withDefault(Timeout, Duration.hours(1), "How long media is kept for links."),
  memoryStore: withDefault(Size, 256 * MiB, "What the memory store holds."),
  drain: withDefault(Timeout, Duration.seconds(25), "How long responses may go on after SIGTERM."),
});
export type Limits = typeof Limits.Type;

export const TenantLimits = Schema.Struct({
  openResponses: optional(Count, "The tenant's responses that are running at once."),
  responsesPerMinute: optional(Count, "The responses that it may start in a minute."),
});
export type TenantLimits = typeof TenantLimits.Type;
