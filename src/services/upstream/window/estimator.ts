// Learns a model's context window and token scale from what its server counts and refuses.
import { Clock, Effect } from "effect";
import type { ContextWindow, PromptSize } from "../../../domain/conversation/tokens.ts";
import type { UpstreamError } from "../../../domain/errors.ts";
import type { Route } from "../../../domain/protocols/mod.ts";
import type { Overflow } from "../../../domain/protocols/refusals/overflow.ts";
import { quote } from "../../../domain/text.ts";
import { type Expiring, expiring, makeBoundedMap, makeTenantMap, unexpired } from "../cache.ts";
import { RETRY_MILLIS } from "../cached_probe.ts";
import type { Catalog } from "../catalog.ts";
import type { Endpoint } from "../endpoint.ts";
import { moveScale, scaleAfterUsage, windowAfterOverflow } from "./scale.ts";
import {
  fillsWindow,
  hasStalled,
  inferWindow,
  isLowCount,
  mayOverflow,
  showsTruncation,
  SMALLEST_WINDOW,
  straddlesWindow,
  type TokenCount,
  truncationError,
  usualWindow,
  windowThatLeft,
} from "./truncation.ts";

/** A smaller guess comes from an odd request, and would make ordinary ones fail. */
const MIN_KEPT_GUESS = 4096;

const TTL = {
  learnt: "1 hour",
  guessed: "30 seconds",
  // A scale that is too high keeps prompts small, and small prompts may never correct it.
  scale: "10 minutes",
  warned: "10 minutes",
} as const;

/**
 * A tenant's use of a model. What is learnt from one tenant's prompts reaches no other.
 *
 * @example
 * ```ts
 * const keyOf = ({ tenant, route }: ModelUse) => JSON.stringify([tenant, route.model]);
 * ```
 */
export interface ModelUse {
  readonly route: Route;
  readonly tenant: string;
}

interface Estimate extends ContextWindow {
  /** The window without guesses, which come and go. */
  readonly knownWindow: number | undefined;
}

/** Has the server count a prompt again, with a few more words in its oldest message. */
export type Recount = Effect.Effect<number | undefined>;

export interface WindowEstimator {
  /** The window that is configured or published, which holds for every tenant. */
  readonly sharedWindow: (model: string) => Effect.Effect<number | undefined>;
  readonly estimate: (use: ModelUse) => Effect.Effect<Estimate>;
  /** Learns from the tokens that the server counted in a prompt that it answered. */
  readonly recordUsage: (use: ModelUse, prompt: PromptSize, tokens: number) => Effect.Effect<void>;
  /** Whether the server may truncate a prompt, with a low count as the only sign of it. */
  readonly mayTruncate: (
    use: ModelUse,
    prompt: PromptSize,
    isStreamed: boolean,
  ) => Effect.Effect<boolean>;
  /** Learns the window from a count that shows a truncated prompt, and gives that as an error. */
  readonly findTruncation: (
    use: ModelUse,
    prompt: PromptSize,
    tokens: number,
    recount?: Recount,
  ) => Effect.Effect<UpstreamError | undefined>;
  /** Learns from a window that was guessed from a refusal, and has proved to mend it. */
  readonly confirmGuess: (use: ModelUse, guess: ContextWindow) => Effect.Effect<void>;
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
  /** The estimate of the longest prompt that a second count has shown to be whole. */
  readonly longestRecounted?: number;
  /** Set once the server has truncated a prompt. Until it expires, no other is warned of. */
  readonly truncated?: Expiring<true>;
}

