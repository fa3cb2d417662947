// The workload that measures the cost of reading a PDF that a client attaches.
import { randomUUID } from "node:crypto";
import { pdfOf } from "../../test/support/pdfs.ts";
import { type RunningGateway, withGateways } from "./gateway.ts";
import { formatNumber, gapsDuring, median, report } from "./measure.ts";
import type { Testbed } from "./testbed.ts";

const ROUNDS = 5;
const LINE = "The tide came in over the flats, and the boats lifted one after another.\n";

/** A request with a PDF that no cache has seen. Each page has about 2,900 characters. */
const attaching = (pages: number) => {
  const pdf = pdfOf(Array.from({ length: pages }, () => `${randomUUID()}\n${LINE.repeat(40)}`));
  const file_data = `data:application/pdf;base64,${pdf.toString("base64")}`;
  const content = [{ type: "input_file", filename: "book.pdf", file_data }];
  return { fields: { input: [{ role: "user", content }] } };
};

type Request = ReturnType<typeof attaching>;

async function millisFor({ send }: RunningGateway, request: Request) {
  const start = performance.now();
  await send({ deltas: 5 }, request);
  return performance.now() - start;
}

/** In a process of its own, so that the peak of its memory is due to this size alone. */
async function measure({ sluice }: Testbed, pages: number) {
  const cost = { first: NaN, again: NaN, memory: NaN };
  await withGateways([sluice], async ([gateway]) => {
    if (!gateway) return;
    await millisFor(gateway, attaching(1));
    const { rss } = await gateway.usage();
    const [first, again]: [Array<number>, Array<number>] = [[], []];
    for (let round = 0; round < ROUNDS; round++) {
      const request = attaching(pages);
      first.push(await millisFor(gateway, request));
      if (round === 0) cost.memory = ((await gateway.usage()).peakRss - rss) / 2 ** 20;
      again.push(await millisFor(gateway, request));
    }
    Object.assign(cost, { first: median(first), again: median(again) });
  });
  report(`A PDF of ${pages} pages`, [
    `${formatNumber(cost.first)} ms`,
    `${formatNumber(cost.memory)} MiB more at the peak`,
    `${formatNumber(cost.again)} ms when it is sent again`,
  ]);
  return cost;
}

export async function documents(testbed: Testbed): Promise<void> {
  const [short, long] = [await measure(testbed, 50), await measure(testbed, 500)];
  const [time, memory] = [long.first / short.first, long.memory / short.memory];
  report("10 times the pages", [
    `${formatNumber(time)} times the time`,
    `${formatNumber(memory)} times the memory`,
  ], ["12 times", time <= 12 && memory <= 12]);

  await withGateways([testbed.sluice], async ([gateway]) => {
    if (!gateway) return;
    await millisFor(gateway, attaching(1));
    const [idle, busy]: [Array<number>, Array<number>] = [[], []];
    for (let round = 0; round < 3; round++) {
      const requests = [attaching(500), attaching(500), attaching(500)];
      idle.push(await gapsDuring(gateway, () => Promise.resolve()));
      busy.push(
        await gapsDuring(gateway, async () => {
          for (const request of requests) await millisFor(gateway, request);
        }),
      );
    }
    report("p99 gap between deltas", [
      `${formatNumber(median(idle))} ms`,
      `${formatNumber(median(busy))} ms while PDFs of 500 pages are read`,
    ], ["20 ms more", median(busy) - median(idle) < 20]);
  });
}
