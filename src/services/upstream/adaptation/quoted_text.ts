// Keeps the text that a server quotes from being read as the server's own words.
//
// Words that are in both an error and its request may be a quote. But a conversation may also be
// about the very error that it then meets. So where those words would change what Sluice does, the
// request is sent again with them misspelt. The server's own words stay as they were.
import { isDeepStrictEqual } from "node:util";
import { Effect } from "effect";
import { imageUrls } from "../../../domain/conversation/images.ts";
import { CONTEXT_OVERFLOW, type GatewayError, type UpstreamError } from "../../../domain/errors.ts";
import { readUpstreamError, withFields } from "../../../domain/protocols/errors.ts";
import type { Route } from "../../../domain/protocols/mod.ts";
import type { Profile } from "../../../domain/protocols/profile.ts";
import type { ModelRequest } from "../../../domain/protocols/protocol.ts";
import { isFinal } from "../../../domain/protocols/refusals/final.ts";
import { mentionsSize } from "../../../domain/protocols/refusals/guess_overflow.ts";
import {
  guessImageLimits,
  isImageRefusal,
  statedImageLimits,
} from "../../../domain/protocols/refusals/images.ts";
import { isModelOutputError } from "../../../domain/protocols/refusals/model_output.ts";
import { misspellQuotes } from "../../../domain/protocols/refusals/quotes.ts";
import { hintedSteps, statedSteps } from "../../../domain/protocols/refusals/steps.ts";
import { wordingOf } from "../../../domain/protocols/refusals/wording.ts";
import { runCooperatively } from "../../fibers.ts";
import { isRefusal, isSameError, type Refusal } from "./recovery.ts";
import type { Trial } from "./trials.ts";

/** For one model call, which may be refused many times in the search for an adaptation. */
const MAX_PROBES = 3;

type Unread = Omit<Refusal, "wording">;

/** Reads the refusals of one model call. Each keeps its message, which the client may be shown. */
export const makeRefusalReader = (
  route: Route,
  trial: (profile: Profile) => Trial,
): (refusal: Unread) => Effect.Effect<Refusal, GatewayError> => {
  const probed: Array<readonly [UpstreamError, Reading]> = [];
  let probes = 0;

  const read: (refusal: Unread) => Effect.Effect<Reading, GatewayError> = Effect.fnUntraced(
    function* (refusal: Unread) {
      const { error, request, profile } = refusal;
      const asItIs: Reading = { error, wording: wordingOf(error, route.model) };
      if (!isRefusal(error) || error.overflow?.isSilent) return asItIs;
      const earlier = probed.find(([other]) => isSameError(other, error));
      if (earlier) return earlier[1];

      const misspelt = yield* misspellIn(asItIs.wording, request);
      const meaning = (wording: string) => meaningOf(wording, refusal, route);
      if (!misspelt || isDeepStrictEqual(meaning(asItIs.wording), meaning(misspelt.wording))) {
        return asItIs;
      }
      const unconfirmed = withoutOverflow(error, misspelt.wording);
      if (++probes > MAX_PROBES) return unconfirmed;

      const probe = withoutHostedTools(misspelt.request);
      const reading = yield* trial(profile)(probe).pipe(
        Effect.as(unconfirmed),
        // The probe's error stands for the first one, but it may quote another part of the request.
        Effect.catchTag(
          "UpstreamError",
          (error) => Effect.map(read({ ...refusal, error, request: probe }), asConfirmed),
        ),
      );
      // A server that was busy has not answered the question.
      if (isRefusal(reading.error)) probed.push([error, reading]);
      return reading;
    },
  );

  return (refusal) =>
    Effect.map(read(refusal), ({ error, ...reading }) => ({
      ...refusal,
      ...reading,
      error: withFields(error, { message: refusal.error.message }),
    }));
};

type Reading = Pick<Refusal, "error" | "wording" | "mayBeChance">;

const asConfirmed = ({ error, ...reading }: Reading): Reading => ({
  ...reading,
  error: withFields(error, {
    overflow: error.overflow && { ...error.overflow, isConfirmed: true },
  }),
});

/** The server took the misspelt request, so it refused the words themselves, or failed by chance. */
const withoutOverflow = (error: UpstreamError, wording: string): Reading => {
  const code = error.code === CONTEXT_OVERFLOW ? "upstream_error" : error.code;
  return { error: withFields(error, { code, overflow: undefined }), wording, mayBeChance: true };
};

/** An answer to a probe is thrown away, so it must not set one of the server's own tools going. */
const withoutHostedTools = (request: ModelRequest): ModelRequest =>
  request.hostedTools.length === 0 ? request : { ...request, hostedTools: [], choice: undefined };

/** The client's `input` is left out, since the context has what is sent of it. */
const misspellIn = (wording: string, call: ModelRequest) =>
  runCooperatively(() =>
    misspellQuotes<ModelRequest>(wording, {
      ...call,
      request: { ...call.request, input: undefined },
    })
  );

const overflowIn = (wording: string, { status }: UpstreamError) =>
  readUpstreamError(wording, { status }).overflow;

/** All that a wording can decide, beyond the order in which adaptations are tried. */
const meaningOf = (wording: string, { error, request, profile }: Unread, route: Route) => {
  const sent = { urls: imageUrls(request.context), limits: { ...route.images, ...profile.images } };
  return [
    overflowIn(wording, error),
    mentionsSize(wording),
    isFinal(error, wording),
    isModelOutputError(error, wording),
    statedSteps(wording, request),
    hintedSteps(wording, request).filter(({ holdsFor }) => holdsFor === "tenant"),
    statedImageLimits(wording, sent),
    isImageRefusal(error, wording, sent.urls) && [guessImageLimits(error, wording, sent)],
  ];
};

/**
 * For an overflow that was not probed, such as one that came after the answer had begun. If it may
 * be a quote, it is reason to shorten this prompt and no other.
 */
export const unlessQuoted = Effect.fnUntraced(function* (
  error: UpstreamError,
  request: ModelRequest,
): Effect.fn.Return<UpstreamError> {
  const { message, overflow } = error;
  if (overflow?.isConfirmed || overflow?.isSilent) return error;
  const misspelt = yield* misspellIn(message, request);
  const isOwn = !misspelt ||
    isDeepStrictEqual(overflowIn(message, error), overflowIn(misspelt.wording, error));
  return isOwn ? error : withFields(error, { overflow: { isGuess: true, mayBeQuote: true } });
});
