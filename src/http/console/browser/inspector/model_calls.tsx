// Where each round's requests went, what they held, and what Sluice did to get an answer.
import type { VNode } from "preact";
import type {
  PromptReport,
  RoundReport,
  UpstreamRequest,
} from "../../../../domain/conversation/round_report.ts";
import type { Inspection } from "../../contract/responses.ts";
import { Badge, Collapsible, Name } from "../components.tsx";
import { plural } from "../format.ts";
import { SentResult } from "../output/sent_result.tsx";

const WORKAROUNDS = { repair: "Repair", adaptation: "Adaptation" } as const;

/** A response can fail only in its last round. */
export const hasFailedIn = ({ response, rounds }: Inspection, at: number): boolean =>
  response.status === "failed" && at === rounds.length - 1;

export function ModelCalls({ inspection }: { readonly inspection: Inspection }): VNode | null {
  const { rounds } = inspection;
  const tools = new Set<string>();
  const firstCall = rounds.findIndex(({ prompt }) => prompt);
  const rows = rounds.flatMap((round, at) => {
    const { prompt, requests = [], summaryRequests = [], workarounds = [] } = round;
    const changes = at > firstCall ? prompt : undefined;
    for (const name of prompt?.removedTools ?? []) tools.delete(name);
    for (const name of prompt?.addedTools ?? []) tools.add(name);
    if (requests.length + summaryRequests.length + workarounds.length === 0) return [];
    const failed = hasFailedIn(inspection, at);
    return [<Round key={at} {...{ inspection, round, at, changes, failed }} tools={[...tools]} />];
  });
  if (rows.length === 0) return null;
  return (
    <section class="stack tight" aria-label="Model calls">
      <h2>Model calls</h2>
      <div class="rounds">{rows}</div>
    </section>
  );
}

interface RoundProps {
  readonly inspection: Inspection;
  readonly round: RoundReport;
  readonly at: number;
  /** All that the round offered. */
  readonly tools: ReadonlyArray<string>;
  /** Absent for the first prompt, to which every tool is new. */
  readonly changes: Pick<PromptReport, "addedTools" | "removedTools"> | undefined;
  readonly failed: boolean;
}

function Round({ inspection, round, at, tools, changes, failed }: RoundProps): VNode {
  const { prompt, requests = [], summaryRequests = [], workarounds = [] } = round;
  const { addedTools: added = [], removedTools: removed = [] } = changes ?? {};
  const last = requests.at(-1);
  const retries = requests.length - 1;
  const earlier = prompt?.results.filter(({ id, earlier }) =>
    earlier !== undefined &&
    inspection.rounds.find((one) => one.prompt?.results.some((result) => result.id === id)) ===
      round
  ) ?? [];
  const title = (
    <>
      <strong>Round {at + 1}</strong>
      {last && <span>{describeServer(last)}</span>}
      {failed && <Badge tone="bad">Failed</Badge>}
      {last?.isFallback && <Badge tone="warn">Fallback</Badge>}
      {summaryRequests.length > 0 && (
        <Badge tone={summaryRequests.at(-1)?.error ? "bad" : "plain"}>
          {plural(summaryRequests.length, "summary request")}
        </Badge>
      )}
      {retries > 0 && <Badge tone="warn">{retries === 1 ? "1 retry" : `${retries} retries`}</Badge>}
      {workarounds.map(({ name }) => <Badge key={name} tone="warn">{name}</Badge>)}
      {added.length > 0 && <Badge>{plural(added.length, "tool")} loaded</Badge>}
      {earlier.length > 0 && <Badge>{plural(earlier.length, "earlier result")}</Badge>}
    </>
  );
  const body = () => (
    <>
      {(retries > 0 || last?.error !== undefined || summaryRequests.length > 0) && (
        <Requests requests={requests} summaryRequests={summaryRequests} />
      )}
      {workarounds.map(({ kind, name, description }) => (
        <p key={name}>
          {WORKAROUNDS[kind]} <code>{name}</code>: {description}
        </p>
      ))}
      {prompt && <p>{describePrompt(prompt, tools.length)}</p>}
      <ToolNames title="Loaded in this round" names={added} />
      <ToolNames title="No longer offered" names={removed} />
      <ToolNames title="Offered" names={tools} />
      {earlier.map(({ id, earlier: name = "" }) => (
        <div key={id} class="stack tight">
          <p>
            The result of <Name text={name} />, from before this response:
          </p>
          <SentResult inspection={inspection} id={id} stored={[]} name={name} />
        </div>
      ))}
    </>
  );
  return <Collapsible title={title} startsOpen={failed}>{body}</Collapsible>;
}

const describeServer = ({ upstream, model, replica }: UpstreamRequest): string =>
  `${model} at ${upstream}${replica === undefined ? "" : `, replica ${replica}`}`;

const describePrompt = ({ images, deferredTools }: PromptReport, tools: number): string =>
  `The request held ${plural(tools, "tool")} and ${plural(images, "image")}.` +
  (deferredTools ? ` The model could search for ${plural(deferredTools, "more tool")}.` : "");

type RequestsProps = Required<Pick<RoundReport, "requests" | "summaryRequests">>;

function Requests({ requests, summaryRequests }: RequestsProps): VNode {
  const row = (server: string, outcome: string) => (
    <li>
      <span class="hint">{server}:</span> {outcome}
    </li>
  );
  // An answer that is not the last was dropped, to see whether the server needs an adaptation.
  const accepted = (at: number) =>
    at === requests.length - 1 ? "Accepted." : "Accepted, and dropped to try fewer changes.";
  return (
    <ol class="requests" aria-label="Requests">
      {summaryRequests.map((one) =>
        row(`Summary, ${describeServer(one)}`, one.error ?? "Accepted.")
      )}
      {requests.map((one, at) => row(describeServer(one), one.error ?? accepted(at)))}
    </ol>
  );
}

function ToolNames(
  { title, names }: { title: string; names: ReadonlyArray<string> },
): VNode | null {
  if (names.length === 0) return null;
  return (
    <ul class="names" aria-label={title}>
      <li class="hint" role="presentation">{title}:</li>
      {names.map((name) => (
        <li key={name}>
          <Name text={name} />
        </li>
      ))}
    </ul>
  );
}
