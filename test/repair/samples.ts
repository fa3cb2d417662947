// Model output in each family's markup. Every call in FORMATS means `CALL`.
export const CALL = { port: "Leith", days: 2 };

const ARGS = '{"port": "Leith", "days": 2}';
const JSON_CALL = `{"name": "tides", "arguments": ${ARGS}}`;
const LLAMA_CALL = `{"name": "tides", "parameters": ${ARGS}}`;
const PYTHON_CALL = 'tides(port="Leith", days=2)';
const FUNCTION =
  "<function=tides>\n<parameter=port>\nLeith\n</parameter>\n<parameter=days>\n2\n</parameter>\n</function>";
const PAIRS =
  "<arg_key>port</arg_key><arg_value>Leith</arg_value><arg_key>days</arg_key><arg_value>2</arg_value>";
const KIMI_CALL =
  `<|tool_call_begin|>functions.tides:0<|tool_call_argument_begin|>${ARGS}<|tool_call_end|>`;

const invoke = (prefix) =>
  `<${prefix}invoke name="tides">\n` +
  `<${prefix}parameter name="port" string="true">Leith</${prefix}parameter>\n` +
  `<${prefix}parameter name="days" string="false">2</${prefix}parameter>\n</${prefix}invoke>`;
const dsml = (prefix, wrapper) =>
  `<${prefix}${wrapper}>\n${invoke(prefix)}\n</${prefix}${wrapper}>`;
const glm = (pairs) => `<tool_call>tides${pairs}</tool_call>`;
const deepSeek = (call) =>
  `<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>${call}<｜tool▁call▁end｜><｜tool▁calls▁end｜>`;

export const HERMES = `<tool_call>\n${JSON_CALL}\n</tool_call>`;
export const QWEN = `<tool_call>\n${FUNCTION}\n</tool_call>`;

