import type { VNode } from "preact";
import { useContext, useState } from "preact/hooks";
import { asArray, asObject, asString, type JsonObject } from "../../../../domain/json.ts";
import type { ResponseObject } from "../../../../domain/responses/response.ts";
import { ClientContext } from "../client.ts";
import { Failure, Loading } from "../components.tsx";
import { formatJson } from "../format.ts";
import { useLoad } from "../hooks.ts";
import { Fold } from "../parts/fold.tsx";
import { Picture } from "../parts/picture.tsx";
import { TextBlock } from "../parts/text_block.tsx";

interface ItemPage {
  readonly data: ReadonlyArray<JsonObject>;
  readonly last_id: string | null;
  readonly has_more: boolean;
}

/** A response's instructions, and its input with all that it inherited. */
export function InputItems({ response }: { readonly response: ResponseObject }): VNode {
  return (
    <>
      {response.instructions && (
        <section class="stack tight">
          <h3>Instructions</h3>
          <TextBlock text={response.instructions} />
        </section>
      )}
      <Page id={response.id} />
    </>
  );
}

/** Oldest first, under the pages before it. */
function Page({ id, after }: { readonly id: string; readonly after?: string }): VNode {
  const client = useContext(ClientContext);
  const [showsEarlier, setShowsEarlier] = useState(false);
  const query = after === undefined ? "" : `?after=${encodeURIComponent(after)}`;
  const path = `v1/responses/${id}/input_items${query}`;
  const { value, error, reload } = useLoad((signal) => client.json<ItemPage>(path, { signal }), []);
  if (value === undefined) return error ? <Failure error={error} onRetry={reload} /> : <Loading />;
  return (
    <>
      {showsEarlier
        ? <Page id={id} after={value.last_id ?? undefined} />
        : value.has_more && (
          <button type="button" onClick={() => setShowsEarlier(true)}>Show earlier items</button>
        )}
      {value.data.toReversed().map((item, i) =>
        item.type === "message"
          ? (
            <section key={i} class="stack tight">
              <h3>{asString(item.role)}</h3>
              {asArray(item.content).map((part, j) => <Part key={j} part={asObject(part)} />)}
            </section>
          )
          : (
            <Fold key={i} title={`${asString(item.type)} ${asString(item.name)}`}>
              {() => <TextBlock text={formatJson(item)} />}
            </Fold>
          )
      )}
    </>
  );
}

/** An image at any other kind of URL is never fetched. */
function Part({ part }: { readonly part: JsonObject }): VNode {
  const url = asString(part.image_url);
  return url.startsWith("data:")
    ? <Picture src={url} alt="An image in the input" />
    : <TextBlock text={asString(part.text) || formatJson(part)} />;
}
