// The markup of each family of models, as its chat template and the servers' parsers have it.
import { deepSeek, gemma, harmony, json, kimi, mistral, python } from "./syntax/calls.ts";
import type { Syntax } from "./syntax/calls.ts";
import { tagged, type Tags } from "./syntax/tagged_calls.ts";

/** A part of a model's text that is set off by markers. */
export interface MarkedBlock {
  readonly family: string;
  readonly holds: "reasoning" | "answer";
  readonly open: ReadonlyArray<string>;
  readonly close: ReadonlyArray<string>;
  /** Markers that end the block because they begin something else. */
  readonly until?: ReadonlyArray<string>;
  /** What must come later in the text, if the opening marker is only an ordinary word. */
  readonly proof?: RegExp;
  /** Set if people also ask for this tag in their prompts, and then expect it in the answer. */
  readonly mayBeAskedFor?: boolean;
}

const reasoning = (family: string, open: string, close: string): MarkedBlock => ({
  family,
  holds: "reasoning",
  open: [open],
  close: [close],
});

/** The reasoning tags that a chat template may open itself. */
export const REASONING_TAGS: ReadonlyArray<MarkedBlock> = [
  reasoning("DeepSeek, Qwen and GLM", "<think>", "</think>"),
  reasoning("Mistral", "[THINK]", "[/THINK]"),
  reasoning("Kimi", "◁think▷", "◁/think▷"),
  reasoning("Kimi", "<|open|>think<|sep|>", "<|close|>think<|sep|>"),
  reasoning("Seed", "<seed:think>", "</seed:think>"),
  reasoning("MiniMax", "<mm:think>", "</mm:think>"),
  reasoning("Cohere", "<|START_THINKING|>", "<|END_THINKING|>"),
  { ...reasoning("Gemma", "<|channel>", "<channel|>"), open: ["<|channel>thought", "<|channel>"] },
];

/** The prompt holds the start of the first header, and the model writes that of the others. */
const channel = (header: string) =>
  ["", "<|start|>assistant"].map((start) => `${start}<|channel|>${header}<|message|>`);

export const BLOCKS: ReadonlyArray<MarkedBlock> = [
  ...REASONING_TAGS,
  { ...reasoning("Gemini", "<thought>", "</thought>"), mayBeAskedFor: true },
  { ...reasoning("Nova", "<thinking>", "</thinking>"), mayBeAskedFor: true },
  { ...reasoning("gpt-oss on Bedrock", "<reasoning>", "</reasoning>"), mayBeAskedFor: true },
  {
    family: "gpt-oss",
    holds: "reasoning",
    open: channel("analysis"),
    close: ["<|end|>"],
    until: ["<|start|>", "<|channel|>"],
  },
  {
    family: "gpt-oss",
    holds: "answer",
    open: [
      "final",
      "commentary",
      ...["json", "JSON", "commentary"].map((type) => `final <|constrain|>${type}`),
    ].flatMap(channel),
    close: ["<|end|>", "<|return|>"],
    until: ["<|start|>"],
  },
  // What is left of gpt-oss's headers when the server strips special tokens.
  {
    family: "gpt-oss",
    holds: "reasoning",
    open: ["analysis", "assistantanalysis"],
    close: [],
    until: ["assistantfinal", "assistantcommentary", "assistantanalysis", "assistant to="],
    proof: /assistant(?:final|commentary|analysis| to=)/g,
  },
  { family: "gpt-oss", holds: "answer", open: ["assistantfinal"], close: [] },
  {
    family: "Cohere",
    holds: "answer",
    open: ["<|START_TEXT|>", "<|START_RESPONSE|>"],
    close: ["<|END_TEXT|>", "<|END_RESPONSE|>"],
  },
  {
    family: "Kimi",
    holds: "answer",
    open: ["<|open|>response<|sep|>"],
    close: ["<|close|>response<|sep|>", "<|close|>message<|sep|>"],
  },
];

export interface CallFormat {
  readonly family: string;
  readonly syntax: Syntax;
  /** The markers before and after a call. Models drop and repeat them, so any number will do. */
  readonly open: ReadonlyArray<string>;
  readonly close: ReadonlyArray<string>;
  /** How the call itself may start, if that is enough to know it by. */
  readonly starts?: ReadonlyArray<string>;
  /** Set if a call that is known only by its start needs a closing marker too. */
  readonly needsClose?: boolean;
  /** Set if a call with no marker at all counts, when it is the whole answer. */
  readonly bare?: boolean;
}

const elements = (...names: ReadonlyArray<string>) => ({
  open: names.map((name) => `<${name}>`),
  close: names.map((name) => `</${name}>`),
});

const taggedFormat = (tags: Tags) => ({ syntax: tagged(tags), starts: [tags.call] });

const functionTags = taggedFormat({
  call: "<function=",
  callEnd: "</function>",
  key: "<parameter=",
  nameEnd: ">",
  valueEnd: "</parameter>",
  padsValues: true,
});

const invokeTags = (prefix: string) =>
  taggedFormat({
    call: `<${prefix}invoke name=`,
    callEnd: `</${prefix}invoke>`,
    key: `<${prefix}parameter name=`,
    nameEnd: ">",
    valueEnd: `</${prefix}parameter>`,
  });

const argumentTags = (prefix: string) =>
  tagged({
    call: "",
    callEnd: `</${prefix}tool_call>`,
    key: `<${prefix}arg_key>`,
    nameEnd: `</${prefix}arg_key>`,
    value: `<${prefix}arg_value>`,
    valueEnd: `</${prefix}arg_value>`,
  });

