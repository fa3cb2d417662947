import type { TargetedMouseEvent, VNode } from "preact";
import { Badge } from "../components.tsx";
import { approvalRequests, serverState, unanswered } from "./chat.ts";
import type { TurnProps } from "./transcript.ts";

/** The buttons under an approval request, or the answer that it was given. */
export function Approval({ id, turn, transcript }: TurnProps & { id: string }): VNode {
  const { chat, current, running, actions, refocus } = transcript;
  const request = approvalRequests(turn).find((one) => one.id === id);
  const approved = turn.approvals[id];
  if (request === undefined || approved !== undefined || turn !== current) {
    const word = approved === undefined ? "Not answered" : approved ? "Approved" : "Denied";
    return (
      <div class="row answer">
        <Badge tone={approved ? "good" : "plain"}>{word}</Badge>
      </div>
    );
  }
  const label = request.server_label;
  const server = serverState(turn, label, chat.settings);
  const answer = (approve: boolean) => (event: TargetedMouseEvent<HTMLButtonElement>) => {
    // The second click of a double click was aimed at whatever was here before.
    if (event.detail > 1) return;
    const next = unanswered(turn).find((other) => other !== request);
    actions.answer(request, approve);
    // The focus goes to the next call's row and not to a button, which a held key would press.
    if (next) document.getElementById(next.id)?.focus();
    else refocus();
  };
  const isBusy = running !== undefined || chat.edit !== undefined;
  return (
    <div class="row answer" id={id} tabIndex={-1}>
      <button
        type="button"
        class="primary"
        disabled={isBusy || server === "removed"}
        onClick={answer(true)}
      >
        Approve
      </button>
      <button type="button" disabled={isBusy} onClick={answer(false)}>Deny</button>
      <span class="hint">
        {server === "off" && `Approving ticks ${label} again.`}
        {server === "removed" && `To approve, add ${label} again under Settings.`}
      </span>
    </div>
  );
}
