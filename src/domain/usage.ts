// What tenants have used, counted by day, upstream and model.
import { Array, Order, Record, Schema } from "effect";
import { abbreviate } from "./text.ts";

/** The counts, by the names that they have in the store and on the wire. */
export const COUNTS = [
  "input_tokens",
  "cached_tokens",
  "output_tokens",
  "reasoning_tokens",
  "model_calls",
  "estimated_calls",
  "tool_calls",
] as const;

export type UsageCounts = Readonly<Record<typeof COUNTS[number], number>>;

export interface UsageKey {
  /** In UTC, such as `2026-03-01`. */
  readonly day: string;
  readonly tenant: string;
  readonly upstream: string;
  readonly model: string;
}

export type UsageRow = UsageKey & UsageCounts;

/** Both days are included. With no `tenant`, it asks for everyone's usage. */
export interface UsageQuery {
  readonly from: string;
  readonly to: string;
  readonly tenant?: string;
}

export const countsOf = (count: (name: keyof UsageCounts) => number): UsageCounts =>
  Record.fromIterableWith(COUNTS, (name) => [name, count(name)]) as UsageCounts;

export const NO_COUNTS: UsageCounts = countsOf(() => 0);

export const addCounts = (a: UsageCounts, b: Partial<UsageCounts>): UsageCounts =>
  countsOf((name) => a[name] + (b[name] ?? 0));

export const totalOf = (rows: ReadonlyArray<UsageCounts>): UsageCounts =>
  rows.reduce(addCounts, NO_COUNTS);

/** The tokens that count towards `tokensPerDay`. */
export const quotaTokens = (counts: UsageCounts): number =>
  counts.input_tokens + counts.output_tokens;

export const DAY_MILLIS = 86_400_000;

export const dayOf = (millis: number): string => new Date(millis).toISOString().slice(0, 10);

/** `Date.parse` takes February 30 for a day in March, so the day is written back and compared. */
export const isDay = (text: string): boolean =>
  /^[1-9]\d{3}-\d\d-\d\d$/.test(text) && !Number.isNaN(Date.parse(text)) &&
  dayOf(Date.parse(text)) === text;

export const Day = Schema.String.pipe(
  Schema.filter(isDay, { description: "a date such as 2026-03-01" }),
);

const DEFAULT_DAYS = 30;

/** Completes a range, which by default is the 30 days that end today. */
export const rangeOf = (
  given: Partial<UsageQuery>,
  now: number,
): Pick<UsageQuery, "from" | "to"> => {
  const { to = dayOf(now) } = given;
  const { from = dayOf(Date.parse(to) - (DEFAULT_DAYS - 1) * DAY_MILLIS) } = given;
  return { from, to };
};

/** Clients may choose the names of models, so one tenant's day has room for only this many. */
export const MAX_MODELS = 100;
export const OTHER_MODELS = "(other)";

const BY_KEY = Order.struct({
  day: Order.string,
  tenant: Order.string,
  upstream: Order.string,
  model: Order.string,
});

/** Sums of usage, with one row for each key. */
export class UsageSums {
  /** By day and tenant, and then by upstream and model. */
  readonly #groups = new Map<string, Map<string, UsageRow>>();

  constructor(rows: Iterable<UsageRow> = []) {
    for (const row of rows) this.#addTo(this.#groupOf(row), row, row);
  }

  get isEmpty(): boolean {
    return this.#groups.size === 0;
  }

  /** Returns the key that the counts went to, which past `MAX_MODELS` is that of `OTHER_MODELS`. */
  add(wanted: UsageKey, counts: Partial<UsageCounts>): UsageKey {
    const group = this.#groupOf(wanted);
    const named = { ...wanted, model: abbreviate(wanted.model) };
    const hasRoom = group.size < MAX_MODELS || group.has(idOf(named));
    const key = hasRoom ? named : { ...wanted, model: OTHER_MODELS };
    this.#addTo(group, key, counts);
    return key;
  }

  /** In the order of their keys. */
  rows(query?: UsageQuery): ReadonlyArray<UsageRow> {
    const all = [...this.#groups.values()].flatMap((group) => [...group.values()]);
    return Array.sort(query ? all.filter((row) => matches(query, row)) : all, BY_KEY);
  }

  #groupOf({ day, tenant }: UsageKey): Map<string, UsageRow> {
    const group = this.#groups.get(day + tenant) ?? new Map<string, UsageRow>();
    this.#groups.set(day + tenant, group);
    return group;
  }

  #addTo(group: Map<string, UsageRow>, key: UsageKey, counts: Partial<UsageCounts>): void {
    const { day, tenant, upstream, model } = key;
    const id = idOf(key);
    const sum = addCounts(group.get(id) ?? NO_COUNTS, counts);
    group.set(id, { day, tenant, upstream, model, ...sum });
  }
}

const idOf = ({ upstream, model }: UsageKey) => JSON.stringify([upstream, model]);

const matches = ({ from, to, tenant }: UsageQuery, row: UsageKey) =>
  row.day >= from && row.day <= to && (tenant === undefined || row.tenant === tenant);

/** What `GET /v1/usage` answers, and `sluice usage --json` prints. */
export interface UsageReport extends Pick<UsageQuery, "from" | "to"> {
  readonly object: "list";
  readonly data: ReadonlyArray<UsageRow>;
  readonly total: UsageCounts;
}

export const toReport = ({ from, to }: UsageQuery, data: ReadonlyArray<UsageRow>): UsageReport => ({
  object: "list",
  from,
  to,
  data,
  total: totalOf(data),
});
