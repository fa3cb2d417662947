// The workloads that measure the cost of resizing and sending tools' images.
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import sharp from "sharp";
import { screenshot } from "./agents.ts";
import { type RunningGateway, withGateways } from "./gateway.ts";
import { formatNumber, gapsDuring, median, report } from "./measure.ts";
import { type Testbed, WITH_TOOLS } from "./testbed.ts";

/** Soft noise, which like a photograph neither compresses to nothing nor fills the limits. */
async function writeImage(folder: string, name: string, width: number, height: number) {
  const noise = { type: "gaussian", mean: 128, sigma: 40 } as const;
  const small = await sharp({
    create: { width: 64, height: 64, channels: 3, background: "#000", noise },
  })
    .png().toBuffer();
  const file = join(folder, `${name}.png`);
  await sharp(small).resize(width, height, { fit: "fill" }).png({
    compressionLevel: 1,
    adaptiveFiltering: true,
  }).toFile(file);
  return file;
}

const scriptForImage = (file: string) => ({ deltas: 5, call: { file } });

export const replay = ({ sluiceOnStdio, folder }: Testbed): Promise<void> =>
  withGateways([sluiceOnStdio], async ([gateway]) => {
    if (!gateway) return;
    await gateway.usage("watchImages");
    let previous_response_id: string | undefined;
    const respond = async (script: Parameters<RunningGateway["send"]>[0]) => {
      const before = await gateway.usage();
      const body = await gateway.send(script, {
        fields: { ...WITH_TOOLS, store: true, previous_response_id },
      });
      previous_response_id = /resp_\w+/.exec(body)?.[0];
      const after = await gateway.usage();
      return { jobs: after.imageJobs - before.imageJobs, cpu: after.cpu - before.cpu };
    };
    let fitting = 0;
    for (let i = 0; i < 20; i++) {
      fitting += (await respond(scriptForImage(await writeImage(folder, `${i}`, 4000, 600)))).jobs;
    }
    const { jobs, cpu } = await respond({ deltas: 5 });
    report("A turn that replays 20 large images", [
      `${jobs} image jobs, after ${fitting} to fit them`,
      `${formatNumber(cpu / 1000)} ms`,
    ], ["none", jobs === 0 && fitting > 0]);
  });

const CHAINS = 50;
const SCREENSHOTS = 20;

/** 50 chains grow to 21 screenshots each, all different, and take every turn at the same time. */
export const screenshots = ({ sluiceOnStdio, folder }: Testbed): Promise<void> =>
  withGateways(
    [{ ...sluiceOnStdio, nodeFlags: ["--max-old-space-size=1024"] }],
    async ([gateway]) => {
      if (!gateway) return;
      const takeScreenshot = async (previous_response_id: string | undefined, chain: number) => {
        const file = join(folder, `screenshot-${chain}.png`);
        writeFileSync(file, await screenshot());
        const body = await gateway.send(scriptForImage(file), {
          fields: { ...WITH_TOOLS, store: true, previous_response_id },
        });
        rmSync(file);
        if (!body.includes("[image/png")) throw new Error("A screenshot was not taken.");
        return /resp_\w+/.exec(body)?.[0];
      };
      let ids = Array.from<string | undefined>({ length: CHAINS });
      for (let turn = 0; turn <= SCREENSHOTS; turn++) {
        ids = await Promise.all(ids.map(takeScreenshot));
      }
      const peak = (await gateway.usage()).peakRss / 2 ** 20;
      report("Peak resident memory, 50 chains of 21 screenshots", [
        `${formatNumber(peak)} MiB`,
      ], ["512 MiB", peak < 512]);
    },
  );

export const gaps = ({ floor, sluiceOnStdio, folder }: Testbed): Promise<void> =>
  withGateways([floor, sluiceOnStdio], async ([baseline, gateway]) => {
    if (!baseline || !gateway) return;
    const fit = (file: string) => gateway.send(scriptForImage(file), { fields: WITH_TOOLS });
    await fit(await writeImage(folder, "warm", 3000, 3000));
    const [idle, busy, inFloor]: [Array<number>, Array<number>, Array<number>] = [[], [], []];
    for (let round = 0; round < 3; round++) {
      const files = [
        await writeImage(folder, "a", 8000, 8000),
        await writeImage(folder, "b", 8000, 8000),
      ];
      idle.push(await gapsDuring(gateway, () => Promise.resolve()));
      const fitting = Promise.all(files.map(fit));
      // The floor does no fitting, so its gaps are what the busy cores alone cause.
      const [own = NaN, others = NaN] = await Promise.all(
        [gateway, baseline].map((one) => gapsDuring(one, () => fitting)),
      );
      busy.push(own);
      inFloor.push(others);
    }
    report("p99 gap between deltas", [
      `${formatNumber(median(idle))} ms`,
      `${formatNumber(median(busy))} ms while two 64 MP images are fitted`,
      `${formatNumber(median(inFloor))} ms in the floor meanwhile`,
    ], ["20 ms more", median(busy) - median(idle) < 20]);
  });
