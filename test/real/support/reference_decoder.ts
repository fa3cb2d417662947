// What a recording says, read in the plainest way and with none of the parser's code.

const joined = (pieces) => pieces.filter((piece) => typeof piece === "string").join("");

/** A server with no reasoning parser leaves the model's tags in the text. */
function withoutTags(reading) {
  const [, reasoning, text] = /^<think>\s*(.*)<\/think>\s*(.*)$/s.exec(reading.text) ?? [];
  return reasoning === undefined ? reading : { ...reading, reasoning, text };
}

/** The prose and calls in a list of Responses items. */
export function readItems(items) {
  const parts = items.flatMap(({ content, summary }) => [...content ?? [], ...summary ?? []]);
  const textOf = (type) =>
    joined(parts.filter((part) => part.type === type).map(({ text }) => text));
  return {
    text: textOf("output_text"),
    reasoning: textOf("reasoning_text"),
    summary: textOf("summary_text"),
    calls: items.filter(({ type }) => type === "function_call")
      .map((call) => ({ id: call.call_id, arguments: call.arguments })),
  };
}

/** A stream's `done` items count, since some servers empty or rewrite them in the last event. */
export const responsesItems = (events) =>
  events[0].output ??
    events.filter(({ type }) => type === "response.output_item.done").map(({ item }) => item);

export function readResponses(events) {
  const reading = withoutTags(readItems(responsesItems(events)));
  // mistral.rs puts its reasoning beside the output.
  const { reasoning } = events[0];
  return typeof reasoning === "string" ? { ...reading, reasoning } : reading;
}

export function readChat(chunks) {
  const deltas = chunks.flatMap(({ choices = [] }) => choices).map(({ delta }) => delta);
  const parts = deltas.flatMap(({ content }) => Array.isArray(content) ? content : []);
  const calls = [];
  for (const { id, function: piece } of deltas.flatMap(({ tool_calls }) => tool_calls ?? [])) {
    if (id) calls.push({ id, arguments: "" });
    calls.at(-1).arguments += piece.arguments ?? "";
  }
  return withoutTags({
    text: joined([...deltas.map(({ content }) => content), ...parts.map(({ text }) => text)]),
    reasoning: joined([
      ...deltas.map((delta) => delta.reasoning ?? delta.reasoning_content),
      ...parts.flatMap(({ thinking = [] }) => thinking).map(({ text }) => text),
    ]),
    summary: "",
    calls,
  });
}
