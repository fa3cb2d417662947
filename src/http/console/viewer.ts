import type { HttpServerRequest } from "@effect/platform";
import { Effect, Record } from "effect";
import type { Caller } from "../../domain/caller.ts";
import type { Settings } from "../../domain/config/schema.ts";
import { settingsFor } from "../../domain/config/tenants.ts";
import type { RequestError } from "../../domain/errors.ts";
import { Config } from "../../services/config.ts";
import { authenticate } from "../transport/auth.ts";

type ViewerServices = HttpServerRequest.HttpServerRequest | Config;

/** Who is looking at the console. */
export interface Viewer extends Required<Caller> {
  /** Without what is kept for other tenants. */
  readonly settings: Settings;
  /** With no keys there is one user, who may know where the servers are. */
  readonly isOperator: boolean;
}

export const viewer: Effect.Effect<Viewer, RequestError, ViewerServices> = Effect.zipWith(
  authenticate,
  Config,
  (caller, settings) => ({
    ...caller,
    settings: settingsFor(caller.tenant)(settings),
    isOperator: Record.isEmptyReadonlyRecord(settings.apiKeys),
  }),
);

/** The rest of a URL can hold a secret. */
export const hostOf = (url: string | undefined): string | undefined => URL.parse(url ?? "")?.host;
