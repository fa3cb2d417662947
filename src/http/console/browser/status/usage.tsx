// The tenant's tokens by day and model, as a chart and as a table.
import type { VNode } from "preact";
import type { UsageReport, UsageRow } from "../../../../domain/usage.ts";
import { Badge, Collapsible, Loading, Name } from "../components.tsx";
import { formatCount, percent, plural } from "../format.ts";
import { useJson } from "../hooks.ts";

interface Report extends UsageReport {
  readonly tokens_per_day: number | null;
}

export function Usage(): VNode {
  const { value, error } = useJson<Report>("v1/usage");
  return (
    <section class="stack" aria-label="Usage">
      <h2>Usage</h2>
      {value ? <UsageCard report={value} /> : <Loading error={error} />}
    </section>
  );
}

function UsageCard({ report }: { readonly report: Report }): VNode {
  const { data, to: today, tokens_per_day: quota } = report;
  const days = daysOf(report);
  const used = tokensIn(data.filter(({ day }) => day === today));
  return (
    <div class="card stack">
      <div class="stack tight">
        <p class="row">
          <strong>
            Today: {formatCount(used)} {quota !== null && `of ${formatCount(quota)} `}tokens
          </strong>
          {quota !== null && used >= quota && <Badge tone="bad">Quota reached</Badge>}
          <span class="hint">Days end at midnight UTC.</span>
        </p>
        {quota !== null && (
          <div class={`quota ${used >= quota ? "bad" : "busy"}`} aria-hidden="true">
            <div style={{ width: percent(used, quota) }} />
          </div>
        )}
      </div>
      {data.length === 0
        ? <p class="hint">No model was called in the last {plural(days.length, "day")}.</p>
        : (
          <>
            <Chart days={days} rows={data} quota={quota} />
            <Collapsible title="The numbers by day and model">
              {() => <Table rows={data} />}
            </Collapsible>
          </>
        )}
    </div>
  );
}

const DAY_MILLIS = 86_400_000;

const daysOf = ({ from, to }: Report): ReadonlyArray<string> =>
  Array.from(
    { length: (Date.parse(to) - Date.parse(from)) / DAY_MILLIS + 1 },
    (_, i) => new Date(Date.parse(from) + i * DAY_MILLIS).toISOString().slice(0, 10),
  );

/** Input and output together, as a quota counts them. */
const tokensIn = (rows: ReadonlyArray<UsageRow>): number =>
  rows.reduce((sum, row) => sum + row.input_tokens + row.output_tokens, 0);

const DAY_FORMAT = new Intl.DateTimeFormat("en", {
  month: "short",
  day: "numeric",
  timeZone: "UTC",
});

const formatDay = (day: string): string => DAY_FORMAT.format(new Date(day));

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** More colours than this cannot be told apart. */
const MAX_SERIES = 5;

interface Series {
  readonly name: string;
  readonly rows: ReadonlyArray<UsageRow>;
}

/** One for each of the most used models, and one for all the others. */
const seriesOf = (rows: ReadonlyArray<UsageRow>): ReadonlyArray<Series> => {
  const all = [...new Set(rows.map(({ model }) => model))]
    .map((name) => ({ name, rows: rows.filter(({ model }) => model === name) }))
    .sort((a, b) => tokensIn(b.rows) - tokensIn(a.rows));
  if (all.length <= MAX_SERIES) return all;
  const rest = all.splice(MAX_SERIES - 1);
  return [...all, {
    name: plural(rest.length, "other model"),
    rows: rest.flatMap(({ rows }) => rows),
  }];
};

/** A quota far above the busiest day is left off the scale, since it would flatten every bar. */
const MAX_QUOTA_TO_PEAK = 4;

interface ChartProps {
  readonly days: ReadonlyArray<string>;
  readonly rows: ReadonlyArray<UsageRow>;
  readonly quota: number | null;
}

function Chart({ days, rows, quota }: ChartProps): VNode {
  const series = seriesOf(rows);
  const columns = days.map((day) => {
    const parts = series.map(({ rows }) => tokensIn(rows.filter((row) => row.day === day)));
    return { label: formatDay(day), parts, total: parts.reduce((a, b) => a + b) };
  });
  const peak = columns.reduce((a, b) => b.total > a.total ? b : a);
  const line = quota !== null && quota <= peak.total * MAX_QUOTA_TO_PEAK ? quota : undefined;
  const top = Math.max(peak.total, line ?? 0);
  const summary = `${plural(tokensIn(rows), "token")} in the last ${plural(days.length, "day")}. ` +
    `The busiest day was ${peak.label}, with ${formatCount(peak.total)}.`;
  return (
    <figure class="usage stack tight">
      <figcaption class="hint">{summary}</figcaption>
      <div class="plot" role="img" aria-label="Tokens by day and model. The numbers follow.">
        <div class="scale">
          {[top, top / 2, 0].map((tokens, i) => <span key={i}>{COMPACT.format(tokens)}</span>)}
        </div>
        <div class="days">
          {columns.map(({ label, parts, total }) => (
            <div key={label} class="day" title={`${label}: ${plural(total, "token")}`}>
              {parts.map((tokens, i) =>
                tokens > 0 && (
                  <div key={i} class={`series-${i}`} style={{ height: percent(tokens, top) }} />
                )
              )}
            </div>
          ))}
          {line !== undefined && <div class="limit" style={{ bottom: percent(line, top) }} />}
        </div>
        <div class="dates">
          {[0, columns.length >> 1, -1].map((i) => <span key={i}>{columns.at(i)?.label}</span>)}
        </div>
      </div>
      <ul class="series" aria-label="Tokens by model">
        {series.map(({ name, rows }, i) => (
          <li key={i} class={`series-${i}`}>
            <span>{name}</span>
            <span class="hint">{formatCount(tokensIn(rows))}</span>
          </li>
        ))}
        {line !== undefined && (
          <li class="limit">
            <span>Daily quota</span>
            <span class="hint">{formatCount(line)}</span>
          </li>
        )}
      </ul>
    </figure>
  );
}

function Table({ rows }: { readonly rows: ReadonlyArray<UsageRow> }): VNode {
  return (
    <table class="usage-table">
      <thead>
        <tr>{["Day", "Model", "Input", "Output"].map((name) => <th key={name}>{name}</th>)}</tr>
      </thead>
      <tbody>
        {rows.toSorted((a, b) => b.day.localeCompare(a.day)).map((row, i) => (
          <tr key={i}>
            <td>{formatDay(row.day)}</td>
            <td>
              <Name text={row.model} /> <span class="hint">on {row.upstream}</span>
            </td>
            <td>{formatCount(row.input_tokens)}</td>
            <td>{formatCount(row.output_tokens)}</td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