export const FORMATS = {
  "Hermes": HERMES,
  "Hermes, with no opening tag": `${JSON_CALL}\n</tool_call>`,
  "Hermes, with no closing tag": `<tool_call>\n${JSON_CALL}`,
  "Hermes, with its opening tag twice": `<tool_call>\n${HERMES}`,
  "Hermes, with parameters": `<tool_call>${LLAMA_CALL}</tool_call>`,
  "Hermes, with the name last": `<tool_call>{"arguments": ${ARGS}, "name": "tides"}</tool_call>`,
  "Hermes, with a brace too few": `<tool_call>${JSON_CALL.slice(0, -1)}</tool_call>`,
  "Hermes, with a brace too many": `<tool_call>${JSON_CALL}}</tool_call>`,
  "Hermes, in Python's quotes": `<tool_call>${JSON_CALL.replaceAll('"', "'")}</tool_call>`,
  "Hermes, with arguments in a string": `<tool_call>{"name": "tides", "arguments": ${
    JSON.stringify(ARGS)
  }}</tool_call>`,
  "Hermes, in OpenAI's shape":
    `<tool_call>{"type": "function", "function": ${JSON_CALL}}</tool_call>`,
  "Hermes, with a fence inside": `<tool_call>\n\`\`\`json\n${JSON_CALL}\n\`\`\`\n</tool_call>`,
  "Hermes, in double braces": `<tool_call>\n{${JSON_CALL}}\n</tool_call>`,
  "Qwen2.5-Coder": `<tools>\n${JSON_CALL}\n</tools>`,
  "Qwen": QWEN,
  "Qwen, on one line": QWEN.replaceAll("\n", ""),
  "Qwen, with no opening tag": `${FUNCTION}\n</tool_call>`,
  "Qwen, with no wrapper": FUNCTION,
  "Qwen, with no </function>": QWEN.replace("</function>\n", ""),
  "Qwen, with no </parameter>": QWEN.replaceAll("</parameter>\n", ""),
  "Qwen, with </parameter> twice": QWEN.replaceAll("</parameter>\n", "$&$&"),
  "Seed": `<seed:tool_call>\n${FUNCTION}\n</seed:tool_call>`,
  "GLM 4.5": `<tool_call>tides\n${PAIRS.replaceAll("><", ">\n<")}\n</tool_call>`,
  "GLM 4.7": `<tool_call>tides${PAIRS}</tool_call>`,
  "GLM, with no <arg_value>": `<tool_call>tides${PAIRS.replaceAll("<arg_value>", "")}</tool_call>`,
  "GLM, with no </arg_value>": `<tool_call>tides${
    PAIRS.replaceAll("</arg_value>", "")
  }</tool_call>`,
  "GLM, with no <arg_key>": glm(PAIRS.replaceAll("<arg_key>", "")),
  "GLM, with a space for <arg_key>": glm(PAIRS.replace("<arg_key>", " ")),
  "GLM, with <tool_call> for <arg_key>": glm(PAIRS.replace("<arg_key>", "<tool_call>")),
  "GLM, with each key's tags twice": glm(PAIRS.replace(/<\/?arg_key>/g, "$&$&")),
  "LongCat": `<tool_call>tides${PAIRS}</tool_call>`.replace(/<\/?/g, "$&longcat_"),
  "Kimi K2": `<|tool_calls_section_begin|>${KIMI_CALL}<|tool_calls_section_end|>`,
  "Kimi K2, with no section": KIMI_CALL,
  "Kimi K2, stripped": `functions.tides:0${ARGS}`,
  "Kimi K3": '<|open|>tools<|sep|><|open|>call tool="tides" index="1"<|sep|>' +
    '<|open|>argument key="port" type="string"<|sep|>Leith<|close|>argument<|sep|>' +
    '<|open|>argument key="days" type="number"<|sep|>2<|close|>argument<|sep|>' +
    "<|close|>call<|sep|><|close|>tools<|sep|>",
  "DeepSeek V3": deepSeek(`function<｜tool▁sep｜>tides\n\`\`\`json\n${ARGS}\n\`\`\``),
  "DeepSeek V3.1": deepSeek(`tides<｜tool▁sep｜>${ARGS}`),
  "DeepSeek V3.2": dsml("｜DSML｜", "function_calls"),
  "DeepSeek V4": dsml("｜DSML｜", "tool_calls"),
  "DeepSeek V4.1": dsml("｜DSML｜ ", "calls"),
  "DeepSeek V4, with double bars": dsml("｜｜DSML｜｜", "tool_calls"),
  "DeepSeek V4, with plain double bars": dsml("||DSML||", "tool_calls"),
  "DeepSeek V4, with spaced bars": dsml(" | DSML | ", "tool_calls"),
  "Step": "<｜tool_calls_begin｜>\n<｜tool_call_begin｜>function<｜tool_sep｜>" +
    `${invoke("steptml:").replace(/ string="\w+"/g, "")}<｜tool_call_end｜>\n<｜tool_calls_end｜>`,
  "DeepSeek V4, with no opening tag": `${invoke("｜DSML｜")}\n</｜DSML｜tool_calls>`,
  "DeepSeek V3.2, stripped": dsml("", "function_calls"),
  "MiniMax": `<minimax:tool_call>\n${
    invoke("").replace(/ string="\w+"/g, "")
  }\n</minimax:tool_call>`,
  "Mistral, as a list": `[TOOL_CALLS] [${JSON_CALL}]`,
  "Mistral, with [ARGS]": `[TOOL_CALLS]tides[ARGS]${ARGS}`,
  "Mistral, with an id": `[TOOL_CALLS]tides[CALL_ID]a1b2c3d4e[ARGS]${ARGS}`,
  "Mistral, with no [ARGS]": `[TOOL_CALLS]tides${ARGS}`,
  "Llama": `<|python_tag|>${LLAMA_CALL}<|eom_id|>`,
  "Llama, with a function tag": `<function=tides>${ARGS}</function>`,
  "Llama, with an unclosed function tag": `<function=tides${ARGS}</function>`,
  "Llama, with = for the tag's end": `<function=tides=${ARGS}</function>`,
  "Llama, with a brace for the closing tag": `<function=tides>${ARGS}}`,
  "Llama, as a built-in tool": `<|python_tag|>${PYTHON_CALL.replace("(", ".call(")}`,
  "Llama 4": `<|python_start|>[${PYTHON_CALL}]<|python_end|>`,
  "gpt-oss": `<|channel|>commentary to=functions.tides <|constrain|>json<|message|>${ARGS}<|call|>`,
  "gpt-oss, with the recipient first":
    `<|start|>assistant to=functions.tides<|channel|>commentary json<|message|>${ARGS}`,
  "gpt-oss, stripped": `assistantcommentary to=functions.tides json${ARGS}`,
  "gpt-oss, stripped and run on": `commentary to=functions.tidesjson${ARGS}`,
  "Gemma 4": '<|tool_call>call:tides{port:<|"|>Leith<|"|>,days:2}<tool_call|>',
  "FunctionGemma":
    "<start_function_call>call:tides{port:<escape>Leith<escape>,days:2}<end_function_call>",
  "Granite": `<|tool_call|>[${JSON_CALL}]`,
  "Phi": `functools[${JSON_CALL}]`,
  "Cohere":
    `<|START_ACTION|>[{"tool_call_id": "0", "tool_name": "tides", "parameters": ${ARGS}}]<|END_ACTION|>`,
  "LFM": `<|tool_call_start|>[${PYTHON_CALL}]<|tool_call_end|>`,
  "OLMo": `<function_calls>${PYTHON_CALL}</function_calls>`,
  "Nemotron": `<TOOLCALL>[${JSON_CALL}]</TOOLCALL>`,
  "InternLM": `<|action_start|><|plugin|>\n${LLAMA_CALL}<|action_end|>`,
  "LM Studio": `[TOOL_REQUEST]${JSON_CALL}[END_TOOL_REQUEST]`,
};

