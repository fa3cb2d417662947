import { Clock, Effect } from "effect";
import type { Overflow } from "../../../domain/overflow.ts";
import { lasting, makeBoundedMap, unexpired } from "../remembered.ts";
import type { Catalog } from "../catalog.ts";
import { SOON } from "../inquiry.ts";
import type { Server } from "../server.ts";
import type { Gauge, Prompt } from "../upstream.ts";
import { type Memory, reading } from "./memory.ts";
import { calibrated, raised } from "./scale.ts";
import { type Count, cutWarning, fallsShort, mayOverflow, windowBehind } from "./shortfall.ts";
import { shrunk } from "./shrink.ts";

/** A guess at less comes from an odd request, and would make ordinary ones fail. */
const SMALLEST_SHARED_GUESS = 4096;

/** The windows and token scales of one server's models. */
export interface Gauges {
  /** The window without guesses, which come and go. */
  readonly window: (model: string) => Effect.Effect<number | undefined>;
  readonly gauge: (model: string) => Effect.Effect<Gauge>;
  readonly measured: (model: string, prompt: Prompt, tokens: number) => Effect.Effect<void>;
  readonly overflowed: (
    model: string,
    prompt: Prompt,
    output: number,
    overflow: Overflow,
  ) => Effect.Effect<Gauge>;
}

export const makeGauges = ({ name, config }: Server, catalog: Catalog): Gauges => {
  const memories = makeBoundedMap<Memory>();
  const recall = (model: string) => memories.get(model) ?? {};
  const note = (model: string, change: Memory) =>
    memories.set(model, { ...recall(model), ...change });
  const read = (model: string, now: number) => reading(recall(model), config.contextWindow, now);

  const ask = (model: string, maxAge?: number) =>
    Effect.tap(catalog.published(model, maxAge), ({ window }) => {
      const { published } = recall(model);
      if (window === undefined || window === published) return;
      // A model that is loaded anew owes nothing to its old limits.
      note(model, { published: window, ...(published !== undefined && { learnt: undefined }) });
    });

  const current = Effect.fnUntraced(function* (model: string) {
    if (config.contextWindow === undefined) {
      yield* ask(model, recall(model).published === undefined ? SOON : undefined);
    }
    return read(model, yield* Clock.currentTimeMillis);
  });

  // A scale expires, since one so high that no prompt is sent would never be corrected.
  const rescale = (model: string, from: number, to: number, now: number) => {
    if (to !== from) note(model, { scale: lasting(to, "10 minutes", now) });
  };

  /** The window that a prompt was cut to, if a cut is why its count falls short. */
  const cutTo = Effect.fnUntraced(function* (model: string, prompt: Prompt, count: Count) {
    const { window, isListed } = yield* ask(model, 0);
    const { shortfall, longest = 0 } = recall(model);
    const { scale } = read(model, yield* Clock.currentTimeMillis).gauge;
    note(model, { shortfall: count });
    if (isListed) return undefined;
    if (window !== undefined) return mayOverflow(prompt, scale, window) ? window : undefined;
    const betrayed = windowBehind(count, shortfall);
    return betrayed !== undefined && betrayed >= longest ? betrayed : undefined;
  });

  return {
    window: (model) => Effect.map(current(model), ({ firm }) => firm),
    gauge: (model) => Effect.map(current(model), ({ gauge }) => gauge),

    measured: Effect.fnUntraced(function* (model, prompt, tokens) {
      if (!(tokens > 0 && Number.isFinite(tokens))) return;
      // The first answer has loaded the model, so the server knows its window now.
      const isFirst = recall(model).longest === undefined;
      if (isFirst && config.contextWindow === undefined) yield* ask(model, 0);

      const now = yield* Clock.currentTimeMillis;
      const count = { text: prompt.text, tokens };
      const isShort = fallsShort(count, read(model, now).gauge.scale);
      const cut = isShort ? yield* cutTo(model, prompt, count) : undefined;
      const { longest = 0, learnt, warned } = recall(model);
      note(model, { longest: Math.max(longest, tokens) });
      if (cut !== undefined) {
        note(model, { learnt: lasting(cut, "1 hour", now) });
        if (unexpired(warned, now)) return;
        note(model, { warned: lasting(true, "10 minutes", now) });
        return yield* Effect.logWarning(cutWarning(name, model, count, cut));
      }
      if (learnt && tokens > learnt.value) note(model, { learnt: undefined });

      const { firm, gauge: { scale } } = read(model, now);
      const next = calibrated(scale, prompt, tokens);
      // Near the window, a low count may be a cut too slight to tell.
      const isDoubtful = next < scale && mayOverflow(prompt, scale, firm) &&
        !(yield* ask(model)).isListed;
      if (!isDoubtful) rescale(model, scale, next, now);
    }),

    overflowed: Effect.fnUntraced(function* (model, prompt, output, overflow) {
      const { window: stated, isCrowded = false } = overflow;
      if (stated === undefined && config.contextWindow === undefined) yield* ask(model, 0);
      const now = yield* Clock.currentTimeMillis;
      const { firm, gauge } = read(model, now);
      // What is stated replaces what was guessed.
      const known = stated === undefined ? gauge : { ...gauge, window: firm };
      const next = shrunk(known, prompt, output, overflow);

      const counted = overflow.prompt ?? overflow.promptAtLeast ?? 0;
      rescale(model, gauge.scale, raised(gauge.scale, prompt, counted), now);
      if (stated !== undefined) {
        note(model, { learnt: lasting(stated, "1 hour", now), guessed: undefined });
      } else if (!isCrowded && next.window >= SMALLEST_SHARED_GUESS) {
        note(model, { guessed: lasting(next.window, "30 seconds", now) });
      }
      return next;
    }),
  };
};
