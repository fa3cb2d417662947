import type { Settings } from "../../domain/config/schema.ts";
import { type CheckResult, fail } from "./result.ts";

/** The result for a store that could not be opened, or failed its ping. */
export const storeFailure = (store: Settings["store"], message: string): CheckResult => ({
  ...fail(
    message.replace(/^store: /, ""),
    store._tag === "Postgres"
      ? "Start PostgreSQL, or correct the URL's host, database, user or password."
      : "Name a file that this user can write, as in --store sqlite:sluice.db.",
  ),
  forTenant: { message: "It cannot be read or written." },
});
