// What to change on a model server whose model does not call tools properly.

/** The part of a server's set-up that is at fault. */
type Fault = "tools" | "reasoning";

interface Server extends Readonly<Record<Fault, string>> {
  readonly name: string;
  /** The catalog's name for it, or else the `owned_by` of its models. */
  readonly vendor: string;
}

const SERVERS: ReadonlyArray<Server> = [
  {
    name: "vLLM",
    vendor: "vllm",
    tools: "start it with --enable-auto-tool-choice and the --tool-call-parser for this model.",
    reasoning: "start it with the --reasoning-parser for this model.",
  },
  {
    name: "SGLang",
    vendor: "sglang",
    tools: "start it with the --tool-call-parser for this model.",
    reasoning: "start it with the --reasoning-parser for this model.",
  },
  {
    name: "llama.cpp",
    vendor: "llama.cpp",
    tools: "start it with --jinja, and with --chat-template-file if the template has no tools.",
    reasoning: "start it with --jinja and --reasoning-format deepseek.",
  },
  {
    name: "Ollama",
    vendor: "ollama",
    tools: "use a model for which ollama show lists tools, or add .Tools to its TEMPLATE.",
    reasoning: "use a model for which ollama show lists thinking.",
  },
  {
    name: "LM Studio",
    vendor: "lm-studio",
    tools: "use a model with native tool use, which has a hammer badge in the app.",
    reasoning: "turn on the developer setting that separates reasoning_content from content.",
  },
];

/** The advice for one kind of server, or for each if the kind is unknown, as behind a proxy. */
export const adviceFor = (fault: Fault, vendor: string): string => {
  const known = SERVERS.filter((server) => server.vendor === vendor);
  return (known.length > 0 ? known : SERVERS)
    .map((server) => `With ${server.name}, ${server[fault]}`).join("\n");
};

/** The repairs that do the work of a server's parser, by their names. */
const FAULT_BY_REPAIR: Readonly<Record<string, Fault>> = {
  text_tool_call: "tools",
  reasoning_tags: "reasoning",
  unopened_reasoning_tag: "reasoning",
};

export const adviceForRepair = (name: string, vendor: string): ReadonlyArray<string> => {
  const fault = FAULT_BY_REPAIR[name];
  return fault === undefined ? [] : [adviceFor(fault, vendor)];
};

/** Refusals whose words show their cause. */
const REFUSALS: ReadonlyArray<{ readonly pattern: RegExp; readonly advice: string }> = [
  // vLLM 0.6 and later.
  { pattern: /requires --enable-auto-tool-choice/, advice: adviceFor("tools", "vllm") },
  // llama.cpp b9222, with --no-jinja. That was once the default.
  { pattern: /param requires --jinja flag/, advice: adviceFor("tools", "llama.cpp") },
  // Ollama 0.24.
  { pattern: /does not support tools/, advice: adviceFor("tools", "ollama") },
  // OpenRouter.
  {
    pattern: /No endpoints found that support tool use/,
    advice: "None of this model's providers takes tools. Use another model.",
  },
  // vLLM 0.19.
  {
    pattern: /you must provide a chat template/,
    advice: "With vLLM, serve the model's instruct version, or start it with --chat-template.",
  },
];

export const adviceForRefusal = (message: string): string | undefined =>
  REFUSALS.find(({ pattern }) => pattern.test(message))?.advice;

const NOT_FOR_CHAT = [
  // Ollama 0.24 ("does not support chat") and vLLM ("... Chat Completions API").
  /does not support chat\b/i,
  // llama.cpp b9222.
  /context does not logits computation/,
  // OpenAI.
  /This is not a chat model/,
];

/** Whether a refusal says that the model is of another kind, such as an embedding model. */
export const saysNotForChat = (message: string): boolean =>
  NOT_FOR_CHAT.some((pattern) => pattern.test(message));
