import type { VNode } from "preact";
import type { RoundReport } from "../../../../domain/conversation/round_report.ts";
import type { Workaround } from "../../../../domain/workarounds.ts";
import { Badge } from "../components.tsx";

const TITLES = { repair: "Repair", adaptation: "Adaptation" } as const;

/** Each repair and adaptation of a response, with the rounds that needed it. */
export function Workarounds({ rounds }: { rounds: ReadonlyArray<RoundReport> }): VNode | null {
  const found = new Map<string, Workaround & { readonly numbers: Array<number> }>();
  rounds.forEach(({ workarounds = [] }, i) => {
    for (const workaround of workarounds) {
      const entry = found.get(workaround.description) ?? { ...workaround, numbers: [] };
      entry.numbers.push(i + 1);
      found.set(workaround.description, entry);
    }
  });
  if (found.size === 0) return null;
  return (
    <section class="stack tight" aria-label="Repairs and adaptations">
      <h2>Repairs and adaptations</h2>
      {[...found.values()].map(({ kind, name, description, numbers }) => (
        <div key={description}>
          <div class="row">
            <Badge tone="warn">{TITLES[kind]}</Badge>
            <code>{name}</code>
            <span class="hint">{numbers.length > 1 ? "Rounds" : "Round"} {numbers.join(", ")}</span>
          </div>
          <p>{description}</p>
        </div>
      ))}
    </section>
  );
}
