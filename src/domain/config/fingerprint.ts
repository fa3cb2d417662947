import { Redacted } from "effect";
import { digest } from "../ids.ts";

/** A digest of some settings, to compare them by. Node's deep equality takes all secrets for equal. */
export const fingerprintOf = (settings: unknown): string =>
  digest(JSON.stringify([settings], function (this: Record<string, unknown>, key, json: unknown) {
    const value = this[key];
    return Redacted.isRedacted(value) ? Redacted.value(value) : json;
  }));
