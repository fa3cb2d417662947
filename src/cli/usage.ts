import { existsSync } from "node:fs";
import { Clock, Effect, Either } from "effect";
import type { StoreLocation } from "../domain/config/fields.ts";
import { ConfigError } from "../domain/errors.ts";
import { quote } from "../domain/text.ts";
import {
  COUNTS,
  isDay,
  rangeOf,
  toReport,
  type UsageCounts,
  type UsageReport,
  UsageSums,
} from "../domain/usage.ts";
import { readStoredUsage } from "../services/store/sql/sql_store.ts";
import { loadConfig } from "./config/load.ts";
import { ExitCode } from "./exit_code.ts";
import type { UsageFlags } from "./flags.ts";
import { escapeInvisible } from "./sanitize.ts";
import { type Screen, withScreen } from "./screen.ts";
import type { CommandEffect } from "./startup.ts";

/** `sluice usage`: prints what the store holds of every tenant's usage. */
export const usage = (flags: UsageFlags): CommandEffect<ExitCode> =>
  withScreen((screen) =>
    Effect.flatMap(
      loadConfig(flags, process.env, "store"),
      ({ settings }) => Effect.scoped(print(flags, settings.store, screen)),
    )
  );

const print = Effect.fnUntraced(
  function* (flags: UsageFlags, store: StoreLocation, screen: Screen) {
    const query = {
      ...yield* checkRange(flags, yield* Clock.currentTimeMillis),
      tenant: flags.tenant,
    };
    yield* checkStore(store);
    const report = toReport(query, new UsageSums(yield* readStoredUsage(store, query)).rows());
    if (flags.json) screen.print(`${escapeInvisible(JSON.stringify(report))}\n`);
    else if (report.data.length > 0) screen.print(toTable(report));
    else {
      const whose = flags.tenant === undefined ? "" : ` by ${quote(flags.tenant)}`;
      screen.note(escapeInvisible(`There is no usage${whose} from ${query.from} to ${query.to}.`));
    }
    return ExitCode.ok;
  },
);

const refuse = (message: string) => Either.left(new ConfigError({ message }));

const checkRange = (flags: UsageFlags, now: number) => {
  for (const name of ["from", "to"] as const) {
    const day = flags[name];
    if (day !== undefined && !isDay(day)) {
      return refuse(`--${name}: expected a date such as 2026-03-01, but got ${quote(day)}.`);
    }
  }
  const { from, to } = rangeOf(flags, now);
  return from > to
    ? refuse(`--from: ${from} is after the last day, ${to}.`)
    : Either.right({ from, to });
};

const checkStore = (store: StoreLocation): Either.Either<void, ConfigError> => {
  if (store._tag === "Memory") {
    return refuse(
      "store: a store in memory cannot be read from outside its process. Ask GET /v1/usage, or " +
        "give this command and sluice serve the same SQLite file or PostgreSQL database.",
    );
  }
  return store._tag === "Sqlite" && !existsSync(store.path)
    ? refuse(
      `store: ${store.path} does not exist. Give this command the same --config or --store as ` +
        "sluice serve.",
    )
    : Either.void;
};

const NAME_COLUMNS = ["DAY", "TENANT", "UPSTREAM", "MODEL"];

const COUNT_COLUMNS: Record<keyof UsageCounts, string> = {
  input_tokens: "INPUT",
  cached_tokens: "CACHED",
  output_tokens: "OUTPUT",
  reasoning_tokens: "REASONING",
  model_calls: "CALLS",
  estimated_calls: "ESTIMATED",
  tool_calls: "TOOLS",
};

const toTable = ({ data, total }: UsageReport): string => {
  const numbers = (counts: UsageCounts) =>
    COUNTS.map((name) => counts[name].toLocaleString("en-US"));
  const header = [...NAME_COLUMNS, ...COUNTS.map((name) => COUNT_COLUMNS[name])];
  const lines = [
    header,
    ...data.map((row) => [
      ...[row.day, row.tenant, row.upstream, row.model].map(escapeInvisible),
      ...numbers(row),
    ]),
    ["Total", "", "", "", ...numbers(total)],
  ];
  const widths = header.map((_, column) =>
    lines.reduce((width, cells) => Math.max(width, cells[column]?.length ?? 0), 0)
  );
  const pad = (cell: string, column: number) =>
    cell[column < NAME_COLUMNS.length ? "padEnd" : "padStart"](widths[column] ?? 0);
  return lines.map((cells) => `${cells.map(pad).join("  ")}\n`).join("");
};
