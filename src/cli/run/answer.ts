import type { ResponseEvent } from "../../domain/responses/events.ts";
import { inert } from "../sanitize.ts";
import type { Screen } from "../screen.ts";

/** Prints the model's text as it comes, and ends each message's last line. */
export const printAnswer = (screen: Screen): (event: ResponseEvent) => void => {
  let isMidLine = false;
  return (event) => {
    if (event.type === "response.output_text.delta" || event.type === "response.refusal.delta") {
      const text = inert(event.delta.replaceAll("\r", ""));
      screen.print(text);
      if (text !== "") isMidLine = !text.endsWith("\n");
    } else if (isMidLine && event.type === "response.content_part.done") {
      screen.print("\n");
      isMidLine = false;
    }
  };
};
