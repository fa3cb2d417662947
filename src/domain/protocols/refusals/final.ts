// The errors that no change to a request may work around. Servers give them under many statuses.
import type { UpstreamError } from "../../errors.ts";
import { inOtherLanguages } from "./languages.ts";
import { NO_TOOLS } from "./request_parts.ts";
import { matchesError, type Wording } from "./wording.ts";

// These patterns are wider than their sources' wordings, since each server has its own. A word
// after a dot or a quote is passed over, because it may be the name of a tool's parameter.
const ACCOUNT: ReadonlyArray<Wording> = [
  {
    source: "Gemini and xAI, 2026, with status 400",
    pattern: /(?<![.'"/])(api[ _-]?key|unauthori[sz]ed|authenticat|\bcredentials\b)/i,
  },
  {
    source: "DashScope, 2025, with status 400",
    pattern:
      /access denied|\baccount (\w+ ){0,2}(suspended|deactivated|disabled|overdue)|^Arrearage$/i,
  },
  {
    source: "Any server that takes tokens for keys",
    pattern:
      /(invalid|expired|wrong|bad|missing) ((access|auth|bearer) token|(token|key)\W*$)|\b(token|key|subscription|trial|licen[cs]e) (\w+ ){0,2}(expired|revoked)|please (sign|log) ?in/i,
  },
  {
    source: "OpenAI, 2026, in a stream; Bedrock and DashScope, 2026",
    pattern:
      /(?<![.'"/])(rate[ _-]?limit|quota|throttl)|too many (concurrent )?requests|slow down|\brequests? limit|\b(requests?|rate) (\w+ )?too (fast|quickly|often|frequent)/i,
  },
  {
    source: "Groq, 2026, with status 413",
    pattern:
      /\b(tokens|requests) (per (sec|min|hour|day|month)|today|this (hour|week|month))|\b(hourly|daily|weekly|monthly|usage|spending) (\w+ ){0,2}(limit|allowance|budget|cap)\b/i,
  },
  {
    source: "Anthropic and OpenAI, 2026, with status 400",
    pattern:
      /credit balance|(insufficient|out of|not enough) (balance|credit|funds)|billing (hard limit|limit|period|cycle)|payment required/i,
  },
  { source: "Other languages", pattern: new RegExp(inOtherLanguages("account"), "i") },
];

const UNKNOWN_MODEL: ReadonlyArray<Wording> = [
  {
    source: "Ollama 0.24; DeepSeek, LiteLLM and OpenRouter, 2026, with status 400",
    pattern:
      /\bmodel[ _](\S{1,200} )?(is |was |does )?not[ _](found|exist)|(invalid|unknown|not a valid|no such) model\b/i,
  },
  {
    source: "Bedrock and Groq, 2026, with status 400",
    pattern:
      /\bmodel (identifier|id|name) is (invalid|unknown)|\bmodel[ _](\S{1,200} )?(has been |is )?(decommissioned|retired|not available\W*$)|unsupported model\b(?! \w)|\bno model (named|called)|\bmodel (by|with|of) th(at|is) name/i,
  },
  { source: "Other languages", pattern: new RegExp(inOtherLanguages("unknownModel"), "i") },
];

const WORDINGS: ReadonlyArray<Wording> = [
  ...ACCOUNT,
  ...UNKNOWN_MODEL,
  { source: "Ollama 0.24", pattern: /requires more system memory|out of memory/i },
  { source: "Azure OpenAI, 2026", pattern: /content management policy|^content_filter$/ },

  // An answer without the request's tools would only look right.
  ...NO_TOOLS,

  // These are the client's own mistakes, which it should hear of.
  { source: "OpenAI, 2026", pattern: /Invalid schema for response_format/ },
  { source: "OpenAI, 2026", pattern: /is required to be supplied and to be/ },
  {
    source: "Anthropic, 2026-10; TGI 3",
    pattern: /(temperature|top_p|_penalty)\W{1,3}(range|must be|out of range)/i,
  },
];

/** A tool may be named `get_quota`, or anything else. */
const withoutToolNames = (wording: string) =>
  wording.replace(/\b(function|tool) ['"`][\w.-]{1,128}['"`]/gi, "$1");

export const isFinal = ({ code }: UpstreamError, wording: string): boolean => {
  const words = withoutToolNames(wording);
  return WORDINGS.some((known) => matchesError(known, words, code));
};

/** Whether an error is about the key, or about how much may be used with it. */
export const isAboutAccount = (wording: string): boolean =>
  ACCOUNT.some(({ pattern }) => pattern.test(wording));
