import type { ComponentChildren, VNode } from "preact";
import { useMemo } from "preact/hooks";
import type { OutputItem } from "../../../../domain/responses/items.ts";
import type { ResponseObject } from "../../../../domain/responses/response.ts";
import type { Inspection } from "../../contract/responses.ts";
import { CollapsedJson, Collapsible, Name, Notice, TextBlock } from "../components.tsx";
import { plural } from "../format.ts";
import { Markdown } from "./markdown.tsx";
import { Arguments, nameOfCall, RefusedCall, ToolCall } from "./tool_call.tsx";

interface OutputProps {
  readonly response: Pick<ResponseObject, "status" | "output" | "error" | "incomplete_details">;
  readonly inspection?: Inspection;
  /** What to show under an approval request. */
  readonly renderApproval?: (id: string) => ComponentChildren;
  /** Whether the view shows the response's error elsewhere. */
  readonly hidesError?: boolean;
}

/** A response's items, then the calls that were refused, then its error if it has one. */
export function Output({ response, inspection, renderApproval, hidesError }: OutputProps): VNode {
  const { output, error, incomplete_details } = response;
  const streaming = response.status === "in_progress" ? output.at(-1) : undefined;
  const refused = inspection?.exchanges.filter(({ id }) => !output.some((item) => item.id === id));
  // A listing that failed or was cut off is closed with no tools, which is not what its server has.
  const isUnlisted = (item: OutputItem) =>
    item.type === "mcp_list_tools" && item.tools.length === 0 && !item.error &&
    response.status !== "completed";
  return (
    <div class="stack">
      {output.filter((item) => !isUnlisted(item)).map((item) =>
        item.type === "mcp_approval_request"
          ? (
            <div key={item.id} class="approval stack" role="group" aria-label="Approval request">
              <p>
                The model asks to run <Name text={nameOfCall(item)} />
              </p>
              <Arguments text={item.arguments} />
              {renderApproval?.(item.id)}
            </div>
          )
          : (
            <Item
              key={item.id}
              item={item}
              inspection={inspection}
              isStreaming={item === streaming}
            />
          )
      )}
      {refused?.map((exchange) => (
        <RefusedCall key={exchange.id} exchange={exchange} rounds={inspection?.rounds ?? []} />
      ))}
      {error && !hidesError && (
        <Notice tone="bad">
          <code>{error.code}</code>
          <span>{error.message}</span>
        </Notice>
      )}
      {incomplete_details && <Notice tone="warn">Cut short: {incomplete_details.reason}</Notice>}
    </div>
  );
}

interface ItemProps {
  readonly item: OutputItem;
  readonly inspection?: Inspection;
  readonly isStreaming: boolean;
}

/** A delta changes one item, and the others are not rendered again. */
function Item(props: ItemProps): VNode | null {
  return useMemo(() => viewOf(props), [props.item, props.inspection, props.isStreaming]);
}

const viewOf = ({ item, inspection, isStreaming }: ItemProps): VNode | null => {
  switch (item.type) {
    case "message": {
      const parts = item.content.map((part) => part.type === "refusal" ? part.refusal : part.text);
      return <Markdown text={parts.join("")} isStreaming={isStreaming} />;
    }
    case "reasoning": {
      const text = [...item.summary, ...item.content].map((part) => part.text).join("\n\n");
      // A reasoning item with no text only carries the gateway's sealed state.
      return text === "" ? null : (
        <Collapsible title="Reasoning" startsOpen>
          {() => (
            <div class="thought">
              <Markdown text={text} isStreaming={isStreaming} />
            </div>
          )}
        </Collapsible>
      );
    }
    case "mcp_list_tools":
      if (item.error) {
        return <Notice tone="warn">{item.server_label} was left out. {item.error}</Notice>;
      }
      return (
        <Collapsible title={`${item.server_label} offers ${plural(item.tools.length, "tool")}`}>
          {() => (
            <TextBlock text={item.tools.map(({ name }) => name).join("\n")} />
          )}
        </Collapsible>
      );
    case "compaction":
      return <Notice>The conversation so far was compacted.</Notice>;
    default:
      return item.type.endsWith("_call")
        ? <ToolCall item={item} inspection={inspection} />
        : <CollapsedJson title={item.type} value={item} />;
  }
};
