// How long one very large message keeps the main thread from all other streams.
import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import sharp from "sharp";
import { type GatewaySpec, type RunningGateway, withGateways } from "./gateway.ts";
import { formatNumber, median, report } from "./measure.ts";
import { type Testbed, WITH_TOOLS } from "./testbed.ts";

const TARGET = 50;

/** Noise does not compress, so the base64 of this PNG takes 40 MB. */
const largeImage = () => {
  const raw = { width: 3160, height: 3160, channels: 3 } as const;
  return sharp(randomBytes(raw.width * raw.height * raw.channels), { raw })
    .png({ compressionLevel: 0 }).toBuffer();
};

type Send = (gateway: RunningGateway, image: Buffer) => Promise<string>;

const measurePauses = (name: string, spec: GatewaySpec, send: Send) =>
  withGateways([spec], async ([gateway]) => {
    if (!gateway) return;
    const longest: Array<number> = [];
    // The first request also loads libraries, so it does not count.
    for (let round = -1; round < 5; round++) {
      const image = await largeImage();
      await gateway.usage("watchPauses");
      await send(gateway, image);
      if (round >= 0) longest.push((await gateway.usage()).longestPause);
    }
    const figures = [median(longest), Math.max(...longest)].map(formatNumber);
    report(`Longest pause for ${name}`, [`${figures.join(" ms, and at worst ")} ms`], [
      `${TARGET} ms`,
      median(longest) <= TARGET,
    ]);
  });

export async function pauses({ sluice, sluiceOnStdio, folder }: Testbed): Promise<void> {
  const inRequest = (store: boolean): Send => ({ send }, image) => {
    const image_url = `data:image/png;base64,${image.toString("base64")}`;
    const input = [{ role: "user", content: [{ type: "input_image", image_url }] }];
    return send({ deltas: 5 }, { fields: { input, store } });
  };
  const fromTool: Send = async ({ send }, image) => {
    const file = join(folder, "large.png");
    writeFileSync(file, image);
    const body = await send({ deltas: 5, call: { file } }, { fields: WITH_TOOLS });
    if (!body.includes("[image/png")) throw new Error("The tool's image did not arrive.");
    return body;
  };
  const inLaterTurn: Send = async (gateway, image) => {
    const previous_response_id = /resp_\w+/.exec(await inRequest(true)(gateway, image))?.[0];
    await gateway.usage();
    return gateway.send({ deltas: 5 }, { fields: { previous_response_id } });
  };
  const asText: Send = ({ send }) =>
    send({ deltas: 5 }, { fields: { input: "".padEnd(40e6, 'A line of "text".\n') } });
  const ofCall = (call: object): Send => ({ send }) =>
    send({ deltas: 5, call }, { fields: WITH_TOOLS });
  await measurePauses("a 40 MB image in a request", sluice, inRequest(false));
  await measurePauses("a 40 MB image in a stored request", sluice, inRequest(true));
  await measurePauses("a 40 MB image in an earlier turn", sluice, inLaterTurn);
  await measurePauses("a 40 MB image from a tool over stdio", sluiceOnStdio, fromTool);
  await measurePauses("a 40 MB image from a tool over HTTP", sluice, fromTool);
  await measurePauses("40 MB of text in a request", sluice, asText);
  await measurePauses("40 MB of text from a tool", sluice, ofCall({ size: 40e6 }));
  await measurePauses("40 MB of structuredContent", sluice, ofCall({ rows: 100_000 }));
}
