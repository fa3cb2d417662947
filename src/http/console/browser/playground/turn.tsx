import type { VNode } from "preact";
import { Badge, CopyButton, ErrorNotice, StatusBadge } from "../components.tsx";
import { responseHref } from "../hooks.ts";
import { Output } from "../output/output.tsx";
import { describeTotals, isRunning, useInspection } from "../output/response.ts";
import { Attachments } from "./composer.tsx";
import { type Conversation, pendingApprovals, type Turn } from "./conversation.ts";
import { curlFor, isBlank } from "./request.ts";

interface TurnProps {
  readonly turn: Turn;
  readonly conversation: Conversation;
  readonly needsKey: boolean;
}

export function TurnView({ turn, conversation, needsKey }: TurnProps): VNode {
  const { message, running, error } = turn;
  const stored = useInspection(running ? undefined : turn.response?.id);
  const inspection = stored.value && !isRunning(stored.value.response) ? stored.value : undefined;
  const response = inspection?.response ?? turn.response;
  const statusIfStopped = error ? "failed" : "cancelled";
  const statusIfUnfinished = running ? "in_progress" : statusIfStopped;
  const status = response && !isRunning(response) ? response.status : statusIfUnfinished;
  const awaitsUser = !running && turn === conversation.current && pendingApprovals(turn).length > 0;
  const buttons = (id: string) => <Approval id={id} turn={turn} conversation={conversation} />;
  const retry = () => conversation.send(message);

  return (
    <article class="turn stack" aria-busy={running}>
      {!isBlank(message) && (
        <div class="said stack tight">
          <Attachments images={message.images} />
          {message.text !== "" && <p class="prose">{message.text}</p>}
        </div>
      )}
      {response && <Output response={response} inspection={inspection} renderApproval={buttons} />}
      <ErrorNotice error={error} onRetry={response ? undefined : retry} />
      {!error && <ErrorNotice error={stored.error} onRetry={stored.reload} />}
      <footer class="row">
        <span role="status">
          {awaitsUser
            ? <Badge tone="warn">Waiting for you</Badge>
            : <StatusBadge status={status} />}
        </span>
        <span class="hint">{inspection && describeTotals(inspection).join(" · ")}</span>
        <span class="row push">
          <CopyButton label="Copy as curl" text={() => curlFor(turn.request, needsKey)} />
          {response && <a class="button quiet" href={responseHref(response.id)}>Inspect</a>}
        </span>
      </footer>
    </article>
  );
}

function Approval({ id, turn, conversation }: Omit<TurnProps, "needsKey"> & { id: string }): VNode {
  const { current, running, answer } = conversation;
  const approved = turn.approvals[id];
  if (approved !== undefined || turn !== current) {
    const word = approved === undefined ? "Not answered" : approved ? "Approved" : "Denied";
    return (
      <div>
        <Badge tone={approved ? "good" : "plain"}>{word}</Badge>
      </div>
    );
  }
  return (
    <div class="row">
      <button type="button" class="primary" disabled={running} onClick={() => answer(id, true)}>
        Approve
      </button>
      <button type="button" disabled={running} onClick={() => answer(id, false)}>Deny</button>
    </div>
  );
}
