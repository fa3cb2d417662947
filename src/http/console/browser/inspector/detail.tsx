// One response: its heading, charts, output and input.
import type { VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { isNotFound } from "../client.ts";
import { CollapsedJson, Collapsible, ErrorNotice, Icon, Loading, Notice } from "../components.tsx";
import { restoreFocus } from "../focus.ts";
import { Output } from "../output/output.tsx";
import { isRunning, useInspection } from "../output/response.ts";
import { useTitle } from "../title.ts";
import { ContextChart, Timeline } from "./charts.tsx";
import { Heading } from "./heading.tsx";
import { Input } from "./input.tsx";
import { useLiveResponse } from "./live.ts";
import { ModelCalls } from "./model_calls.tsx";
import { hrefOf, type Place } from "./place.ts";

interface DetailProps {
  readonly id: string;
  readonly place: Place;
  /** Called when the response has been cancelled or deleted. */
  readonly onChange: () => void;
}

export function Detail({ id, place, onChange }: DetailProps): VNode {
  const { value, error, reload } = useInspection(id);
  const isGone = isNotFound(error);
  const inspection = isGone ? undefined : value;
  const running = inspection !== undefined && isRunning(inspection.response);
  const isFollowed = running && inspection.response.background && !inspection.unstored;
  const live = useLiveResponse(isFollowed ? id : undefined);
  const shown = (running && live.response) || inspection?.response;
  useTitle(inspection && (inspection.title || id));

  const article = useRef<HTMLElement>(null);
  useEffect(() => {
    if (isGone) restoreFocus(article.current);
  }, [isGone]);
  const showItem = (itemId: string) => {
    const item = article.current?.querySelector(`[data-item="${CSS.escape(itemId)}"]`);
    item?.scrollIntoView();
    item?.querySelector("summary")?.focus();
  };

  return (
    <article ref={article} class="column stack loose" aria-label="Response" tabIndex={-1}>
      <a class="button quiet back" href={hrefOf({ ...place, id: undefined })}>
        <Icon name="back" />All responses
      </a>
      {!live.isReconnecting && <ErrorNotice error={error} onRetry={isGone ? undefined : reload} />}
      {!inspection && !error && <Loading />}
      {inspection && shown && (
        <>
          <Heading inspection={inspection} place={place} onChange={onChange} />
          {running && (
            <div role="status">
              <Notice tone={live.isReconnecting ? "warn" : "plain"}>
                {live.isReconnecting
                  ? "The connection to Sluice was lost. Reconnecting…"
                  : `It is still running. Its timeline ${isFollowed ? "" : "and output "}` +
                    "will appear when it ends."}
              </Notice>
            </div>
          )}
          {inspection.isShortened && (
            <Notice tone="warn">
              This response was too large for <code>console.memory</code>, so only a part is shown.
            </Notice>
          )}
          <Timeline inspection={inspection} onPick={showItem} />
          <ContextChart rounds={inspection.rounds} />
          <ModelCalls inspection={inspection} />
          <section class="stack" aria-label="Output">
            <h2>Output</h2>
            <Output response={shown} inspection={inspection} hidesError />
            {shown.output.length === 0 && (
              <p class="hint">{running ? "Nothing yet." : "There is none."}</p>
            )}
          </section>
          <div class="stack tight">
            <Collapsible title="Input">{() => <Input inspection={inspection} />}</Collapsible>
            <CollapsedJson title="The response as JSON" value={inspection.response} />
          </div>
        </>
      )}
    </article>
  );
}
