import sharp from "sharp";
import { describe, expect, test } from "vitest";
import { itemsOf, startWithModel } from "../support/gateway.ts";
import { blankPng, noise, solid } from "../support/images.ts";
import { calling, DONE, imageBlock, startWithTools, thenAnswer } from "../support/mcp.ts";
import { APIS, imagesIn, raw, refusal, resultsIn } from "../support/model.ts";

const USER = { role: "user", content: "hi" };
const png = (width, height, colour) => solid(width, height, colour).png().toBuffer();
const dataUrl = (bytes, type = "image/png") => `data:${type};base64,${bytes.toString("base64")}`;
const bytesOf = (url) => Buffer.from(url.split(",")[1], "base64");
const shapeOf = async (url) => {
  const { format, width, height } = await sharp(bytesOf(url)).metadata();
  expect(url.startsWith(`data:image/${format};`)).toBe(true);
  return `${format} ${width}x${height}`;
};
const shapesIn = (body) => Promise.all(imagesIn(body).map(shapeOf));
const distinctImages = (count) =>
  Promise.all(Array.from({ length: count }, (_, i) => png(40 + i, 40)));
const widthsIn = async (body) =>
  (await shapesIn(body)).map((shape) => Number(/\d+/.exec(shape)[0]) - 40);

/** A client's own screenshots, one for each turn. */
const screenshots = (urls) => [
  USER,
  ...urls.flatMap((image_url, i) => [
    { type: "function_call", call_id: `c${i}`, name: "shot", arguments: "{}" },
    {
      type: "function_call_output",
      call_id: `c${i}`,
      output: [{ type: "input_image", image_url }],
    },
  ]),
];

/** What the model is sent after a tool returns `result`. */
async function afterTool(result, config = {}) {
  const { gateway, model } = await startWithTools(
    [calling("get"), DONE],
    { get: () => result },
    config,
  );
  const [item] = itemsOf((await gateway.stream()).response, "mcp_call");
  return { gateway, item, sent: model.requests[1], text: resultsIn(model.requests[1])[0] };
}

describe.each(APIS)("over a %s upstream", (api) => {
  test("a 4K screenshot reaches the model fitted, with both sizes, and the client gets the original", async () => {
    const original = await png(3840, 2160);
    const { sent, text, item } = await afterTool(
      { content: [imageBlock(original, "image/jpeg")] },
      { api },
    );
    expect(await shapesIn(sent)).toEqual(["png 2000x1125"]);
    expect(text).toContain("from 3840×2160 to 2000×1125");
    const http = await fetch(/^\[image\/png, .*\]\((.*)\)$/.exec(item.output)[1]);
    expect(Buffer.from(await http.arrayBuffer()).equals(original)).toBe(true);
  });

  test("a client's own screenshot is fitted to the same bytes on every turn", async () => {
    const { gateway, model } = await startWithModel(() => DONE, { api });
    const input = screenshots([dataUrl(await png(3840, 2160))]);
    await gateway.stream({ input });
    await gateway.stream({ input });
    expect(await shapesIn(model.requests[0])).toEqual(["png 2000x1125"]);
    expect(model.requests[1]).toEqual(model.requests[0]);
  });

  test("a model without vision gets notes", async () => {
    const image = await png(64, 64);
    const { gateway, model } = await startWithTools([calling("get"), DONE], {
      get: () => ({ content: [imageBlock(image)] }),
    }, { api, upstream: { vision: false } });
    await gateway.stream({ input: screenshots([dataUrl(image)]) });
    expect(imagesIn(model.requests[1])).toEqual([]);
    expect(resultsIn(model.requests[1])).toEqual(
      Array(2).fill(expect.stringContaining("cannot see images")),
    );
  });
});

test("each bad block becomes a note, and the other blocks are kept", async () => {
  const good = await png(64, 64);
  const content = [
    imageBlock(good.subarray(0, -20)),
    imageBlock(blankPng(9000, 9000)),
    { type: "image", mimeType: "image/png", data: "not base64!" },
    imageBlock(Buffer.from("plain words")),
    { type: "resource", resource: { uri: "u:1", blob: good.toString("base64") } },
    imageBlock(await solid(48, 48).tiff().toBuffer(), "image/tiff"),
    imageBlock(await solid(50, 50).webp().toBuffer(), "image/webp"),
  ];
  const { sent, text, gateway } = await afterTool({ content });
  expect(await shapesIn(sent)).toEqual(["png 64x64", "png 48x48", "png 50x50"]);
  expect(text).toMatch(/truncated[^]*9000×9000[^]*not valid base64[^]*no format/);
  expect(gateway.logs.join()).toMatch(/MCP server 's' returned 4 block/);
});

