// A scripted model behind a server that rejects every request that a real one might.
import { user } from "../support/codex.ts";
import { startWithModel } from "../support/gateway.ts";
import { startWithTools } from "../support/mcp.ts";
import { imagesIn, refusal } from "../support/model.ts";

export const WINDOW = 8192;
const MAX_IMAGES = 4;
const IMAGE_TOKENS = 400;

/** A token is up to four letters, or any other character: a third over Sluice's prose estimate. */
export const tokensIn = (text) => text.match(/ ?[a-z]{1,4}|[^]/giu)?.length ?? 0;

const WORDS = "the harbour was quiet and a heron stood by its nets until evening came".split(" ");

/** About this many of the strict model's tokens. */
export const prose = (tokens, seed = 0) =>
  Array.from({ length: Math.ceil(tokens * 0.72) }, (_, i) => WORDS[(i * 5 + seed) % WORDS.length])
    .join(" ");

const textIn = (content) =>
  typeof content === "string" ? content : (content ?? []).map(({ text = "" }) => text).join("\n");

/** A request of either protocol as `{ role, text, calls, answers }`, one for each turn. */
export function turnsIn(body) {
  if (body.messages) {
    return body.messages.map(({ role, content, tool_calls = [], tool_call_id }) => ({
      role,
      text: textIn(content),
      calls: tool_calls.map(({ id, function: call }) => ({ id, ...call })),
      answers: tool_call_id,
    }));
  }
  const turns = body.instructions ? [{ role: "system", text: body.instructions, calls: [] }] : [];
  for (const { type, role, content, output, call_id: id, ...call } of body.input) {
    if (type === "message") turns.push({ role, text: textIn(content), calls: [] });
    if (type === "function_call_output") {
      turns.push({ role: "tool", text: textIn(output), calls: [], answers: id });
    }
    if (type !== "function_call") continue;
    if (turns.at(-1)?.role !== "assistant") turns.push({ role: "assistant", text: "", calls: [] });
    turns.at(-1).calls.push({ id, ...call });
  }
  return turns;
}

export const wordsIn = (body) => turnsIn(body).map(({ text }) => text).join("\n");

export const promptTokens = (body) =>
  turnsIn(body).reduce(
    (sum, { text, calls }) =>
      sum + 4 + tokensIn(text + calls.map((call) => call.name + call.arguments).join("")),
    tokensIn(JSON.stringify(body.tools ?? "")) + imagesIn(body).length * IMAGE_TOKENS,
  );

const MAY_FOLLOW = {
  start: ["system", "user"],
  system: ["user"],
  user: ["assistant"],
  assistant: ["user", "tool"],
  tool: ["tool", "assistant", "user"],
};

/** Why a strict chat template would reject a request, if it would. */
export function flawIn(body) {
  let last = "start";
  const awaited = [];
  for (const { role, calls, answers } of turnsIn(body)) {
    if (!MAY_FOLLOW[last].includes(role)) return `A ${role} turn follows ${last}.`;
    if (answers !== awaited.shift()) return "A call and its result are apart.";
    for (const call of calls) {
      try {
        JSON.parse(call.arguments);
      } catch {
        return "A call's arguments are not JSON.";
      }
      awaited.push(call.id);
    }
    last = role;
  }
  return ["user", "tool"].includes(last) && awaited.length === 0
    ? undefined
    : `It ends on ${last}.`;
}

export const isSummaryRequest = (body) => turnsIn(body).at(-1).text.includes("Write that summary");

const vllmOverflow = (window, prompt, output) =>
  refusal(
    400,
    `This model's maximum context length is ${window} tokens. However, you requested ` +
      `${prompt + output} tokens (${prompt} in the messages, ${output} in the completion).`,
  );

/** The ways in which Sluice can come to know the window. */
export const KNOWN = ["configured", "published", "refused"];

/**
 * A gateway in front of the strict server. `answer` and `summarize` reply to a request that fits,
 * and `overflow` to one that is too long. `tools` are those of an attached MCP server.
 */
export async function startStrict(answer, {
  window = WINDOW,
  known = "configured",
  summarize = () => ({ text: `SUMMARY ${prose(300)}` }),
  overflow = vllmOverflow,
  tools,
  upstream,
  ...config
} = {}) {
  const seen = { flaws: [], overflows: [], answered: [], summaries: [] };
  const script = (body) => {
    const flaw = flawIn(body);
    if (flaw) return seen.flaws.push(flaw), refusal(400, flaw);
    const images = imagesIn(body);
    if (images.length > MAX_IMAGES) return refusal(400, "At most 4 image(s) may be provided.");
    if (images.some((url) => url.startsWith("data:image/webp"))) {
      return refusal(400, "Failed to load image.");
    }
    const [input, output] = [promptTokens(body), body.max_tokens ?? body.max_output_tokens ?? 0];
    if (input + Math.max(output, 1) > window) {
      return seen.overflows.push(body), overflow(window, input, output, body);
    }
    const [list, write] = isSummaryRequest(body)
      ? [seen.summaries, summarize]
      : [seen.answered, answer];
    const turn = write(body, list.push(body) - 1);
    return { usage: { input, output: tokensIn(turn.text ?? "") + 1 }, ...turn };
  };
  const settings = {
    upstream: { ...known === "configured" && { contextWindow: window }, ...upstream },
    models: [{ id: "m", ...known === "published" && { max_model_len: window } }],
    ...config,
  };
  const start = tools ? startWithTools(script, tools, settings) : startWithModel(script, settings);
  return { ...seen, ...await start };
}

/** The share of requests that begin with the whole of the one before, and so hit a prompt cache. */
export function cachedShare(requests) {
  const prompts = requests.map(({ tools, instructions, messages, input }) =>
    JSON.stringify([tools, instructions, ...messages ?? input]).slice(0, -1)
  );
  const hits = prompts.slice(1).filter((prompt, before) => prompt.startsWith(prompts[before]));
  return hits.length / (prompts.length - 1);
}

/** Turns of a finished chat, each with its number and of about `size` tokens. */
export const chatOf = (turns, size = 400) =>
  Array.from({ length: turns }, (_, turn) => [
    user(`Question ${turn}. ${prose(size / 2, turn)}`),
    { role: "assistant", content: `Answer ${turn}. ${prose(size / 2, turn + 1)}` },
  ]).flat();
