import { Clock, Effect } from "effect";
import type { ContextWindow, PromptSize } from "../../domain/conversation/tokens.ts";
import type { Overflow } from "../../domain/protocols/overflow.ts";
import { type Expiring, lasting, makeBoundedMap, SOON, unexpired } from "./cache.ts";
import type { Catalog, Published } from "./catalog.ts";
import type { Server } from "./endpoint.ts";
import {
  calibrated,
  type Count,
  cutWarning,
  fallsShort,
  mayOverflow,
  raised,
  shrunk,
  windowBehind,
} from "./token_counts.ts";

/** The windows and token scales of one server's models. */
export interface Gauges {
  /** The window that is configured or published, which holds for everyone. */
  readonly window: (model: string) => Effect.Effect<number | undefined>;
  /** Prompts shape what is learnt from their answers, so each tenant learns for itself alone. */
  readonly of: (model: string, tenant: string) => Gauger;
}

export const makeGauges = ({ name, config }: Server, catalog: Catalog): Gauges => {
  /** The window that was last published, which outlasts the model's being unloaded. */
  const published = makeBoundedMap<number>();
  const memories = makeBoundedMap<Memory>();

  const ask = (model: string, maxAge?: number): Effect.Effect<Published> =>
    Effect.tap(catalog.published(model, maxAge), ({ window }) => {
      if (window !== undefined) published.set(model, window);
    });

  const windowOf = Effect.fnUntraced(function* (model: string, maxAge?: number) {
    if (config.contextWindow !== undefined) return config.contextWindow;
    yield* ask(model, maxAge ?? (published.get(model) === undefined ? SOON : undefined));
    return published.get(model);
  });

  return {
    window: windowOf,
    of: (model, tenant) => {
      const key = JSON.stringify([model, tenant]);
      const recall = (): Memory => {
        const [memory = {}, loaded] = [memories.get(key), published.get(model)];
        // A model that is loaded anew owes nothing to its old limits.
        const isReloaded = memory.published !== undefined && memory.published !== loaded;
        return { ...memory, published: loaded, learnt: isReloaded ? undefined : memory.learnt };
      };
      return gauger({
        upstream: name,
        model,
        configured: config.contextWindow,
        ask: (maxAge) => ask(model, maxAge),
        refresh: (maxAge) => Effect.asVoid(windowOf(model, maxAge)),
        recall,
        note: (change) => memories.set(key, { ...recall(), ...change }),
      });
    },
  };
};

/** What one tenant knows of one model. */
export interface Memory {
  /** The window that the server last published. */
  readonly published?: number;
  /** The window that an error stated, or a cut prompt showed. */
  readonly learnt?: Expiring<number>;
  readonly guessed?: Expiring<number>;
  readonly scale?: Expiring<number>;
  /** The most tokens that the server has counted in a prompt that it answered. */
  readonly longest?: number;
  readonly shortfall?: Count;
  readonly warned?: Expiring<true>;
}

const least = (...sizes: ReadonlyArray<number | undefined>) => {
  const known = sizes.filter((size) => size !== undefined);
  return known.length > 0 ? Math.min(...known) : undefined;
};

export interface Reading {
  readonly gauge: ContextWindow;
  /** The window without guesses, which come and go. */
  readonly firm: number | undefined;
}

export const reading = (
  { published, learnt, guessed, scale }: Memory,
  configured: number | undefined,
  now: number,
): Reading => {
  const firm = least(configured ?? published, unexpired(learnt, now));
  const window = least(firm, unexpired(guessed, now));
  return { firm, gauge: { window, scale: unexpired(scale, now) ?? 1 } };
};

/** A guess at less comes from an odd request, and would make ordinary ones fail. */
const SMALLEST_KEPT_GUESS = 4096;

/** Learns one model's window and scale from the answers to one tenant's prompts. */
export interface Gauger {
  readonly current: Effect.Effect<Reading>;
  readonly measured: (prompt: PromptSize, tokens: number) => Effect.Effect<void>;
  readonly overflowed: (
    prompt: PromptSize,
    output: number,
    overflow: Overflow,
  ) => Effect.Effect<ContextWindow>;
}

