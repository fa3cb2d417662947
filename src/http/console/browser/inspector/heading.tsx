// The top of a response: its title and totals, what can be done with it, and why it failed.
import type { VNode } from "preact";
import { useContext, useEffect, useRef } from "preact/hooks";
import type { Inspection } from "../../contract/responses.ts";
import { ClientContext } from "../client.ts";
import { ErrorNotice, Notice, StatusBadge } from "../components.tsx";
import { restoreFocus } from "../focus.ts";
import { formatTimestamp, withoutRetryWarning } from "../format.ts";
import { useAction } from "../hooks.ts";
import { describeTotals, isRunning } from "../output/response.ts";
import { Marks } from "./marks.tsx";
import { hrefOf, type Place } from "./place.ts";

interface HeadingProps {
  readonly inspection: Inspection;
  readonly place: Place;
  /** Called when the response has been cancelled or deleted. */
  readonly onChange: () => void;
}

export function Heading({ inspection, place, onChange }: HeadingProps): VNode {
  const { response, title, api, unstored } = inspection;
  const { id, model, status, background, created_at, previous_response_id } = response;
  const client = useContext(ClientContext);
  const { run, busy, error } = useAction();
  const heading = useRef<HTMLHeadingElement>(null);
  useEffect(() => restoreFocus(heading.current), [error]);

  const cancel = () => {
    heading.current?.focus();
    run(() => client.send(`v1/responses/${id}/cancel`, { method: "POST" }).then(onChange));
  };
  const remove = () => {
    if (!confirm("Delete this response? That cannot be undone.")) return;
    run(async () => {
      await client.send(`console/responses/${id}`, { method: "DELETE" });
      onChange();
      location.replace(hrefOf({ ...place, id: undefined }));
    });
  };

  return (
    <header class="stack tight">
      <div class="row">
        <h1 ref={heading} tabIndex={-1}>{title || "Response"}</h1>
        <StatusBadge status={status} />
        <Marks api={api} background={background} unstored={unstored} />
      </div>
      <Failure inspection={inspection} />
      <Ending response={response} />
      <p>
        {[model, formatTimestamp(created_at * 1000), ...describeTotals(inspection)].join(" · ")}
      </p>
      <code class="hint">{id}</code>
      <div class="row">
        {!unstored && !isRunning(response) && (
          <a class="button" href={`#/playground/${id}`}>Continue in the playground</a>
        )}
        {previous_response_id !== null && (
          <a class="button quiet" href={hrefOf({ ...place, id: previous_response_id })}>
            Previous turn
          </a>
        )}
        <span class="row push">
          {background && isRunning(response) && (
            <button type="button" disabled={busy} onClick={cancel}>Cancel</button>
          )}
          <button type="button" class="quiet" disabled={busy} onClick={remove}>Delete</button>
        </span>
      </div>
      <ErrorNotice error={error} />
    </header>
  );
}

/** Why a response that did not fail has no whole answer. */
function Ending({ response }: Pick<Inspection, "response">): VNode | null {
  const { status, background, incomplete_details, output } = response;
  if (status === "cancelled") {
    return (
      <Notice>
        {background ? "A client cancelled it." : "Its client stopped it, or lost its connection."}
      </Notice>
    );
  }
  if (incomplete_details) {
    return <Notice tone="warn">It was cut short: {incomplete_details.reason}</Notice>;
  }
  return output.some(({ type }) => type === "mcp_approval_request")
    ? <Notice>It ended by asking its client to approve a call.</Notice>
    : null;
}

/** A response ends in the round that fails. One whose process has died has no report of any. */
function Failure({ inspection: { response, rounds } }: { inspection: Inspection }): VNode | null {
  if (response.error === null) return null;
  return (
    <div class="failure">
      <Notice tone="bad">
        <strong>{rounds.length === 0 ? "The response" : `Round ${rounds.length}`} failed</strong>
        <code>{response.error.code}</code>
        <p>{withoutRetryWarning(response.error.message)}</p>
      </Notice>
    </div>
  );
}
