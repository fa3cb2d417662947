// Shows a tool call of any type: MCP, built-in or the client's own.
import type { VNode } from "preact";
import { textOf } from "../../../../domain/conversation/context.ts";
import type { Exchange } from "../../../../domain/conversation/sealed.ts";
import { sentViews } from "../../../../domain/conversation/sent_parts.ts";
import { asArray, asObject, asString, stringifyJson } from "../../../../domain/json.ts";
import type { OutputItem } from "../../../../domain/responses/items.ts";
import type { Inspection } from "../../contract/responses.ts";
import { Badge, Collapsible, Name, Notice, StatusBadge, TextBlock } from "../components.tsx";
import { formatArguments, formatDuration } from "../format.ts";
import { Picture } from "../media.tsx";
import { Comparison } from "./comparison.tsx";
import { isClientCall } from "./response.ts";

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
  { item, inspection }: { item: OutputItem; inspection?: Inspection },
): VNode {
  const exchange = inspection?.exchanges.find(({ id }) => id === item.id);
  const report = inspection?.rounds.flatMap(({ calls }) => calls).find(({ id }) => id === item.id);
  const generated = generatedImageOf(item);
  const output = outputOfCall(item);
  const title = (
    <>
      <Name text={nameOfCall(item)} />
      {isClientCall(item)
        ? <Badge>For the client to run</Badge>
        : <StatusBadge status={asString(asObject(item).status)} />}
      {report?.isReplayed && <Badge tone="warn">Not run again</Badge>}
      {report && <span class="hint push">{formatDuration(report.endedAt - report.startedAt)}</span>}
    </>
  );
  const result = () => {
    if (inspection && exchange) {
      return (
        <Comparison
          inspection={inspection}
          id={item.id}
          name={nameOfCall(item)}
          stored={exchange.result}
          original={report?.original}
          generated={generated}
        />
      );
    }
    if (generated !== undefined) return <Picture src={generated} alt="The generated image" />;
    return output !== "" && <TextBlock text={output} />;
  };
  return (
    <div data-item={item.id}>
      <Collapsible class="call" title={title} startsOpen>
        {() => (
          <>
            {report?.isReplayed && (
              <p class="hint">
                An earlier request had already made this call, so Sluice used its outcome.
              </p>
            )}
            <Arguments text={exchange?.call.arguments ?? argumentsOfCall(item)} />
            {result()}
          </>
        )}
      </Collapsible>
    </div>
  );
}

/** A call that Sluice did not run. It has no item, and its result is the reason. */
export function RefusedCall(
  { exchange: { id, call, result }, rounds }: { exchange: Exchange; rounds: Inspection["rounds"] },
): VNode {
  const [sent] = sentViews(rounds, id, result);
  return (
    <Notice tone="warn">
      <Name text={call.name} />
      <Badge tone="warn">Refused</Badge>
      <span>
        {sent && !sent.isLeftOut && !sent.isUnanswered
          ? `The model saw: ${sent.text}`
          : textOf(result)}
      </span>
    </Notice>
  );
}

export const nameOfCall = (item: OutputItem): string => {
  const { server_label, name } = asObject(item);
  return [asString(server_label), asString(name) || item.type.replace(/_call$/, "")]
    .filter(Boolean).join(" / ");
};

/** Each built-in tool keeps its arguments in a different field. */
const argumentsOfCall = (item: OutputItem): string => {
  const { arguments: args, input, code, revised_prompt, queries, action } = asObject(item);
  const value = args ?? input ?? code ?? revised_prompt ?? queries ?? action ?? "";
  return typeof value === "string" ? value : stringifyJson(value);
};

/** The result as the client received it. */
const outputOfCall = (item: OutputItem): string => {
  const { output, error } = asObject(item);
  const { message, content } = asObject(error);
  return [output, message, asObject(asArray(content)[0]).text].map(asString).find(Boolean) ?? "";
};

const generatedImageOf = (item: OutputItem): string | undefined => {
  if (item.type !== "image_generation_call" || asString(item.result) === "") return undefined;
  return `data:image/${asString(item.output_format) || "png"};base64,${asString(item.result)}`;
};