interface Subject {
  readonly upstream: string;
  readonly model: string;
  readonly configured: number | undefined;
  readonly ask: (maxAge?: number) => Effect.Effect<Published>;
  /** Asks too, unless the window is configured. */
  readonly refresh: (maxAge?: number) => Effect.Effect<void>;
  readonly recall: () => Memory;
  readonly note: (change: Memory) => void;
}

export const gauger = (subject: Subject): Gauger => ({
  current: Effect.zipWith(
    subject.refresh(),
    Clock.currentTimeMillis,
    (_, now) => read(subject, now),
  ),
  measured: (prompt, tokens) => measured(subject, prompt, tokens),
  overflowed: (prompt, output, overflow) => overflowed(subject, prompt, output, overflow),
});

const read = ({ recall, configured }: Subject, now: number) => reading(recall(), configured, now);

/** A scale expires, since prompts that it keeps small may never correct it. */
const rescale = ({ note }: Subject, from: number, to: number, now: number) => {
  if (to !== from) note({ scale: lasting(to, "10 minutes", now) });
};

/** The window that a prompt was cut to, if a cut is why its count falls short. */
const cutTo = Effect.fnUntraced(
  function* ({ ask, recall, note }: Subject, prompt: PromptSize, count: Count, scale: number) {
    const { window, isListed } = yield* ask(0);
    const { shortfall, longest = 0 } = recall();
    note({ shortfall: count });
    if (isListed) return undefined;
    if (window !== undefined) return mayOverflow(prompt, scale, window) ? window : undefined;
    const betrayed = windowBehind(count, shortfall);
    return betrayed !== undefined && betrayed >= longest ? betrayed : undefined;
  },
);

const measured = Effect.fnUntraced(
  function* (subject: Subject, prompt: PromptSize, tokens: number) {
    const { upstream, model, ask, refresh, recall, note } = subject;
    if (!(tokens > 0 && Number.isFinite(tokens))) return;
    // The first answer has loaded the model, so the server knows its window now.
    if (recall().longest === undefined) yield* refresh(0);

    const now = yield* Clock.currentTimeMillis;
    const count = { text: prompt.text, tokens };
    const assumed = read(subject, now).gauge.scale;
    const cut = fallsShort(count, assumed)
      ? yield* cutTo(subject, prompt, count, assumed)
      : undefined;
    const { longest = 0, learnt, warned } = recall();
    note({ longest: Math.max(longest, tokens) });
    if (cut !== undefined) {
      note({ learnt: lasting(cut, "1 hour", now) });
      if (unexpired(warned, now)) return;
      note({ warned: lasting(true, "10 minutes", now) });
      return yield* Effect.logWarning(cutWarning(upstream, model, count, cut));
    }
    if (learnt && tokens > learnt.value) note({ learnt: undefined });

    const { firm, gauge: { scale } } = read(subject, now);
    const next = calibrated(scale, prompt, tokens);
    // Near the window, a low count may be a cut too slight to tell.
    const isDoubtful = next < scale && mayOverflow(prompt, scale, firm) &&
      !(yield* ask()).isListed;
    if (!isDoubtful) rescale(subject, scale, next, now);
  },
);

const overflowed = Effect.fnUntraced(
  function* (subject: Subject, prompt: PromptSize, output: number, overflow: Overflow) {
    const { refresh, note } = subject;
    const { window: stated, isCrowded = false } = overflow;
    if (stated === undefined) yield* refresh(0);
    const now = yield* Clock.currentTimeMillis;
    const { firm, gauge } = read(subject, now);
    // What is stated replaces what was guessed.
    const known = stated === undefined ? gauge : { ...gauge, window: firm };
    const next = shrunk(known, prompt, output, overflow);

    const counted = overflow.prompt ?? overflow.promptAtLeast ?? 0;
    rescale(subject, gauge.scale, raised(gauge.scale, prompt, counted), now);
    if (stated !== undefined) {
      note({ learnt: lasting(stated, "1 hour", now), guessed: undefined });
    } else if (!isCrowded && next.window >= SMALLEST_KEPT_GUESS) {
      note({ guessed: lasting(next.window, "30 seconds", now) });
    }
    return next;
  },
);