/** These count only as the whole answer. */
export const BARE = {
  "Llama's JSON": LLAMA_CALL,
  "Llama's JSON with a type": `{"type": "function", "name": "tides", "parameters": ${ARGS}}`,
  "indented JSON": JSON.stringify(JSON.parse(JSON_CALL), null, 2),
  "Llama, with no opening tag": `tides${ARGS}</function>`,
  "Llama's Python": `[${PYTHON_CALL}]`,
  "Mistral's list, stripped": `[${JSON_CALL}]`,
  "Mistral, stripped": `tides${ARGS}`,
  "Mistral, with only [ARGS]": `tides[ARGS]${ARGS}`,
  "GLM, with no opening tag": `tides${PAIRS}</tool_call>`,
  "Kimi, with no opening tag":
    `tides:0<|tool_call_argument_begin|>${ARGS}<|tool_calls_section_end|>`,
  "Gemma, stripped": "call:tides{port:Leith,days:2}",
};

/** Each of these reasons "Add them up." and answers "Four.". */
export const REASONING = {
  "think": "<think>Add them up.</think>Four.",
  "think, with line breaks": "\n<think>\nAdd them up.</think>\n\nFour.",
  "think, twice": "<think>Add them </think><think></think>\n<think>up.</think>Four.",
  "think, opened twice": "<think>\n<think>Add them up.</think>Four.",
  "think, closed twice": "<think>Add them up.</think>\n</think>Four.",
  "Mistral": "[THINK]Add them up.[/THINK]Four.",
  "Kimi": "◁think▷Add them up.◁/think▷Four.",
  "Kimi K3": "<|open|>think<|sep|>Add them up.<|close|>think<|sep|>" +
    "<|open|>response<|sep|>Four.<|close|>response<|sep|><|close|>message<|sep|>",
  "Seed": "<seed:think>Add them up.</seed:think>Four.",
  "MiniMax": "<mm:think>Add them up.</mm:think>Four.",
  "Gemma": "<|channel>thought\nAdd them up.<channel|>Four.",
  "Cohere": "<|START_THINKING|>Add them up.<|END_THINKING|><|START_RESPONSE|>Four.<|END_RESPONSE|>",
  "gpt-oss": "<|channel|>analysis<|message|>Add them up.<|end|>" +
    "<|start|>assistant<|channel|>final<|message|>Four.<|return|>",
  "Gemini": "<thought>Add them up.</thought>Four.",
  "Nova": "<thinking> Add them up.</thinking>\n\nFour.",
  "gpt-oss, from Bedrock": "<reasoning>Add them</reasoning><reasoning> up.</reasoning>Four.",
  "gpt-oss, from LM Studio": "<|channel|>analysis<|message|>Add them up.<|end|>" +
    "<|start|>assistant<|channel|>final <|constrain|>JSON<|message|>Four.",
  "gpt-oss, from llama.cpp": "<|channel|>analysis<|message|>Add them up.<|end|>Four.",
  "gpt-oss, stripped": "analysisAdd them up.assistantfinalFour.",
};
