/** A Chat request as one line for each message: its text, and then each call as `NAME()`. */
export const outline = ({ messages }) =>
  messages.map(({ content, tool_calls = [] }) =>
    [content, ...tool_calls.map((call) => `${call.function.name}()`)].filter(Boolean).join(" ")
  );
