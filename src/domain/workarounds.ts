// What Sluice does about irregular models and servers, described so that an operator can see it.
import { Schema } from "effect";

/** A repair changes what a model wrote. An adaptation changes what its server is sent. */
export const Workaround = Schema.Struct({
  kind: Schema.Literal("repair", "adaptation"),
  /** A metric's label, so it must be a literal in the code. */
  name: Schema.String,
  /** A sentence for the log. It holds nothing that a user or a model wrote. */
  description: Schema.String,
});
export type Workaround = typeof Workaround.Type;

export const repair = (name: string, description: string): Workaround => ({
  kind: "repair",
  name,
  description,
});

export const adaptation = (name: string, description: string): Workaround => ({
  kind: "adaptation",
  name,
  description,
});

export type OnWorkaround = (workaround: Workaround) => void;

/** The workarounds of one response. Each counts once in a round, however often it is needed. */
export class WorkaroundLog {
  readonly all: Array<Workaround> = [];
  #roundStart = 0;

  readonly add: OnWorkaround = (workaround) => {
    const isSame = ({ kind, name }: Workaround) =>
      kind === workaround.kind && name === workaround.name;
    if (this.all.findLastIndex(isSame) < this.#roundStart) this.all.push(workaround);
  };

  /** Gives the workarounds of the round that has just ended. */
  endRound(): ReadonlyArray<Workaround> {
    const round = this.all.slice(this.#roundStart);
    this.#roundStart = this.all.length;
    return round;
  }
}
