import { Clock, Effect } from "effect";
import type { ContextWindow, PromptSize } from "../../domain/conversation/tokens.ts";
import type { Route } from "../../domain/protocols/mod.ts";
import type { Overflow } from "../../domain/protocols/overflow.ts";
import { quote } from "../../domain/text.ts";
import { type Expiring, expiring, makeBoundedMap, RETRY_MILLIS, unexpired } from "./cache.ts";
import type { Catalog } from "./catalog.ts";
import type { Endpoint } from "./endpoint.ts";
import {
  inferWindow,
  isLowCount,
  mayOverflow,
  scaleAfterOverflow,
  scaleAfterUsage,
  type TokenCount,
  windowAfterOverflow,
} from "./token_counts.ts";

/** A smaller guess comes from an odd request, and would make ordinary ones fail. */
const MIN_KEPT_GUESS = 4096;

const TTL = {
  learnt: "1 hour",
  guessed: "30 seconds",
  // A scale that is too high keeps prompts small, and small prompts may never correct it.
  scale: "10 minutes",
  warned: "10 minutes",
} as const;

/** A tenant's use of a model. What is learnt from one tenant's prompts reaches no other. */
export interface ModelUse {
  readonly route: Route;
  readonly tenant: string;
}

interface Estimate extends ContextWindow {
  /** The window without guesses, which come and go. */
  readonly knownWindow: number | undefined;
}

/** Works out the context windows and token scales of one server's models. */
export interface WindowEstimator {
  /** The window that is configured or published, which holds for every tenant. */
  readonly sharedWindow: (model: string) => Effect.Effect<number | undefined>;
  readonly estimate: (use: ModelUse) => Effect.Effect<Estimate>;
  /** Learns from the tokens that the server counted in a prompt that it answered. */
  readonly recordUsage: (use: ModelUse, prompt: PromptSize, tokens: number) => Effect.Effect<void>;
  /** Learns from a refusal, and gives a window in which the refused request does not fit. */
  readonly recordOverflow: (
    use: ModelUse,
    prompt: PromptSize,
    outputLimit: number,
    overflow: Overflow,
  ) => Effect.Effect<ContextWindow>;
}

/** What one tenant's calls have shown of one model. */
interface Observations {
  /** The window that the server had published at the time. */
  readonly published?: number;
  /** The window that an error stated, or that a truncated prompt showed. */
  readonly learnt?: Expiring<number>;
  readonly guessed?: Expiring<number>;
  readonly scale?: Expiring<number>;
  /** The most tokens that the server has counted in a prompt that it answered. */
  readonly longestPrompt?: number;
  readonly lastLowCount?: TokenCount;
  readonly warned?: Expiring<true>;
}