test("500 empty blocks give 4 notes and a summary", async () => {
  const { text } = await afterTool({
    content: Array(500).fill({ type: "image", mimeType: "image/png", data: "" }),
  });
  expect(text.split("\n")).toEqual([
    ...Array(4).fill("[Left out: an image has no data.]"),
    "[496 more blocks were left out.]",
  ]);
});

test("thousands of junk blocks do not crowd out a good image", async () => {
  const { sent } = await afterTool({
    content: [...Array(3000).fill(imageBlock(Buffer.from("junk"))), imageBlock(await png(64, 64))],
  });
  expect(await shapesIn(sent)).toEqual(["png 64x64"]);
});

test("of one result's many images, the model gets the first 20 and the client all", async () => {
  const { sent, text, item } = await afterTool({
    content: (await distinctImages(26)).map((image) => imageBlock(image)),
  });
  expect(await widthsIn(sent)).toEqual([...Array(20).keys()]);
  expect(text).toMatch(/takes 20 images at once[^]*2 more blocks/);
  expect(item.output.split("\n")).toHaveLength(26);
});

test("SVG goes as text, and audio as a note", async () => {
  const svg = '<?xml version="1.0"?><svg/>';
  const audio = { type: "audio", mimeType: "audio/wav", data: btoa("RIFF\x04\0\0\0WAVE") };
  const { sent, text } = await afterTool({
    content: [imageBlock(Buffer.from(svg), "image/svg+xml"), audio],
  });
  expect(imagesIn(sent)).toEqual([]);
  expect(text).toContain(svg);
  expect(text).toMatch(/File media_\w+ \(audio\/wav, 12 bytes\)/);
});

test.each([
  [
    "mirrored in structuredContent",
    (block) => ({ content: [block], structuredContent: { content: [block] } }),
  ],
  [
    "only in structuredContent",
    (block) => ({ content: [], structuredContent: { shot: block.data } }),
  ],
  [
    "in JSON with escapes",
    (block) => ({
      content: [{
        type: "text",
        text: `{"a":"x\\n${block.data.replaceAll("/", "\\/").replaceAll("+", "\\u002B")}"}`,
      }],
    }),
  ],
  [
    "in URL-safe base64",
    (block) => ({
      content: [{
        type: "text",
        text: `Image: ${Buffer.from(block.data, "base64").toString("base64url")}`,
      }],
    }),
  ],
  [
    "between markers",
    (block) => ({ content: [{ type: "text", text: `---IMAGE---${block.data}---END---` }] }),
  ],
  ["inside text", (block) => ({
    content: [{ type: "text", text: `See ![x](data:image/png;base64,${block.data}) here` }],
  })],
])("an image %s reaches the model once, and never as text", async (_, wrap) => {
  const block = imageBlock(await noise(64, 64).png().toBuffer());
  const { sent, text } = await afterTool(wrap(block));
  expect(imagesIn(sent)).toEqual([`data:image/png;base64,${block.data}`]);
  expect(text.length).toBeLessThan(200);
});

describe("the images of one request", () => {
  test("lose their oldest half at once, so that most requests keep the prefix", async () => {
    const urls = (await distinctImages(32)).map((image) => dataUrl(image));
    const { gateway, model } = await startWithModel(() => DONE);
    for (let turns = 19; turns <= 32; turns++) {
      await gateway.create({ input: screenshots(urls.slice(0, turns)) });
    }

    expect(model.requests.map((body) => imagesIn(body).length)).toEqual([
      19,
      20,
      11,
      12,
      13,
      14,
      15,
      16,
      17,
      18,
      19,
      20,
      11,
      12,
    ]);
    expect(imagesIn(model.requests[2])).toEqual(urls.slice(10, 21));
    const texts = model.requests.map(({ messages }) => JSON.stringify(messages).slice(0, -1));
    expect(texts.slice(1).filter((text, i) => !text.startsWith(texts[i]))).toHaveLength(2);
  });

  test("are limited between the rounds of one response, by their size too", async () => {
    let seed = 0;
    const get = async () => ({
      content: [imageBlock(await noise(100, 100, seed++).png().toBuffer())],
    });
    const script = [...Array(4).fill(calling("get")), DONE];
    const { gateway, model } = await startWithTools(script, { get }, {
      upstream: { images: { maxTotalSize: 100_000 } },
    });
    await gateway.stream();
    expect(model.requests.map((body) => imagesIn(body).length)).toEqual([0, 1, 2, 2, 2]);
  });
});

