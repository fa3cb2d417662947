// A response's instructions, and its input with all that it inherited.
import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { asArray, asObjects, asString, type JsonObject } from "../../../../domain/json.ts";
import { formatSize } from "../../../../domain/text.ts";
import type { InputPage, Inspection } from "../../contract/responses.ts";
import { CollapsedJson, Collapsible, Loading, Notice, TextBlock } from "../components.tsx";
import { restoreFocus } from "../focus.ts";
import { formatJson, plural } from "../format.ts";
import { useJson } from "../hooks.ts";
import { Picture } from "../media.tsx";

export function Input({ inspection }: { readonly inspection: Inspection }): VNode {
  const { response: { id, instructions }, unstored } = inspection;
  return (
    <>
      <p class="hint">
        This is what clients sent. Context says where the model was sent less.
      </p>
      {instructions && (
        <section class="stack tight">
          <h3>Instructions</h3>
          <TextBlock text={instructions} />
        </section>
      )}
      <Page path={`${unstored ? "console" : "v1"}/responses/${id}/input_items`} />
    </>
  );
}

/** A page of input items, oldest first. Earlier pages load above it on request. */
function Page({ path, after }: { readonly path: string; readonly after?: string }): VNode {
  const [showsEarlier, setShowsEarlier] = useState(false);
  const query = after === undefined ? "" : `?after=${encodeURIComponent(after)}`;
  const { value, error, reload } = useJson<InputPage>(path + query);
  const page = useRef<HTMLDivElement>(null);
  useEffect(() => {
    if (after !== undefined) restoreFocus(page.current);
  }, [value]);
  if (value === undefined) return <Loading error={error} onRetry={reload} />;
  const { data, last_id, has_more, omitted = 0 } = value;
  return (
    <div ref={page} class="stack" tabIndex={-1}>
      {showsEarlier
        ? <Page path={path} after={last_id ?? undefined} />
        : has_more && (
          <button type="button" onClick={() => setShowsEarlier(true)}>Show earlier items</button>
        )}
      {!has_more && omitted > 0 && (
        <Notice>The console did not keep the {plural(omitted, "item")} before these.</Notice>
      )}
      {data.toReversed().map((item, i) => <InputItem key={i} item={item} />)}
    </div>
  );
}

function InputItem({ item }: { readonly item: JsonObject }): VNode {
  const title = `${asString(item.type)} ${asString(item.name)}`;
  if (item.type === "reasoning" && isOnlySeal(item)) {
    return <p class="hint">A sealed record, from which Sluice restored earlier calls or cuts.</p>;
  }
  if (Array.isArray(item.output) && item.call_id != null) {
    return <Collapsible title={title}>{() => <InputParts parts={item.output} />}</Collapsible>;
  }
  if (item.type !== "message") return <CollapsedJson title={title} value={item} />;
  return (
    <section class="stack tight">
      <h3>{asString(item.role)}</h3>
      <InputParts parts={item.content} />
    </section>
  );
}

const isOnlySeal = ({ content, summary, encrypted_content }: JsonObject): boolean =>
  asString(encrypted_content).startsWith("sluice") &&
  asArray(content).length + asArray(summary).length === 0;

function InputParts({ parts }: { readonly parts: unknown }): VNode {
  return <>{asObjects(parts).map((part, i) => <InputPart key={i} part={part} />)}</>;
}

/** Only an image in a data URL is shown. One at any other URL is never fetched. */
function InputPart({ part }: { readonly part: JsonObject }): VNode {
  const [url, file] = [asString(part.image_url), asString(part.file_data)];
  if (file.startsWith("data:")) {
    const size = Math.floor(file.replace(/^[^,]*,|==?$/g, "").length * 3 / 4);
    return <div class="row file">{asString(part.filename) || "A file"}, {formatSize(size)}</div>;
  }
  return url.startsWith("data:")
    ? <Picture src={url} alt="An image in the input" />
    : <TextBlock text={asString(part.text) || formatJson(part)} />;
}
