// One stored response: its heading, charts, output and input.
import type { VNode } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import { asArray, asObject, asString, type JsonObject } from "../../../../domain/json.ts";
import type { ResponseObject } from "../../../../domain/responses/response.ts";
import type { Inspection } from "../../contract/responses.ts";
import { ClientContext, isNotFound } from "../client.ts";
import {
  Badge,
  CollapsedJson,
  Collapsible,
  ErrorNotice,
  Icon,
  Loading,
  Notice,
  StatusBadge,
  TextBlock,
} from "../components.tsx";
import { formatJson, formatTimestamp } from "../format.ts";
import { responseHref, useAction, useJson } from "../hooks.ts";
import { Picture } from "../media.tsx";
import { Output } from "../output/output.tsx";
import { describeTotals, followResponse, isRunning, useInspection } from "../output/response.ts";
import { ContextChart, Timeline } from "./charts.tsx";
import { ModelCalls } from "./model_calls.tsx";

/** `onChange` is called when the response has been cancelled or deleted. */
export function Detail({ id, onChange }: { id: string; onChange: () => void }): VNode {
  const { value, error, reload } = useInspection(id);
  const inspection = isNotFound(error) ? undefined : value;
  const running = inspection !== undefined && isRunning(inspection.response);
  const live = useLiveResponse(running && inspection.response.background ? id : undefined);
  const article = useRef<HTMLElement>(null);
  const showItem = (itemId: string) => {
    const item = article.current?.querySelector(`[data-item="${CSS.escape(itemId)}"]`);
    item?.scrollIntoView();
    item?.querySelector("summary")?.focus();
  };

  return (
    <article ref={article} class="column stack loose" aria-label="Response">
      <a class="button quiet back" href="#/responses">
        <Icon name="back" />All responses
      </a>
      <ErrorNotice error={error} onRetry={isNotFound(error) ? undefined : reload} />
      {!inspection && !error && <Loading />}
      {inspection && (
        <>
          <Heading inspection={inspection} onChange={onChange} />
          {running && (
            <Notice>
              It is still running. Its timeline {live ? "" : "and output "}will appear when it ends.
            </Notice>
          )}
          <Timeline inspection={inspection} onPick={showItem} />
          <ContextChart rounds={inspection.rounds} />
          <ModelCalls inspection={inspection} />
          <section class="stack" aria-label="Output">
            <h2>Output</h2>
            <Output response={(running && live) || inspection.response} inspection={inspection} />
            {!live?.output.length && inspection.response.output.length === 0 && (
              <p class="hint">{running ? "Nothing yet." : "There is none."}</p>
            )}
          </section>
          <div class="stack tight">
            <Collapsible title="Input">
              {() => <InputItems response={inspection.response} />}
            </Collapsible>
            <CollapsedJson title="The response as JSON" value={inspection.response} />
          </div>
        </>
      )}
    </article>
  );
}

/** A background response as its events come. If they stop, polling still finds how it ended. */
const useLiveResponse = (id: string | undefined): ResponseObject | undefined => {
  const client = useContext(ClientContext);
  const [live, setLive] = useState<ResponseObject>();
  useEffect(() => {
    if (id === undefined) return;
    const abort = new AbortController();
    const events = client.events(`v1/responses/${id}?stream=true`, { signal: abort.signal });
    followResponse(events, setLive).catch(() => setLive(undefined));
    return () => abort.abort();
  }, [id]);
  return live;
};

/** A response's title and totals, with the buttons that cancel and delete it. */
function Heading(
  { inspection, onChange }: { inspection: Inspection; onChange: () => void },
): VNode {
  const { response, title } = inspection;
  const { id, model, status, background, created_at, previous_response_id } = response;
  const client = useContext(ClientContext);
  const { run, busy, error } = useAction();

  const cancel = () =>
    run(() => client.send(`v1/responses/${id}/cancel`, { method: "POST" }).then(onChange));
  const remove = () => {
    if (!confirm("Delete this response? That cannot be undone.")) return;
    run(async () => {
      await client.send(`v1/responses/${id}`, { method: "DELETE" });
      onChange();
      location.replace("#/responses");
    });
  };

  return (
    <header class="stack tight">
      <div class="row">
        <h1>{title || "Response"}</h1>
        <StatusBadge status={status} />
        {background && <Badge>Background</Badge>}
        <span class="row push">
          {previous_response_id !== null && (
            <a class="button quiet" href={responseHref(previous_response_id)}>Previous turn</a>
          )}
          {background && isRunning(response) && (
            <button type="button" disabled={busy} onClick={cancel}>Cancel</button>
          )}
          <button type="button" class="quiet" disabled={busy} onClick={remove}>Delete</button>
        </span>
      </div>
      <p>
        {[model, formatTimestamp(created_at * 1000), ...describeTotals(inspection)].join(" · ")}
      </p>
      <code class="hint">{id}</code>
      <ErrorNotice error={error} />
    </header>
  );
}

interface ItemPage {
  readonly data: ReadonlyArray<JsonObject>;
  readonly last_id: string | null;
  readonly has_more: boolean;
}

/** A response's instructions, and its input with all that it inherited. */
function InputItems({ response }: { readonly response: ResponseObject }): VNode {
  return (
    <>
      {response.instructions && (
        <section class="stack tight">
          <h3>Instructions</h3>
          <TextBlock text={response.instructions} />
        </section>
      )}
      <InputPage id={response.id} />
    </>
  );
}

/** A page of input items, oldest first. Earlier pages load above it on request. */
function InputPage({ id, after }: { readonly id: string; readonly after?: string }): VNode {
  const [showsEarlier, setShowsEarlier] = useState(false);
  const query = after === undefined ? "" : `?after=${encodeURIComponent(after)}`;
  const path = `v1/responses/${id}/input_items${query}`;
  const { value, error, reload } = useJson<ItemPage>(path);
  if (value === undefined) return <Loading error={error} onRetry={reload} />;
  return (
    <>
      {showsEarlier
        ? <InputPage id={id} after={value.last_id ?? undefined} />
        : value.has_more && (
          <button type="button" onClick={() => setShowsEarlier(true)}>Show earlier items</button>
        )}
      {value.data.toReversed().map((item, i) => <InputItem key={i} item={item} />)}
    </>
  );
}

function InputItem({ item }: { readonly item: JsonObject }): VNode {
  if (item.type !== "message") {
    return <CollapsedJson title={`${asString(item.type)} ${asString(item.name)}`} value={item} />;
  }
  return (
    <section class="stack tight">
      <h3>{asString(item.role)}</h3>
      {asArray(item.content).map((part, i) => <InputPart key={i} part={asObject(part)} />)}
    </section>
  );
}

/** Only an image in a data URL is shown. One at any other URL is never fetched. */
function InputPart({ part }: { readonly part: JsonObject }): VNode {
  const url = asString(part.image_url);
  return url.startsWith("data:")
    ? <Picture src={url} alt="An image in the input" />
    : <TextBlock text={asString(part.text) || formatJson(part)} />;
}