/** V3.2 and V4 have the first, and V4.1 the second. Users have reported the others. */
const DSML_PREFIXES = [
  "｜DSML｜",
  "｜DSML｜ ",
  "｜｜DSML｜｜",
  "｜｜DSML｜｜ ",
  "|DSML|",
  "||DSML||",
  " | DSML | ",
  "‖DSML‖",
];

const deepSeekTokens = (edge: string) =>
  ["｜", "|"].flatMap((bar) => ["calls", "call"].map((of) => `<${bar}tool▁${of}▁${edge}${bar}>`));

const LLAMA_ENDS = [";", "<|eom_id|>", "<|eot_id|>"];

/** The first format that fits is taken. */
export const CALL_FORMATS: ReadonlyArray<CallFormat> = [
  {
    family: "Hermes",
    syntax: json,
    ...elements("tool_call", "tool_calls", "tools", "function_call", "longcat_tool_call"),
    starts: ['{"name"'],
    needsClose: true,
  },
  { family: "Qwen", ...functionTags, ...elements("tool_call", "seed:tool_call") },
  { family: "GLM", syntax: argumentTags(""), ...elements("tool_call"), bare: true },
  { family: "LongCat", syntax: argumentTags("longcat_"), ...elements("longcat_tool_call") },
  {
    family: "Kimi",
    syntax: kimi,
    open: ["<|tool_calls_section_begin|>", "<|tool_call_section_begin|>", "<|tool_call_begin|>"],
    close: ["<|tool_call_end|>", "<|tool_calls_section_end|>", "<|tool_call_section_end|>"],
    starts: ["functions."],
    bare: true,
  },
  {
    family: "Kimi",
    ...taggedFormat({
      call: "<|open|>call tool=",
      callEnd: "<|close|>call<|sep|>",
      key: "<|open|>argument key=",
      nameEnd: "<|sep|>",
      valueEnd: "<|close|>argument<|sep|>",
    }),
    open: ["<|open|>tools<|sep|>"],
    close: ["<|close|>tools<|sep|>", "<|close|>message<|sep|>"],
  },
  {
    family: "DeepSeek",
    syntax: deepSeek,
    open: deepSeekTokens("begin"),
    close: [...deepSeekTokens("end"), "<｜end▁of▁sentence｜>"],
  },
  ...DSML_PREFIXES.map((prefix) => ({
    family: "DeepSeek",
    ...invokeTags(prefix),
    ...elements(...["function_calls", "tool_calls", "calls"].map((name) => prefix + name)),
  })),
  // DeepSeek's calls look like this too, once the server has stripped its special token.
  {
    family: "MiniMax",
    ...invokeTags(""),
    ...elements("minimax:tool_call", "function_calls", "tool_calls", "tool_call"),
  },
  {
    family: "Step",
    ...invokeTags("steptml:"),
    open: ["<｜tool_calls_begin｜>", "<｜tool_call_begin｜>function<｜tool_sep｜>"],
    close: ["<｜tool_call_end｜>", "<｜tool_calls_end｜>"],
  },
  // Without `<function=`, Llama's call differs from Mistral's only in its closing tag.
  {
    family: "Llama",
    syntax: mistral,
    open: [],
    close: ["</function>"],
    bare: true,
    needsClose: true,
  },
  { family: "Mistral", syntax: json, open: ["[TOOL_CALLS]"], close: ["</s>"] },
  { family: "Mistral", syntax: mistral, open: ["[TOOL_CALLS]"], close: ["</s>"], bare: true },
  { family: "Llama", syntax: json, open: ["<|python_tag|>"], close: LLAMA_ENDS, bare: true },
  {
    family: "Llama",
    syntax: python,
    open: ["<|python_tag|>", "<|python_start|>"],
    close: ["<|python_end|>", "<|eot|>", ...LLAMA_ENDS],
    bare: true,
  },
  {
    family: "gpt-oss",
    syntax: harmony,
    open: [
      "<|start|>assistant",
      "<|channel|>commentary",
      "<|channel|>analysis",
      "assistantcommentary",
      "assistantanalysis",
    ],
    close: ["<|call|>", "<|end|>"],
    starts: ["to=functions.", "commentary to=functions.", "assistant to=functions."],
  },
  {
    family: "Gemma",
    syntax: gemma,
    open: ["<|tool_call>", "<start_function_call>"],
    close: ["<tool_call|>", "<|tool_response>", "<end_function_call>"],
    bare: true,
  },
  { family: "Granite", syntax: json, open: ["<|tool_call|>"], close: [] },
  { family: "Phi", syntax: json, open: ["functools"], close: [] },
  { family: "Cohere", syntax: json, open: ["<|START_ACTION|>"], close: ["<|END_ACTION|>"] },
  { family: "LFM", syntax: python, open: ["<|tool_call_start|>"], close: ["<|tool_call_end|>"] },
  { family: "OLMo", syntax: python, ...elements("function_calls") },
  { family: "Nemotron", syntax: json, ...elements("TOOLCALL") },
  {
    family: "InternLM",
    syntax: json,
    open: ["<|action_start|>", "<|plugin|>"],
    close: ["<|action_end|>"],
  },
  { family: "LM Studio", syntax: json, open: ["[TOOL_REQUEST]"], close: ["[END_TOOL_REQUEST]"] },
];

/** These end ordinary HTML and XML too. */
const ORDINARY_TAGS = new Set(["</s>", "</tools>", "</function>"]);

/** What a server's parser may leave at the end of the text, when it takes a call out of it. */
export const STRAY_MARKERS: ReadonlyArray<string> = [
  ...new Set(CALL_FORMATS.flatMap(({ open, close }) => [...open, ...close])),
  // Servers let out the start of this tag before they know it.
  "<｜DSML｜function_calls",
  "<|im_end|>",
].filter((marker) => /^[<[]/.test(marker) && !ORDINARY_TAGS.has(marker));
