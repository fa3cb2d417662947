// One turn of the conversation: the message, its answer, and what can be done about a failure.
import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import type { Inspection } from "../../contract/responses.ts";
import { isNotFound } from "../client.ts";
import { Badge, CopyButton, ErrorNotice, Notice, StatusBadge } from "../components.tsx";
import { type Loaded, responseHref } from "../hooks.ts";
import { Output } from "../output/output.tsx";
import { describeTotals, isClientCall, isRunning, useInspection } from "../output/response.ts";
import { nameOfCall } from "../output/tool_call.tsx";
import { Approval } from "./approval.tsx";
import { Attachments } from "./attachments.tsx";
import { callsRun, mayHideCalls, type Turn, turnsOfMessage, unanswered } from "./chat.ts";
import type { ChatSettings } from "./chat_settings.ts";
import { retryContinues } from "./conversation.ts";
import { FailureNotice, refusesAnswers } from "./failure.tsx";
import { curlFor, isBlank, lostFiles, type Message, optionsOf, requestFor } from "./request.ts";
import type { TurnProps } from "./transcript.ts";

export function Said({ message }: { readonly message: Message }): VNode | null {
  if (isBlank(message)) return null;
  return (
    <div class="said stack tight">
      <Attachments files={message.files} />
      {message.text !== "" && <p class="prose">{message.text}</p>}
    </div>
  );
}

/** Reads a turn's response from the store once its stream has ended, and updates the turn. */
const useStored = ({ turn, transcript }: TurnProps): Loaded<Inspection> => {
  const { key, id, gone } = turn;
  const { running, current, isShown, actions } = transcript;
  const stored = useInspection(running === key || gone ? undefined : id);
  const { value, error, loading, reload } = stored;
  useEffect(() => {
    // While a response runs, the store has less of it than its stream had.
    const isNews = value && (!isRunning(value.response) || turn.response === undefined);
    if (isNotFound(error)) actions.change(key, { gone: true });
    else if (isNews) actions.change(key, { response: value.response });
  }, [value, error]);
  // It may have been deleted in another view.
  const mustExist = isShown && turn === current;
  useEffect(() => {
    if (mustExist && !loading) reload();
  }, [mustExist]);
  return stored;
};

/** The status is unknown while a saved turn's response is being read. */
const statusOf = ({ turn, transcript }: TurnProps): string | undefined => {
  const { key, id, response, failure, opened, gone } = turn;
  if (transcript.running === key) return "in_progress";
  if (response && (!isRunning(response) || (opened && !gone))) return response.status;
  if (failure) return "failed";
  return id === undefined || response ? "cancelled" : undefined;
};

const UNFINISHED = ["failed", "cancelled", "incomplete"];

export function TurnView(props: TurnProps): VNode {
  const { turn, transcript } = props;
  const { id, response, gone } = turn;
  const { chat, current, running, inContext } = transcript;
  const stored = useStored(props);
  const inspection = stored.value && !isRunning(stored.value.response) ? stored.value : undefined;
  const status = statusOf(props);
  const isUnfinished = UNFINISHED.includes(status ?? "");
  const failure = isUnfinished ? response?.error ?? turn.failure : undefined;
  const isLast = turn === chat.turns.at(-1);
  const isOpen = turn === current && running === undefined;
  const clientCalls = isOpen ? response?.output.filter(isClientCall) ?? [] : [];
  const readAgain = () => {
    stored.reload();
    transcript.refocus();
  };

  return (
    <article class="turn stack" aria-busy={running === turn.key}>
      <Said message={turn.message} />
      {response && !gone && (
        <Output
          response={response}
          inspection={inspection}
          renderApproval={(id) => <Approval id={id} {...props} />}
          hidesError
        />
      )}
      {failure && <FailureNotice failure={failure} advises={isLast} />}
      {!failure && !gone && <ErrorNotice error={stored.error} onRetry={readAgain} />}
      {turn.isWaiting && running === turn.key && (
        <Notice>
          Waiting for the last response to end. If Sluice was restarted, that takes up to 30
          seconds.
        </Notice>
      )}
      {gone && (
        <Notice tone="warn">
          Sluice no longer stores this response.
          {!inContext.has(turn) && " The conversation goes on without this turn."}
        </Notice>
      )}
      {id === undefined && !isLast && <p class="hint">The conversation went on without this.</p>}
      {clientCalls.length > 0 && (
        <Notice>
          The playground cannot run{" "}
          {clientCalls.map(nameOfCall).join(", ")}. Send a message to go on, and the model will be
          told that there is no result.
        </Notice>
      )}
      <footer class="row">
        <span role="status">
          {isOpen && unanswered(turn).length > 0
            ? <Badge tone="warn">Waiting for you</Badge>
            : status && <StatusBadge status={status} />}
        </span>
        <span class="hint">{inspection && describeTotals(inspection).join(" · ")}</span>
        <span class="row push">
          <CopyRequest {...props} />
          {id && !gone && <a class="button quiet" href={responseHref(id)}>Inspect</a>}
        </span>
      </footer>
      {isUnfinished && (isLast || id === undefined) && <Recovery {...props} />}
    </article>
  );
}

/** After a reload, the request is put together again from what its response shows of it. */
function CopyRequest({ turn, transcript }: TurnProps): VNode | null {
  const { response, opened, message } = turn;
  const canRebuild = response && !opened && lostFiles(message).length === 0;
  const request = turn.request ?? (canRebuild ? requestFor(response, turn) : undefined);
  if (request === undefined) return null;
  return <CopyButton label="Copy as curl" text={() => curlFor(request, transcript.needsKey)} />;
}

/** Names the tools that these turns have run, or gives an empty string. */
export const namesOfCalls = (turns: ReadonlyArray<Turn>): string =>
  [...new Set(turns.flatMap(callsRun).map(nameOfCall))].join(", ");

function Recovery({ turn, transcript }: TurnProps): VNode | null {
  const { chat, running, actions, onEdit, refocus } = transcript;
  if (running !== undefined || chat.edit) return null;
  const first = turnsOfMessage(chat, turn)[0] ?? turn;
  const canEdit = !isBlank(first.message) && first.opened?.isWhole !== false;
  const canResend = isBlank(turn.message)
    ? turn === chat.turns.at(-1) && !(turn.failure && refusesAnswers(turn.failure))
    : lostFiles(turn.message).length === 0;
  const retry = () => {
    actions.retry(turn);
    refocus();
  };
  return (
    <div class="row">
      {(canResend || retryContinues(turn)) && (
        <button type="button" onClick={retry}>Try again</button>
      )}
      {canEdit && <button type="button" onClick={() => onEdit(turn)}>Edit</button>}
      <span class="hint">{recoveryHint(turn, chat.settings)}</span>
    </div>
  );
}

const recoveryHint = (turn: Turn, settings: ChatSettings): string => {
  const [calls, [lost]] = [namesOfCalls([turn]), lostFiles(turn.message)];
  if (turn.gone) return "If a tool has already run for this message, it may run again.";
  if (calls !== "") return `Already called: ${calls}. Trying again goes on from there.`;
  if (lost && !turn.opened) {
    return `The browser had no room to keep ${lost.name}. Click Edit to attach it again.`;
  }
  return mayHideCalls(turn) && optionsOf(settings).tools.length > 0
    ? "A tool may have run. If you try again within 10 minutes and change no setting, only " +
      "read-only tools run again."
    : "";
};