export const makeWindowEstimator = ({ config }: Endpoint, catalog: Catalog): WindowEstimator => {
  /** Each model's last published window, which outlasts its being unloaded. */
  const publishedWindows = makeBoundedMap<number>();
  const observations = makeBoundedMap<Observations>();

  const askServer = (model: string, maxAge?: number) =>
    Effect.tap(catalog.published(model, maxAge), ({ window }) => {
      if (window !== undefined) publishedWindows.set(model, window);
    });

  const sharedWindow = Effect.fnUntraced(function* (model: string, maxAge?: number) {
    if (config.contextWindow !== undefined) return config.contextWindow;
    const isUnknown = publishedWindows.get(model) === undefined;
    yield* askServer(model, maxAge ?? (isUnknown ? RETRY_MILLIS : undefined));
    return publishedWindows.get(model);
  });

  const observed = (use: ModelUse): Observations => {
    const seen = observations.get(keyOf(use)) ?? {};
    const published = publishedWindows.get(use.route.model);
    // What was learnt does not hold for a model that has been loaded with another window.
    const isReloaded = seen.published !== undefined && seen.published !== published;
    return { ...seen, published, learnt: isReloaded ? undefined : seen.learnt };
  };

  const record = (use: ModelUse, change: Observations) =>
    observations.set(keyOf(use), { ...observed(use), ...change });

  const recordScale = (use: ModelUse, from: number, to: number, now: number) => {
    if (to !== from) record(use, { scale: expiring(to, TTL.scale, now) });
  };

  const estimateAt = (use: ModelUse, now: number): Estimate => {
    const { published, learnt, guessed, scale } = observed(use);
    const knownWindow = smallest(config.contextWindow ?? published, unexpired(learnt, now));
    const window = smallest(knownWindow, unexpired(guessed, now));
    return { window, knownWindow, scale: unexpired(scale, now) ?? 1 };
  };

  /** The window that the server truncated a prompt to, if its count shows that it did. */
  const findTruncation = Effect.fnUntraced(
    function* (use: ModelUse, prompt: PromptSize, count: TokenCount, scale: number) {
      if (!isLowCount(count, scale)) return undefined;
      const { window, isListed } = yield* askServer(use.route.model, 0);
      const { lastLowCount, longestPrompt = 0 } = observed(use);
      record(use, { lastLowCount: count });
      if (isListed) return undefined;
      if (window !== undefined) return mayOverflow(prompt, scale, window) ? window : undefined;
      const inferred = inferWindow(count, lastLowCount);
      return inferred !== undefined && inferred >= longestPrompt ? inferred : undefined;
    },
  );

  return {
    sharedWindow,

    estimate: Effect.fnUntraced(function* (use) {
      yield* sharedWindow(use.route.model);
      return estimateAt(use, yield* Clock.currentTimeMillis);
    }),

    recordUsage: Effect.fnUntraced(function* (use, prompt, tokens) {
      if (!(tokens > 0 && Number.isFinite(tokens))) return;
      const { model } = use.route;
      // The first answer has loaded the model, so the server knows its window now.
      if (observed(use).longestPrompt === undefined) yield* sharedWindow(model, 0);

      const now = yield* Clock.currentTimeMillis;
      const count = { text: prompt.text, tokens };
      const truncatedTo = yield* findTruncation(use, prompt, count, estimateAt(use, now).scale);
      const { longestPrompt = 0, learnt, warned } = observed(use);
      record(use, { longestPrompt: Math.max(longestPrompt, tokens) });
      if (truncatedTo !== undefined) {
        record(use, { learnt: expiring(truncatedTo, TTL.learnt, now) });
        if (unexpired(warned, now)) return;
        record(use, { warned: expiring(true, TTL.warned, now) });
        return yield* warnOfTruncation(use.route, count, truncatedTo);
      }
      if (learnt && tokens > learnt.value) record(use, { learnt: undefined });

      const { knownWindow, scale } = estimateAt(use, now);
      const next = scaleAfterUsage(scale, prompt, tokens);
      // Near the window, a lower count may come from a truncation too slight to detect.
      const isDoubtful = next < scale && mayOverflow(prompt, scale, knownWindow) &&
        !(yield* askServer(model)).isListed;
      if (!isDoubtful) recordScale(use, scale, next, now);
    }),

    recordOverflow: Effect.fnUntraced(function* (use, prompt, outputLimit, overflow) {
      const { window: stated, isCrowded = false } = overflow;
      if (stated === undefined) yield* sharedWindow(use.route.model, 0);
      const now = yield* Clock.currentTimeMillis;
      const { window, knownWindow, scale } = estimateAt(use, now);
      // What is stated replaces what was guessed.
      const before = { window: stated === undefined ? window : knownWindow, scale };
      const after = windowAfterOverflow(before, prompt, outputLimit, overflow);

      const counted = overflow.prompt ?? overflow.promptAtLeast ?? 0;
      recordScale(use, scale, scaleAfterOverflow(scale, prompt, counted), now);
      if (stated !== undefined) {
        record(use, { learnt: expiring(stated, TTL.learnt, now), guessed: undefined });
      } else if (!isCrowded && after.window >= MIN_KEPT_GUESS) {
        record(use, { guessed: expiring(after.window, TTL.guessed, now) });
      }
      return after;
    }),
  };
};

const keyOf = ({ route, tenant }: ModelUse) => JSON.stringify([route.model, tenant]);

const smallest = (a: number | undefined, b: number | undefined) =>
  a === undefined || b === undefined ? a ?? b : Math.min(a, b);

const warnOfTruncation = ({ upstream, model }: Route, count: TokenCount, window: number) =>
  Effect.logWarning(
    `Upstream ${quote(upstream)} counted ${count.tokens} tokens in a prompt of about ` +
      `${Math.round(count.text)} for ${quote(model)}, so it has probably dropped a part. ` +
      `Prompts are now fitted to ${window} tokens. Load the model with a larger window (for ` +
      "Ollama, set OLLAMA_CONTEXT_LENGTH), and keep the upstream's contextWindow, if it has one, " +
      "no larger.",
  );
