// What a check finds. `sluice check` prints it, and the console shows it.
import { abbreviate, counted } from "../../domain/text.ts";
import type { ListedTool } from "../../domain/tools/mcp_server.ts";
import type { ModelList } from "../../services/upstream/catalog.ts";

/** The result of checking one upstream, model, MCP server or store. */
export interface CheckResult {
  /** `warn` means that it works, but perhaps not as intended. */
  readonly status: "ok" | "warn" | "fail" | "skip";
  readonly message: string;
  /** What to change. */
  readonly advice?: string;
  /** What a tenant is told instead, wherever those quote a server, an address or a command. */
  readonly forTenant?: { readonly message: string; readonly advice?: string };
  /** What an MCP server listed. */
  readonly tools?: ReadonlyArray<ListedTool>;
  /** An upstream's first server that works, and the models that it listed. */
  readonly server?: { readonly url: string; readonly models: ModelList };
  /** The results of its parts, such as an upstream's replicas. */
  readonly details?: ReadonlyArray<Line>;
}

export type Line = readonly [key: string, result: CheckResult];

export const ok = (message: string): CheckResult => ({ status: "ok", message });

type WithAdvice = (message: string, advice: string) => CheckResult;

export const warn: WithAdvice = (message, advice) => ({ status: "warn", message, advice });

export const fail: WithAdvice = (message, advice) => ({ status: "fail", message, advice });

export const skip = (message: string, advice?: string): CheckResult => ({
  status: "skip",
  message,
  advice,
});

/** Such as "2 tools: read, write". */
export const describeList = (names: ReadonlyArray<string>, noun: string): string =>
  counted(names.length, noun) + (names.length > 0 ? `: ${abbreviate(names.join(", "), 100)}` : "");
