import type { ResponseEvent } from "../../../domain/responses/events.ts";

type DeltaEvent = Extract<ResponseEvent, { readonly delta: string }> & {
  readonly content_index?: number;
  readonly summary_index?: number;
  readonly logprobs?: ReadonlyArray<unknown>;
};

export const frame = (event: Pick<ResponseEvent, "type">): string =>
  `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`;

/**
 * Writes one response's events as server-sent events. The deltas of a part differ only in their
 * text and number, so all else is serialised once.
 */
export const makeFrameWriter = (): (batch: ReadonlyArray<ResponseEvent>) => string => {
  let last: DeltaEvent | undefined;
  let prefix = "";

  const deltaFrame = (event: DeltaEvent) => {
    if (event.logprobs?.length) return frame(event);
    if (last === undefined || !inSamePart(event, last)) {
      const { delta, sequence_number, ...shared } = event;
      prefix = `${frame(shared).slice(0, -"}\n\n".length)},"delta":`;
      last = event;
    }
    return `${prefix}${
      JSON.stringify(event.delta)
    },"sequence_number":${event.sequence_number}}\n\n`;
  };

  return (batch) => {
    let text = "";
    for (const event of batch) text += "delta" in event ? deltaFrame(event) : frame(event);
    return text;
  };
};

const inSamePart = (a: DeltaEvent, b: DeltaEvent) =>
  a.type === b.type && a.item_id === b.item_id && a.content_index === b.content_index &&
  a.summary_index === b.summary_index;
