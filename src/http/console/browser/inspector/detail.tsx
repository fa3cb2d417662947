// One stored response: its heading, charts, output and input.
import type { VNode } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import { asArray, asObject, asString, type JsonObject } from "../../../../domain/json.ts";
import type { ResponseObject } from "../../../../domain/responses/response.ts";
import type { Inspection } from "../../contract.ts";
import { ClientContext, isNotFound } from "../client.ts";
import {
  Badge,
  Collapsible,
  ErrorNotice,
  Icon,
  Loading,
  Notice,
  StatusBadge,
  TextBlock,
} from "../components.tsx";
import { formatJson, formatTimestamp } from "../format.ts";
import { responseHref, useAction, useLoad } from "../hooks.ts";
import { Picture } from "../media.tsx";
import { Output } from "../output/output.tsx";
import { describeTotals, followResponse, isRunning, useInspection } from "../output/response.ts";
import { ContextChart, Timeline } from "./charts.tsx";

interface DetailProps {
  readonly id: string;
  /** Called when the response has been cancelled or deleted. */
  readonly onChange: () => void;
}

export function Detail({ id, onChange }: DetailProps): VNode {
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
            <Collapsible title="The response as JSON">
              {() => <TextBlock text={formatJson(inspection.response)} />}
            </Collapsible>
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

interface HeadingProps {
  readonly inspection: Inspection;
  readonly onChange: () => void;
}

/** A response's title and totals, with the buttons that cancel and delete it. */
function Heading({ inspection, onChange }: HeadingProps): VNode {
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
  const client = useContext(ClientContext);
  const [showsEarlier, setShowsEarlier] = useState(false);
  const query = after === undefined ? "" : `?after=${encodeURIComponent(after)}`;
  const path = `v1/responses/${id}/input_items${query}`;
  const { value, error, reload } = useLoad((signal) => client.json<ItemPage>(path, { signal }), []);
  if (value === undefined) {
    return error ? <ErrorNotice error={error} onRetry={reload} /> : <Loading />;
  }
  return (
    <>
      {showsEarlier
        ? <InputPage id={id} after={value.last_id ?? undefined} />
        : value.has_more && (
          <button type="button" onClick={() => setShowsEarlier(true)}>Show earlier items</button>
        )}
      {value.data.toReversed().map((item, i) =>
        item.type === "message"
          ? (
            <section key={i} class="stack tight">
              <h3>{asString(item.role)}</h3>
              {asArray(item.content).map((part, j) => <InputPart key={j} part={asObject(part)} />)}
            </section>
          )
          : (
            <Collapsible key={i} title={`${asString(item.type)} ${asString(item.name)}`}>
              {() => <TextBlock text={formatJson(item)} />}
            </Collapsible>
          )
      )}
    </>
  );
}

/** Only an image in a data URL is shown. One at any other URL is never fetched. */
function InputPart({ part }: { readonly part: JsonObject }): VNode {
  const url = asString(part.image_url);
  return url.startsWith("data:")
    ? <Picture src={url} alt="An image in the input" />
    : <TextBlock text={asString(part.text) || formatJson(part)} />;
}
