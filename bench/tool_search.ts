// Measures how many of the right tools a search finds, and how long it takes. See
// docs/performance.md.
import { join } from "node:path";
import { rankTools, type SearchableTool } from "../src/domain/tools/search/ranking.ts";
import { formatNumber, median, quantile, report } from "./speed/measure.ts";
import { plainBm25 } from "./tool_search/plain_bm25.ts";
import { readDataSet, recall, type Retriever, toolsOf } from "./tool_search/recall.ts";

const TARGET = 60;

const root = process.env.SLUICE_TEST_DATA;
if (root === undefined) {
  console.error("Set SLUICE_TEST_DATA to the folder that holds tool_search/livemcpbench.json");
  process.exit(1);
}
const { servers, tasks } = readDataSet(join(root, "tool_search", "livemcpbench.json"));
const halves = [0, 1].map((half) => tasks.filter((_, i) => i % 2 === half));

const recallAt = (limit: number, retrieve: Retriever): string => {
  const [all, odd, even] = [tasks, ...halves].map((some) =>
    recall(some, retrieve, limit).toFixed(1)
  );
  return `at ${limit}: ${all ?? ""}% (odd tasks ${odd ?? ""}%, even tasks ${even ?? ""}%)`;
};

const milliseconds = (tools: ReadonlyArray<SearchableTool>, query: string): number => {
  const start = performance.now();
  rankTools(tools, query);
  return performance.now() - start;
};

/** The same tools, as a search finds them in a new listing, of which nothing is cached. */
const relisted = (tools: ReadonlyArray<SearchableTool>) =>
  tools.map((tool) => ({ ...tool, parameters: { ...tool.parameters } }));

const queries = tasks.flatMap(({ searches }) => searches.map(({ query }) => query));
const described = toolsOf(servers, { describeServers: true });
const times = queries.map((query) => milliseconds(described, query));
const uncached = queries.map((query) => milliseconds(relisted(described), query));
report(`${queries.length} searches of ${described.length} tools`, [
  `the first ${formatNumber(times[0] ?? NaN)} ms`,
  `median ${formatNumber(median(times))} ms`,
  `p95 ${formatNumber(quantile(times, 0.95))} ms`,
  `median for a new listing ${formatNumber(median(uncached))} ms`,
]);

for (const describeServers of [true, false]) {
  const tools = toolsOf(servers, { describeServers });
  const sluice: Retriever = ({ query }) => rankTools(tools, query).map(({ name }) => name);
  const variant = `${describeServers ? "with" : "without"} server descriptions`;
  report(`Sluice, ${variant}`, [5, 3].map((limit) => recallAt(limit, sluice)), [
    `${TARGET}% at 5`,
    recall(tasks, sluice, 5) >= TARGET,
  ]);
  report(`Plain BM25, ${variant}`, [5, 3].map((limit) => recallAt(limit, plainBm25(tools))));
}
report("The recorded embedding retriever", [recallAt(3, ({ embeddingHits }) => embeddingHits)]);

/** Words that all differ, so that each has to be stemmed. */
const words = (from: number, count: number) =>
  Array.from({ length: count }, (_, i) => `w${(from + i).toString(36)}`).join(" ");

for (const count of [200, 2000]) {
  const tools = Array.from({ length: count }, (_, i): SearchableTool => {
    const description = words(i * 5000, 5000);
    const properties = Object.fromEntries(
      words(i * 100, 100).split(" ").map((name) => [name, { description }]),
    );
    return { name: `t${i}`, alias: `t${i}`, description, parameters: { properties } };
  });
  const query = words(0, 100_000);
  const time = median([1, 2, 3].map(() => milliseconds(relisted(tools), query)));
  report(`${count} huge tools and a huge query`, [`${formatNumber(time)} ms`]);
}
