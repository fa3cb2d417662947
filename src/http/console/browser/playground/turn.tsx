import type { VNode } from "preact";
import { Badge, Failure, StatusBadge } from "../components.tsx";
import { responseLink } from "../lib/use_route.ts";
import { Output } from "../output/output.tsx";
import { isRunning } from "../output/response.ts";
import { totalsOf } from "../output/totals.ts";
import { useInspection } from "../output/use_inspection.ts";
import { CopyButton } from "../parts/copy_button.tsx";
import { Attachments } from "./attachments.tsx";
import { type Conversation, type Turn, unanswered } from "./conversation.ts";
import { curlFor } from "./curl.ts";
import { isBlank } from "./request.ts";

interface Props {
  readonly turn: Turn;
  readonly conversation: Conversation;
  readonly needsKey: boolean;
}

export function TurnView({ turn, conversation, needsKey }: Props): VNode {
  const { message, running, error } = turn;
  const stored = useInspection(running ? undefined : turn.response?.id);
  const inspection = stored.value && !isRunning(stored.value.response) ? stored.value : undefined;
  const response = inspection?.response ?? turn.response;
  const brokenOff = error ? "failed" : "cancelled";
  const status = response && !isRunning(response)
    ? response.status
    : running
    ? "in_progress"
    : brokenOff;
  const awaitsUser = !running && turn === conversation.current && unanswered(turn).length > 0;

  return (
    <article class="turn stack" aria-busy={running}>
      {!isBlank(message) && (
        <div class="said stack tight">
          <Attachments images={message.images} />
          {message.text !== "" && <p class="prose">{message.text}</p>}
        </div>
      )}
      {response && (
        <Output
          response={response}
          inspection={inspection}
          answerTo={(id) => <Answer id={id} turn={turn} conversation={conversation} />}
        />
      )}
      <Failure error={error} onRetry={response ? undefined : () => conversation.send(message)} />
      {!error && <Failure error={stored.error} onRetry={stored.reload} />}
      <footer class="row">
        <span role="status">
          {awaitsUser
            ? <Badge tone="warn">Waiting for you</Badge>
            : <StatusBadge status={status} />}
        </span>
        <span class="hint">{inspection && totalsOf(inspection).join(" · ")}</span>
        <span class="row push">
          <CopyButton label="Copy as curl" text={() => curlFor(turn.request, needsKey)} />
          {response && <a class="button quiet" href={responseLink(response.id)}>Inspect</a>}
        </span>
      </footer>
    </article>
  );
}

function Answer({ id, turn, conversation }: Omit<Props, "needsKey"> & { id: string }): VNode {
  const { current, running, answer } = conversation;
  const approved = turn.answers[id];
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