/** `isChecked` tells whether a tenant's prompts are refused, before its server can truncate them. */
export const makeWindowEstimator = (
  { config }: Endpoint,
  catalog: Catalog,
  isChecked: (use: ModelUse) => boolean,
): WindowEstimator => {
  /** Each model's last published window, which outlasts its being unloaded. */
  const publishedWindows = makeBoundedMap<number>();
  const observations = makeTenantMap<Observations>();

  const fetchPublished = (model: string, maxAge?: number) =>
    Effect.tap(catalog.published(model, maxAge), ({ window }) => {
      if (window !== undefined) publishedWindows.set(model, window);
    });

  const askServer = (use: ModelUse, maxAge?: number) =>
    Effect.map(
      fetchPublished(use.route.model, maxAge),
      ({ window, isListed, truncates }) => ({
        window,
        truncates,
        refuses: isListed || isChecked(use),
      }),
    );

  const sharedWindow = Effect.fnUntraced(function* (model: string, maxAge?: number) {
    if (config.contextWindow !== undefined) return config.contextWindow;
    const isUnknown = publishedWindows.get(model) === undefined;
    yield* fetchPublished(model, maxAge ?? (isUnknown ? RETRY_MILLIS : undefined));
    return publishedWindows.get(model);
  });

  const observed = (use: ModelUse): Observations => {
    const seen = observations.get(use.tenant, use.route.model) ?? {};
    const published = publishedWindows.get(use.route.model);
    // What was learnt does not hold for a model that has been loaded with another window.
    const isReloaded = seen.published !== undefined && seen.published !== published;
    return { ...seen, published, learnt: isReloaded ? undefined : seen.learnt };
  };

  const record = (use: ModelUse, change: Observations) =>
    observations.set(use.tenant, use.route.model, { ...observed(use), ...change });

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
  const truncatedWindow = Effect.fnUntraced(
    function* (
      use: ModelUse,
      prompt: PromptSize,
      tokens: number,
      { scale, knownWindow }: Estimate,
    ) {
      const count = { text: prompt.text, tokens };
      const isLow = isLowCount(count, scale);
      if (!isLow && !fillsWindow(tokens, knownWindow)) return undefined;
      const { window, refuses, truncates } = yield* askServer(use, 0);
      const { lastLowCount, longestPrompt = 0, truncated } = observed(use);
      if (isLow) record(use, { lastLowCount: count });
      if (refuses || !(isLow || truncates || truncated)) return undefined;
      const known = window ?? knownWindow;
      if (known !== undefined && showsTruncation(prompt, tokens, scale, known)) {
        return { window: known, isGuess: false };
      }
      const inferred = isLow && window === undefined ? inferWindow(count, lastLowCount) : undefined;
      return inferred !== undefined && inferred >= longestPrompt
        ? { window: inferred, isGuess: true }
        : undefined;
    },
  );

  /**
   * Without a known window, a low count may also come from long tokens or a cached prefix. Only a
   * server that drops the oldest message gives the same count when that message is longer.
   */
  const recountedWindow = Effect.fnUntraced(
    function* (use: ModelUse, prompt: PromptSize, tokens: number, scale: number, recount: Recount) {
      const { longestPrompt = 0, longestRecounted = 0, truncated } = observed(use);
      const isSuspect = isLowCount({ text: prompt.text, tokens }, scale) &&
        straddlesWindow(prompt, tokens, scale, longestPrompt) && prompt.estimate > longestRecounted;
      if (!isSuspect) return undefined;
      const { window, refuses, truncates } = yield* askServer(use);
      if (refuses || window !== undefined) return undefined;
      if (!(truncates || truncated || hasStalled(tokens, longestPrompt))) return undefined;
      if ((yield* recount) !== tokens) {
        record(use, { longestRecounted: prompt.estimate });
        return undefined;
      }
      return {
        window: windowThatLeft(prompt, Math.max(tokens, longestPrompt), scale),
        isGuess: true,
      };
    },
  );

  const findTruncation: WindowEstimator["findTruncation"] = Effect.fnUntraced(
    function* (use, prompt, tokens, recount) {
      if (!isCount(tokens)) return undefined;
      const now = yield* Clock.currentTimeMillis;
      const estimate = estimateAt(use, now);
      const found = (yield* truncatedWindow(use, prompt, tokens, estimate)) ??
        (recount && (yield* recountedWindow(use, prompt, tokens, estimate.scale, recount)));
      if (found === undefined) return undefined;
      record(use, { learnt: expiring(found.window, TTL.learnt, now) });
      if (!unexpired(observed(use).truncated, now)) {
        record(use, { truncated: expiring(true, TTL.warned, now) });
        yield* warnOfTruncation(use.route, { text: prompt.text, tokens }, found.window);
      }
      return truncationError(use.route.upstream, found);
    },
  );

  return {
    sharedWindow,
    findTruncation,

    mayTruncate: Effect.fnUntraced(function* (use, prompt, isStreamed) {
      const { model } = use.route;
      const { scale, knownWindow } = estimateAt(use, yield* Clock.currentTimeMillis);
      if (!mayOverflow(prompt, scale, smallest(knownWindow, SMALLEST_WINDOW))) return false;
      // The call has loaded the model, so a server that did not know the window now does.
      const server = yield* askServer(use, publishedWindows.get(model) ? undefined : 0);
      const { longestPrompt = 0, truncated } = observed(use);
      const window = smallest(knownWindow, server.window);
      if (server.refuses) return false;
      // Waiting delays a stream, so there the risk must be a known one.
      if (!isStreamed) return mayOverflow(prompt, scale, window ?? longestPrompt);
      if (!server.truncates && truncated === undefined) return false;
      return window === undefined
        ? prompt.estimate * scale > usualWindow(longestPrompt)
        : mayOverflow(prompt, scale, window);
    }),

    confirmGuess: Effect.fnUntraced(function* (use, { window = 0, scale }) {
      const now = yield* Clock.currentTimeMillis;
      // The sizes in the refusal may have been in bytes, which the guess has as its scale.
      const guess = Math.floor(window / scale * estimateAt(use, now).scale);
      if (guess >= MIN_KEPT_GUESS) record(use, { guessed: expiring(guess, TTL.guessed, now) });
    }),

    estimate: Effect.fnUntraced(function* (use) {
      yield* sharedWindow(use.route.model);
      return estimateAt(use, yield* Clock.currentTimeMillis);
    }),

    recordUsage: Effect.fnUntraced(function* (use, prompt, tokens) {
      if (!isCount(tokens)) return;
      const { model } = use.route;
      // The first answer has loaded the model, so the server knows its window now.
      if (observed(use).longestPrompt === undefined) yield* sharedWindow(model, 0);

      const isTruncated = (yield* findTruncation(use, prompt, tokens)) !== undefined;
      const { longestPrompt = 0, learnt } = observed(use);
      record(use, { longestPrompt: Math.max(longestPrompt, tokens) });
      if (isTruncated) return;
      if (learnt && tokens > learnt.value) record(use, { learnt: undefined });

      const now = yield* Clock.currentTimeMillis;
      const { knownWindow, scale } = estimateAt(use, now);
      const next = scaleAfterUsage(scale, prompt, tokens);
      // Near the window, a lower count may come from a truncation too slight to detect.
      const isDoubtful = next < scale && mayOverflow(prompt, scale, knownWindow) &&
        !(yield* askServer(use)).refuses;
      if (!isDoubtful) recordScale(use, scale, next, now);
    }),

    recordOverflow: Effect.fnUntraced(function* (use, prompt, outputLimit, overflow) {
      const { window: stated, isCrowded, isGuess } = overflow;
      if (stated === undefined) yield* sharedWindow(use.route.model, 0);
      const now = yield* Clock.currentTimeMillis;
      const { window, knownWindow, scale } = estimateAt(use, now);
      // What is stated replaces what was guessed.
      const before = { window: stated === undefined ? window : knownWindow, scale };
      const after = windowAfterOverflow(before, prompt, outputLimit, overflow);
      if (isGuess) return after;

      const counted = overflow.prompt ?? overflow.promptAtLeast ?? 0;
      // The prompt had at least this many tokens, so the count can only raise the scale.
      recordScale(use, scale, Math.max(scale, moveScale(scale, prompt, counted, 1)), now);
      if (stated !== undefined) {
        record(use, { learnt: expiring(stated, TTL.learnt, now), guessed: undefined });
      } else if (!isCrowded && after.window >= MIN_KEPT_GUESS) {
        record(use, { guessed: expiring(after.window, TTL.guessed, now) });
      }
      return after;
    }),
  };
};

const isCount = (tokens: number) => tokens > 0 && Number.isFinite(tokens);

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
