// Repairs what open models write as text when their server does not parse it: reasoning and calls.
import type { ModelEvent } from "../../protocols/events.ts";
import type { Route } from "../../protocols/mod.ts";
import { followsFormat, type JsonFormat } from "../../responses/text_format.ts";
import { type OfferedTool, toolFinder } from "../../tools/toolset.ts";
import type { OnWorkaround } from "../../workarounds.ts";
import { ReasoningTags, UNOPENED_TAG } from "./reasoning_tags.ts";
import { TextCalls } from "./text_calls.ts";

export interface RepairOptions {
  readonly route: Pick<Route, "upstream" | "repair" | "startsInReasoning">;
  /** The tools that text may call. */
  readonly offered: ReadonlyArray<OfferedTool>;
  /** The format that the client asked for, if it is JSON. */
  readonly format?: JsonFormat;
  readonly onRepair: OnWorkaround;
}

/** Takes a round's events in batches. The result does not depend on how its text is split. */
export type TextRepair = (events: Array<ModelEvent>) => Array<ModelEvent>;

export const makeTextRepair = ({ route, offered, format, onRepair }: RepairOptions): TextRepair => {
  if (route.repair === false) return (events) => events;
  let out: Array<ModelEvent> = [];
  let find: ReturnType<typeof toolFinder> | undefined;

  const calls = new TextCalls({
    tools: {
      names: offered.map(({ definition }) => definition.name),
      find: (name) => (find ??= toolFinder({ offered }))(name)?.definition,
    },
    isJsonAnswer: (text) => format !== undefined && followsFormat(text, format),
    onRepair,
    onUnopenedTag: () => {
      if (!reasoning.hasReasoned) onRepair(UNOPENED_TAG);
    },
  }, (event) => out.push(event));

  const reasoning: ReasoningTags = new ReasoningTags({
    upstream: route.upstream,
    startsInReasoning: route.startsInReasoning === true,
    wantsJson: format !== undefined,
    hasCalls: () => calls.hasCalls(),
    onRepair,
  }, calls.push);

  return (events) => {
    out = [];
    for (const event of events) reasoning.push(event);
    return out;
  };
};
