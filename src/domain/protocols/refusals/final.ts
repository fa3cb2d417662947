// The errors that no change to a request may work around. Servers give them under many statuses.
import type { UpstreamError } from "../../errors.ts";
import { matchesError, type Wording } from "./wording.ts";

// The first three patterns are wider than their sources' wordings, since each server has its own. A
// word after a dot or a quote is passed over, because it may be the name of a tool's parameter.
const WORDINGS: ReadonlyArray<Wording> = [
  {
    source: "Gemini and xAI, 2026, with status 400",
    pattern:
      /(?<![.'"/])(api[ _-]?key|unauthori[sz]ed|authenticat)|(invalid|expired) access token/i,
  },
  {
    source: "OpenAI, 2026, in a stream; Anthropic, 2026, with status 400",
    pattern:
      /(?<![.'"/])(rate[ _-]?limit|quota)|too many requests|credit balance|insufficient balance/i,
  },
  {
    source: "Ollama 0.24; DeepSeek, LiteLLM and OpenRouter, 2026, with status 400",
    pattern:
      /\bmodel[ _](\S{1,200} )?(is |was |does )?not[ _](found|exist)|(invalid|unknown|not a valid|no such) model\b/i,
  },
  { source: "Ollama 0.24", pattern: /requires more system memory|out of memory/i },
  { source: "Azure OpenAI, 2026", pattern: /content management policy|^content_filter$/ },

  // The server has no use of tools, and an answer without them would only look right.
  { source: "vLLM 0.33", pattern: /tool choice requires --enable-auto-tool-choice/ },
  { source: "Ollama 0.24", pattern: /does not support tools/ },
  { source: "OpenRouter, 2026", pattern: /No endpoints found that support tool use/ },

  // These are the client's own mistakes, which it should hear of.
  { source: "OpenAI, 2026", pattern: /Invalid schema for response_format/ },
  { source: "OpenAI, 2026", pattern: /is required to be supplied and to be/ },
  {
    source: "Anthropic, 2026-10; TGI 3",
    pattern: /(temperature|top_p|_penalty)\W{1,3}(range|must be|out of range)/i,
  },
];

export const isFinal = ({ code }: UpstreamError, wording: string): boolean =>
  WORDINGS.some((known) => matchesError(known, wording, code));
