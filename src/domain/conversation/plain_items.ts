// Most model servers know only messages, reasoning and function calls. This says every other item
// of OpenAI's and Codex's in those terms.
import { callIdOfItem } from "../ids.ts";
import {
  asNumber,
  asObject,
  asObjects,
  asString,
  isObject,
  type JsonObject,
  stringifyJson,
  withoutEmpty,
} from "../json.ts";
import { withoutBase64 } from "../media/base64.ts";
import { withoutPlaceholders } from "../media/placeholder.ts";
import { actionArguments, actionToolOfCall } from "../tools/action_tools.ts";
import { BUILTINS } from "../tools/builtins/table.ts";
import { CALL_FAILED, EMPTY_RESULT } from "../tools/model_view.ts";
import {
  type Entry,
  type ModelContext,
  note,
  noteMessage,
  type Part,
  textPart,
} from "./context.ts";
import { leftOut, outputParts, toParts } from "./parts.ts";

type Entries = ReadonlyArray<Entry>;

/** A context for a server that refuses the items which were meant to pass through unchanged. */
export const withPlainItems = (context: ModelContext): ModelContext =>
  context.flatMap((entry, at): Entries => {
    if (entry._tag !== "Opaque") return [entry];
    const { item, parts } = entry;
    return parts
      ? [{ _tag: "Result", callId: asString(item.call_id), parts }]
      : plainEntries(item, at) ?? [];
  });

/** What an item says, or `undefined` if its type is not known. `position` stands in for an id. */
export const plainEntries = (item: JsonObject, position: number): Entries | undefined => {
  const type = asString(item.type);
  const read = STATEMENTS.get(type);
  if (read) return read(item);
  const callId = asString(item.call_id);
  if (type.endsWith("_call_output") || type === "program_output") {
    const parts = (OUTPUTS.get(type) ?? anyOutput)(item);
    return callId === "" ? [outputWithoutCall(item, parts)] : [{ _tag: "Result", callId, parts }];
  }
  if (!type.endsWith("_call") && type !== "program") return undefined;

  const ownId = callIdOfItem(asString(item.id) || String(position));
  const builtin = BUILTINS.find(({ itemType }) => itemType === type);
  if (builtin) {
    const { subject, result } = builtin.replay(item);
    const args = stringifyJson({ [builtin.subject]: subject });
    return [
      { _tag: "Call", callId: ownId, name: builtin.name, arguments: args },
      { _tag: "Result", callId: ownId, parts: [textPart(withoutBase64(result))] },
    ];
  }
  const tool = actionToolOfCall(item);
  // What a server found with a tool of its own is in the answer that follows.
  if (tool === undefined && callId === "") return [];
  const name = type.replace(/_call$/, "").replace(/[^\w-]/g, "_").slice(0, 64);
  const args = tool ? actionArguments(tool, item) : stringifyJson(ownFields(item));
  return [{ _tag: "Call", callId: callId || ownId, name, arguments: args }];
};

/** Codex reports what happens between turns as the output of a call that was never made. */
export const outputWithoutCall = (item: JsonObject, parts: ReadonlyArray<Part>): Entry => {
  const name = [item.namespace, item.name].map(asString).filter(Boolean).join(".");
  return noteMessage(note(`Output from ${name ? `the tool ${name}` : "a tool"}:`), parts);
};

/** The items that are neither calls nor outputs. */
const STATEMENTS = new Map<string, (item: JsonObject) => Entries>([
  // For the agent that receives it, this is its task or its answer, so no cut may take it.
  ["agent_message", ({ author, recipient, content }) => [{
    _tag: "Message",
    role: "user",
    parts: [
      note(`A message from the agent ${asString(author)} to ${asString(recipient)}:`),
      ...toParts(content),
    ],
  }]],
  [
    "current_time_reminder",
    (item) => [noteMessage(note(`The time is ${asString(item.current_time)}.`))],
  ],
  [
    "reasoning_deadline",
    (item) => [noteMessage(note(`Your deadline is ${asString(item.deadline)}.`))],
  ],
  // It changes the request's settings instead.
  ["configuration_update", () => []],
  // Older releases of Codex keep a commit here, for their own undo.
  ["ghost_snapshot", () => []],
  // OpenAI's earlier name for a compaction, whose content only OpenAI can read.
  ["compaction_summary", () => [noteMessage(leftOut("A summary of the earlier conversation"))]],
  // Codex writes this in the place of an item that it did not know.
  ["other", () => []],
]);

const anyOutput = ({ output, result }: JsonObject): ReadonlyArray<Part> => {
  const value = output ?? result;
  if (value == null) return [EMPTY_RESULT];
  if (!isObject(value)) return outputParts(value);
  return [textPart(withoutBase64(withoutPlaceholders(stringifyJson(value))))];
};

const commandOutput = ({ stdout, stderr, outcome }: JsonObject): ReadonlyArray<Part> => {
  const { type, exit_code: code } = asObject(outcome);
  return [
    ...asString(stdout) === "" ? [] : [textPart(asString(stdout))],
    ...asString(stderr) === "" ? [] : [note("Standard error:"), textPart(asString(stderr))],
    note(
      type === "timeout" ? "The command timed out." : `Exit code: ${asNumber(code) ?? "unknown"}`,
    ),
  ];
};

const videoOutput = ({ frames, audio }: JsonObject): ReadonlyArray<Part> => [
  ...asObjects(frames).flatMap(({ image_url, timestamp_seconds: seconds }) => [
    note(`The frame at ${asNumber(seconds) ?? 0} s:`),
    ...toParts([{ type: "input_image", image_url }]),
  ]),
  ...audio == null ? [] : [leftOut("Audio")],
];

/** The outputs that are more than text or content parts. */
const OUTPUTS = new Map<string, (item: JsonObject) => ReadonlyArray<Part>>([
  [
    "shell_call_output",
    (item) =>
      Array.isArray(item.output)
        ? item.output.map(asObject).flatMap(commandOutput)
        : anyOutput(item),
  ],
  ["apply_patch_call_output", ({ status, output }) => [
    status === "failed" ? CALL_FAILED : note("The patch was applied."),
    ...toParts(output),
  ]],
  ["computer_call_output", ({ output }) => toParts([output])],
  [
    "video_read_call_output",
    (item) => isObject(item.output) ? videoOutput(item.output) : anyOutput(item),
  ],
]);

/** A call's item without the fields that any item may have. */
const ownFields = (item: JsonObject): JsonObject => {
  const { type, id, call_id, status, caller, agent, created_by, fingerprint, ...fields } = item;
  return withoutEmpty(fields);
};
