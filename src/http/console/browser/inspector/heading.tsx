import type { VNode } from "preact";
import { useContext } from "preact/hooks";
import type { Inspection } from "../../contract.ts";
import { ClientContext } from "../client.ts";
import { Badge, Failure, StatusBadge } from "../components.tsx";
import { formatMoment } from "../format.ts";
import { useAction } from "../lib/use_action.ts";
import { responseLink } from "../lib/use_route.ts";
import { isRunning } from "../output/response.ts";
import { totalsOf } from "../output/totals.ts";

interface Props {
  readonly inspection: Inspection;
  readonly onChange: () => void;
}

/** What a response is, and what can be done to it. */
export function Heading({ inspection, onChange }: Props): VNode {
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
            <a class="button quiet" href={responseLink(previous_response_id)}>Previous turn</a>
          )}
          {background && isRunning(response) && (
            <button type="button" disabled={busy} onClick={cancel}>Cancel</button>
          )}
          <button type="button" class="quiet" disabled={busy} onClick={remove}>Delete</button>
        </span>
      </div>
      <p>{[model, formatMoment(created_at * 1000), ...totalsOf(inspection)].join(" · ")}</p>
      <code class="hint">{id}</code>
      <Failure error={error} />
    </header>
  );
}
