// Two agents' conversations, and the request that each kind of client sends for the next turn.
import { randomBytes, randomUUID } from "node:crypto";
import sharp from "sharp";
import { CLIENT_ARGUMENTS } from "./model.ts";

type Result = { readonly text: string } | { readonly image: string };

export interface Step {
  readonly callId: string;
  readonly result: Result;
}

export interface Agent {
  readonly tools: ReadonlyArray<{ name: string; description: string; parameters: object }>;
  /** What the agent's next call returns. No two results are alike. */
  readonly nextResult: () => Promise<Result>;
}

/** Every call is to this tool. */
export const CALLED = "tool_0";

const INSTRUCTIONS = "".padEnd(8000, "Read the code before you change it, and keep to its style. ");

const toolsOf = (length: number): Agent["tools"] =>
  Array.from({ length }, (_, i) => ({
    name: `tool_${i}`,
    description: "".padEnd(600, `Tool ${i} reads a file of the project, and gives its lines. `),
    parameters: {
      type: "object",
      properties: {
        path: { type: "string", description: "The path of the file, from the project's root." },
        offset: { type: "integer", description: "The number of the first line to read." },
        limit: { type: "integer", description: "How many lines to read." },
      },
      required: ["path"],
      additionalProperties: false,
    },
  }));

/** With the quotes and line breaks of real code, which JSON has to escape. */
const SOURCE = [
  'import { readFile } from "node:fs/promises";',
  "export async function loadSettings(path: string): Promise<Settings> {",
  '  const lines = (await readFile(path, "utf8")).split("\\n");',
  "  // Blank lines and comments are left out.",
  "  return { entries: lines.filter(isEntry).map(parseEntry), loadedAt: Date.now() };",
  "}\n\n",
].join("\n");

export const CODING: Agent = {
  tools: toolsOf(20),
  nextResult: () => Promise.resolve({ text: `// ${randomUUID()}\n`.padEnd(3000, SOURCE) }),
};

/** Noise does not compress, so this PNG takes 500 KB. */
export const screenshot = (): Promise<Buffer> => {
  const raw = { width: 408, height: 408, channels: 3 } as const;
  return sharp(randomBytes(raw.width * raw.height * raw.channels), { raw }).png().toBuffer();
};

export const BROWSING: Agent = {
  tools: toolsOf(5),
  nextResult: async () => ({
    image: `data:image/png;base64,${(await screenshot()).toString("base64")}`,
  }),
};

export interface Conversation {
  readonly agent: Agent;
  readonly task: string;
  readonly steps: ReadonlyArray<Step>;
  readonly lastResponse: string | undefined;
}

export interface Client {
  readonly path: string;
  readonly body: (conversation: Conversation) => object;
}

const ARGUMENTS = JSON.stringify(CLIENT_ARGUMENTS);

const textOf = (result: Result): string => "text" in result ? result.text : "";

const outputItem = ({ callId, result }: Step) => ({
  type: "function_call_output",
  call_id: callId,
  output: "text" in result ? result.text : [{ type: "input_image", image_url: result.image }],
});

const responsesFields = ({ tools }: Agent) => ({
  instructions: INSTRUCTIONS,
  tools: tools.map((tool) => ({ type: "function", ...tool })),
});

export const STATELESS: Client = {
  path: "/v1/responses",
  body: ({ agent, task, steps }) => ({
    ...responsesFields(agent),
    store: false,
    input: [
      { role: "user", content: task },
      ...steps.flatMap((step) => [
        { type: "function_call", call_id: step.callId, name: CALLED, arguments: ARGUMENTS },
        outputItem(step),
      ]),
    ],
  }),
};

export const STORED: Client = {
  path: "/v1/responses",
  body: ({ agent, task, steps, lastResponse }) => ({
    ...responsesFields(agent),
    store: true,
    previous_response_id: lastResponse,
    input: steps.length === 0 ? task : steps.slice(-1).map(outputItem),
  }),
};

export const CHAT: Client = {
  path: "/v1/chat/completions",
  body: ({ agent, task, steps }) => ({
    tools: agent.tools.map((tool) => ({ type: "function", function: tool })),
    messages: [
      { role: "system", content: INSTRUCTIONS },
      { role: "user", content: task },
      ...steps.flatMap(({ callId: id, result }) => [{
        role: "assistant",
        content: null,
        tool_calls: [{ id, type: "function", function: { name: CALLED, arguments: ARGUMENTS } }],
      }, { role: "tool", tool_call_id: id, content: textOf(result) }]),
    ],
  }),
};

export const MESSAGES: Client = {
  path: "/v1/messages",
  body: ({ agent, task, steps }) => ({
    max_tokens: 8192,
    system: INSTRUCTIONS,
    tools: agent.tools.map(({ parameters, ...tool }) => ({ ...tool, input_schema: parameters })),
    messages: [
      { role: "user", content: task },
      ...steps.flatMap(({ callId: id, result }) => [{
        role: "assistant",
        content: [{ type: "tool_use", id, name: CALLED, input: CLIENT_ARGUMENTS }],
      }, {
        role: "user",
        content: [{ type: "tool_result", tool_use_id: id, content: textOf(result) }],
      }]),
    ],
  }),
};
