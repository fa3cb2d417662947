import type { VNode } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import type { ResponseObject } from "../../../../domain/responses/response.ts";
import { ClientContext, isNotFound } from "../client.ts";
import { Failure, Loading, Notice } from "../components.tsx";
import { formatJson } from "../format.ts";
import { Output } from "../output/output.tsx";
import { follow, isRunning } from "../output/response.ts";
import { useInspection } from "../output/use_inspection.ts";
import { Fold } from "../parts/fold.tsx";
import { Icon } from "../parts/icon.tsx";
import { TextBlock } from "../parts/text_block.tsx";
import { Timeline } from "./charts.tsx";
import { ContextChart } from "./context.tsx";
import { Heading } from "./heading.tsx";
import { InputItems } from "./input.tsx";

interface Props {
  readonly id: string;
  /** Called when the response has been cancelled or deleted. */
  readonly onChange: () => void;
}

export function Detail({ id, onChange }: Props): VNode {
  const { value, error, reload } = useInspection(id);
  const inspection = isNotFound(error) ? undefined : value;
  const running = inspection !== undefined && isRunning(inspection.response);
  const live = useLive(running && inspection.response.background ? id : undefined);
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
      <Failure error={error} onRetry={isNotFound(error) ? undefined : reload} />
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
            <Fold title="Input">{() => <InputItems response={inspection.response} />}</Fold>
            <Fold title="The response as JSON">
              {() => <TextBlock text={formatJson(inspection.response)} />}
            </Fold>
          </div>
        </>
      )}
    </article>
  );
}

/** A background response as its events come. If they stop, polling still finds how it ended. */
const useLive = (id: string | undefined): ResponseObject | undefined => {
  const client = useContext(ClientContext);
  const [live, setLive] = useState<ResponseObject>();
  useEffect(() => {
    if (id === undefined) return;
    const abort = new AbortController();
    const events = client.events(`v1/responses/${id}?stream=true`, { signal: abort.signal });
    follow(events, setLive).catch(() => setLive(undefined));
    return () => abort.abort();
  }, [id]);
  return live;
};
