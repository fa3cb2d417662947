// Histories whose media would not fit in memory, under a heap of 1 GiB and the default limits.
import { createHash } from "node:crypto";
import { expect, test } from "vitest";
import { encodeAnswer } from "../../src/testing/scripted_upstream.ts";
import { paddedPdf, TAKES_FILES } from "../documents/support.ts";
import { answerOf, inFlightOf } from "../support/gateway.ts";
import { noise, pngChunk, withPngChunk } from "../support/images.ts";
import { latch, serveOnLoopback } from "../support/loopback.ts";
import { calling, DONE, imageBlock, startMcp } from "../support/mcp.ts";
import { imagesIn } from "../support/model.ts";
import { MiB, startWithSmallHeap } from "./support/load.ts";

const CHAINS = 50;
const SCREENSHOTS = 20;
const TEN_MINUTES = 600_000;

const range = (length) => Array.from({ length }, (_, i) => i);
const hashOf = (text) => createHash("sha1").update(text).digest("hex");

/** A model that keeps no request. `turnFor` gives its answer to each. */
async function startModelWith(turnFor) {
  const { url } = await serveOnLoopback((request, response, body) => {
    if (request.method === "GET") return response.end('{"data":[]}');
    return Promise.resolve(turnFor(body)).then((turn) => response.end(encodeAnswer("chat", turn)));
  });
  return { url: `${url}/v1` };
}

/** Holds its callers until there are `count` of them, so that all their responses are open at once. */
function barrier(count) {
  const { open, opened } = latch();
  return () => {
    if (--count === 0) open();
    return opened;
  };
}

const PICTURE = await noise(408, 408).png().toBuffer();
/** A PNG of 500 KB, with different bytes for each chain and number. */
const screenshot = (chain, n) =>
  withPngChunk(PICTURE, pngChunk("tEXt", Buffer.from(`Title\0${chain} ${n}`)));
const urlOf = (chain, n) => `data:image/png;base64,${screenshot(chain, n).toString("base64")}`;

test.each(["a tool", "the user"])(
  "50 chains, each with 20 screenshots from %s, all take one more at once",
  async (source) => {
    const mcp = await startMcp({
      shoot: ({ chain, numbers }) => ({
        content: numbers.map((n) => imageBlock(screenshot(chain, n))),
      }),
    });
    const allAsked = barrier(CHAINS);
    const sent = range(CHAINS).map(() => []);
    // The model's name says which chain it is, and which screenshots it is to take.
    const model = await startModelWith((body) => {
      const { chain, numbers, isLast } = JSON.parse(body.model);
      const mustCall = numbers !== undefined && body.messages.at(-1).content === "hi";
      const turn = mustCall ? calling(["shoot", { chain, numbers }]) : DONE;
      if (isLast) sent[chain].push(imagesIn(body).map(hashOf));
      return isLast && mustCall ? allAsked().then(() => turn) : turn;
    });
    const gateway = await startWithSmallHeap(model, {
      mcpServers: { s: { url: mcp.url, attach: true } },
    });

    const ids = [];
    for (const chain of range(CHAINS)) {
      const numbers = range(SCREENSHOTS);
      const content = numbers.map((n) => ({ type: "input_image", image_url: urlOf(chain, n) }));
      const request = source === "a tool"
        ? { model: JSON.stringify({ chain, numbers }) }
        : { model: JSON.stringify({ chain }), input: [{ role: "user", content }] };
      ids.push((await gateway.create(request)).id);
    }
    const responses = await Promise.all(ids.map((previous_response_id, chain) =>
      gateway.create({
        model: JSON.stringify({ chain, numbers: [SCREENSHOTS], isLast: true }),
        previous_response_id,
      })
    ));

    expect(responses.map(answerOf)).toEqual(Array(CHAINS).fill("Done."));
    for (const chain of range(CHAINS)) {
      const all = range(SCREENSHOTS + 1).map((n) => hashOf(urlOf(chain, n)));
      // The 21st image is one too many, so the oldest half make room for it.
      expect(sent[chain]).toEqual([all.slice(0, SCREENSHOTS), all.slice(SCREENSHOTS / 2)]);
    }
    await gateway.expectIdle();
  },
  TEN_MINUTES,
);

test(
  "a chain that holds four files of 10 MB takes ten turns in a row, and ten at once",
  async () => {
    const files = range(4).map((seed) =>
      `data:application/pdf;base64,${paddedPdf(`File ${seed}`, 10_000_000).toString("base64")}`
    );
    const sent = [];
    const [allAsked, allMeasured] = [barrier(10), barrier(10)];
    let held = NaN;
    const model = await startModelWith((body) => {
      const parts = body.messages.flatMap(({ content }) => content);
      sent.push(parts.flatMap(({ file }) => file ? files.indexOf(file.file_data) : []));
      if (body.model !== "together") return DONE;
      return allAsked().then(async () => {
        // No model call may be answered before all the readings have been taken.
        held = Math.max(held || 0, await inFlightOf(gateway));
        return allMeasured().then(() => DONE);
      });
    });
    const gateway = await startWithSmallHeap(model, {
      upstreams: { local: { ...model, ...TAKES_FILES } },
    });

    let previous_response_id;
    for (const file_data of files) {
      const input = [{
        role: "user",
        content: [{ type: "input_file", filename: "a.pdf", file_data }],
      }];
      previous_response_id = (await gateway.create({ input, previous_response_id })).id;
    }
    for (let turn = 0; turn < 10; turn++) {
      previous_response_id = (await gateway.create({ previous_response_id })).id;
    }
    const responses = await Promise.all(
      range(10).map(() => gateway.create({ model: "together", previous_response_id })),
    );

    expect(responses.map(answerOf)).toEqual(Array(10).fill("Done."));
    expect(sent.slice(4)).toEqual(Array(20).fill([0, 1, 2, 3]));
    expect(held).toBeLessThan(MiB);
    await gateway.expectIdle();
  },
  TEN_MINUTES,
);