describe("an upstream that refuses", () => {
  /** Sends the same images twice. Only the first time may cost more than one request. */
  async function adapts(urls, judge, upstream = {}) {
    const { gateway, model } = await startWithModel((body) => (response) => {
      void judge(body).then((refused) => {
        const { status, body: text } = refused ||
          { status: 200, body: '{"choices":[{"message":{"content":"ok"}}]}' };
        response.writeHead(status).end(text);
      });
    }, { upstream });
    await gateway.create({ input: screenshots(urls) });
    const { length } = model.requests;
    await gateway.create({ input: screenshots(urls) });
    expect([length > 1, model.requests.length]).toEqual([true, length + 1]);
    return model.requests.at(-1);
  }

  test.each([
    [refusal(400, "At most 4 image(s) may be provided in one request."), [2, 3, 4]],
    [raw({ error: { message: "At most 4 image(s) may be provided" } }), [2, 3, 4]],
    [refusal(400, "Invalid image request"), [3, 4]],
    [{ status: 413, body: "<html>Too large</html>" }, [3, 4]],
  ])("too many images is sent the newest (%#)", async (refused, widths) => {
    const urls = (await distinctImages(5)).map((image) => dataUrl(image));
    expect(await widthsIn(await adapts(urls, async (body) => imagesIn(body).length > 4 && refused)))
      .toEqual(widths);
  });

  test("all images is sent notes", async () => {
    const sent = await adapts(
      [dataUrl(await png(64, 64))],
      async (body) =>
        imagesIn(body).length > 0 &&
        refusal(500, "image input is not supported - hint: provide the mmproj"),
    );
    expect(resultsIn(sent)[0]).toContain("cannot see images");
  });

  test("WebP, though its config allows it, is sent PNG", async () => {
    const webp = dataUrl(await solid(64, 64).webp().toBuffer(), "image/webp");
    const sent = await adapts(
      [webp],
      async (body) =>
        imagesIn(body).includes(webp) && refusal(400, "Failed to load image or audio file"),
      { images: { webp: true } },
    );
    expect(await shapesIn(sent)).toEqual(["png 64x64"]);
  });

  test.each([["image dimensions exceed max allowed size: 1024 pixels", "png 1024x512"], [
    "Image is too large",
    "png 1000x500",
  ]])("a size (%s) is sent a smaller one", async (message, shape) => {
    const sent = await adapts(
      [dataUrl(await png(1600, 800))],
      async (body) => (await shapesIn(body))[0] === "png 1600x800" && refusal(400, message),
    );
    expect(await shapesIn(sent)).toEqual([shape]);
  });

  test("one image is sent the others", async () => {
    const urls = (await distinctImages(3)).map((image) => dataUrl(image));
    const sent = await adapts(
      urls,
      async (body) => imagesIn(body).includes(urls[1]) && refusal(400, "Could not process image"),
    );
    expect(await widthsIn(sent)).toEqual([0, 2]);
    expect(resultsIn(sent)[1]).toContain("refused it");
  });

  test("a tool's image mid-response does not run the tool again", async () => {
    const image = await png(64, 64);
    const script = (body) =>
      imagesIn(body).length > 0
        ? refusal(400, "This model does not support images")
        : thenAnswer(calling("get"))(body);
    const { gateway, mcp } = await startWithTools(script, {
      get: () => ({ content: [imageBlock(image)] }),
    });
    expect([(await gateway.stream()).response.status, mcp.calls.length]).toEqual(["completed", 1]);
  });

  test.each([
    [
      "an image URL",
      ["https://images.example/a.png"],
      refusal(400, "This server does not support image URLs. Send base64."),
    ],
    ["by chance", undefined, refusal(500, "CUDA out of memory in vision encoder")],
    ["while it is down", undefined, refusal(502, "The container image is not ready"), 2],
    ["for a timeout", undefined, refusal(500, "llama-vision: context deadline exceeded")],
    ["one image's format", undefined, refusal(400, "The format of this image is not supported")],
  ])("%s does not remove images from later requests", async (_, remote, refused, times = 1) => {
    const urls = [...await distinctImages(2), await png(1600, 800)].map((image) => dataUrl(image));
    const { gateway, model } = await startWithModel((_, position) =>
      position < times ? refused : DONE
    );
    await (await gateway.post({ model: "llama-vision", input: screenshots(remote ?? urls) }))
      .text();
    await gateway.create({ model: "llama-vision", input: screenshots(urls) });
    expect(imagesIn(model.requests.at(-1))).toEqual(urls);
  });

  test("an address that it cannot fetch has its error passed on", async () => {
    const { gateway } = await startWithModel(() => refusal(400, "Error while downloading image"));
    expect(
      (await gateway.refused({ input: screenshots(["https://images.example/a.png"]) })).message,
    ).toContain("downloading");
  });
});

test("a function output that is a data URL is an image", async () => {
  const { gateway, model } = await startWithModel([DONE]);
  const input = screenshots([""]);
  input[2].output = dataUrl(await png(4000, 1000));
  await gateway.stream({ input });
  expect(await shapesIn(model.requests[0])).toEqual(["png 2000x500"]);
});
