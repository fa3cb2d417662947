import type { VNode } from "preact";
import { asObject, asString } from "../../../../domain/json.ts";
import type { OutputItem } from "../../../../domain/responses/items.ts";
import { Badge, StatusBadge } from "../components.tsx";
import { formatArguments, formatDuration } from "../format.ts";
import { Fold } from "../parts/fold.tsx";
import { Picture } from "../parts/picture.tsx";
import { TextBlock } from "../parts/text_block.tsx";
import {
  argumentsOfCall,
  type CallRecord,
  generatedImageOf,
  nameOfCall,
  outputOfCall,
} from "./calls.ts";
import { Comparison } from "./comparison.tsx";

export function Arguments({ text }: { readonly text: string }): VNode | null {
  if (text === "" || text === "{}") return null;
  return (
    <section class="stack tight" aria-label="Arguments">
      <h3>Arguments</h3>
      <TextBlock text={formatArguments(text)} />
    </section>
  );
}

/** Until the response is stored, only the client's view of the result is known. */
export function ToolCall(
  { item, exchange, report }: CallRecord & { readonly item: OutputItem },
): VNode {
  const generated = generatedImageOf(item);
  const output = outputOfCall(item);
  const title = (
    <>
      <code>{nameOfCall(item)}</code>
      {"call_id" in item
        ? <Badge>For the client to run</Badge>
        : <StatusBadge status={asString(asObject(item).status)} />}
      {report && <span class="hint push">{formatDuration(report.endedAt - report.startedAt)}</span>}
    </>
  );
  return (
    <div data-item={item.id}>
      <Fold class="call" title={title} startsOpen>
        {() => (
          <>
            <Arguments text={exchange?.call.arguments ?? argumentsOfCall(item)} />
            {exchange
              ? (
                <Comparison
                  original={report?.original}
                  seen={exchange.result}
                  generated={generated}
                />
              )
              : generated !== undefined
              ? <Picture src={generated} alt="The generated image" />
              : output !== "" && <TextBlock text={output} />}
          </>
        )}
      </Fold>
    </div>
  );
}
