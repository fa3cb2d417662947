// What one turn of an agent costs, late in a conversation that grows by a tool call each turn.
import { randomUUID } from "node:crypto";
import {
  type Agent,
  BROWSING,
  CALLED,
  CHAT,
  type Client,
  CODING,
  MESSAGES,
  STATELESS,
  type Step,
  STORED,
} from "./agents.ts";
import { type RunningGateway, withGateways } from "./gateway.ts";
import { compareWithFloor, measureCpu, sequentially, type Trial, warmUp } from "./measure.ts";
import type { Testbed } from "./testbed.ts";

interface Workload {
  readonly name: string;
  readonly agent: Agent;
  readonly client: Client;
  /** The turns that are measured have this many calls before them, on average. */
  readonly calls: number;
  readonly turns: number;
  readonly warmUps: number;
  readonly target?: number;
  /** Portkey keeps no responses, and cannot serve Messages from this model server. */
  readonly withPeer?: boolean;
}

const coding = { agent: CODING, calls: 120, turns: 41, warmUps: 4 };
const browsing = { agent: BROWSING, calls: 20, turns: 5, warmUps: 1 };

const WORKLOADS: ReadonlyArray<Workload> = [
  { name: "Coding", ...coding, client: STATELESS, target: 1.5, withPeer: true },
  { name: "Coding, stored", ...coding, client: STORED, target: 1 },
  { name: "Coding on Chat Completions", ...coding, client: CHAT, withPeer: true },
  { name: "Coding on Messages", ...coding, client: MESSAGES },
  { name: "Browsing", ...browsing, client: STATELESS, target: 1.2, withPeer: true },
  { name: "Browsing, stored", ...browsing, client: STORED, target: 0.3 },
];

const SCRIPT = JSON.stringify({ deltas: 0, clientCall: CALLED });

/** Starts a conversation. Each call of the result takes one more turn in it. */
function converse({ name, post }: RunningGateway, agent: Agent, client: Client) {
  const task = `Find the cause of bug ${randomUUID()}.`;
  const steps: Array<Step> = [];
  let lastResponse: string | undefined;
  return async () => {
    const body = client.body({ agent, task, steps, lastResponse });
    const answer = await post(client.path, { model: SCRIPT, stream: true, ...body });
    const callId = /"(?:call_id|id)":"((?:call|toolu)_\w+)"/.exec(answer)?.[1];
    if (callId === undefined) throw new Error(`${name} made no call: ${answer.slice(-500)}`);
    lastResponse = /resp_\w+/.exec(answer)?.[0];
    steps.push({ callId, result: await agent.nextResult() });
  };
}

function trialOf(
  gateway: RunningGateway,
  client: Client,
  { agent, calls, turns }: Workload,
): Trial {
  let takeTurn: () => Promise<void>;
  const catchUp = () => {
    takeTurn = converse(gateway, agent, client);
    return sequentially(calls - (turns - 1) / 2, takeTurn);
  };
  return [gateway, () => sequentially(turns, takeTurn), catchUp];
}

export async function turns({ floor, sluiceOnChat, peer }: Testbed): Promise<void> {
  for (const workload of WORKLOADS) {
    const { name, client, target, withPeer } = workload;
    const specs = [floor, sluiceOnChat, ...peer && withPeer ? [peer] : []];
    await withGateways(specs, async (gateways) => {
      await warmUp(gateways);
      // The floor keeps nothing, so it is sent the whole history.
      const trials = gateways.map((one, i) =>
        trialOf(one, i === 0 && client === STORED ? STATELESS : client, workload)
      );
      const samples = await measureCpu(trials, workload.warmUps);
      compareWithFloor({ name, units: workload.turns, target }, gateways, samples);
    });
  }
}
