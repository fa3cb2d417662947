// Files as clients and tools send them, and ways to see what the model got.
import sharp from "sharp";
import { prose, turnsIn } from "../context/strict_model.ts";
import { imagesIn } from "../support/model.ts";
import { pdfOf } from "../support/pdfs.ts";

export const SCAN = { scan: true };

export const inputFile = (filename, content, type = "application/octet-stream") => ({
  type: "input_file",
  filename,
  file_data: `data:${type};base64,${Buffer.from(content).toString("base64")}`,
});

export const attaching = (...parts) => ({
  role: "user",
  content: [...parts, { type: "input_text", text: "What does it say?" }],
});

/** A call to a client's function, and its output. */
export const clientResult = (output, call_id = "c") => [
  { type: "function_call", call_id, name: "read", arguments: "{}" },
  { type: "function_call_output", call_id, output },
];

export const resource = (name, content, mimeType = "application/octet-stream") => ({
  type: "resource",
  resource: {
    uri: `file:///home/${encodeURIComponent(name)}`,
    mimeType,
    blob: Buffer.from(content).toString("base64"),
  },
});

/** Each page has about 400 tokens, and starts with a word of its own, such as `marker7x`. */
export const longPdf = (pages, word = "marker") =>
  pdfOf(Array.from(
    { length: pages },
    (_, i) =>
      [`${word}${i + 1}x`, ...Array.from({ length: 20 }, (_, j) => prose(20, i + j))].join("\n"),
  ));

/** A turn that calls `read_tool_output`. */
export const reading = (args) => ({ calls: [{ name: "read_tool_output", arguments: args }] });

export const lastText = (body) => turnsIn(body).at(-1).text;

export const sizesOfImagesIn = (body) =>
  Promise.all(
    imagesIn(body).map(async (url) => {
      const { width, height } = await sharp(Buffer.from(url.split(",")[1], "base64")).metadata();
      return [width, height];
    }),
  );

/** The file parts in an upstream request of either protocol. */
export const filesIn = (body) =>
  (body.messages ?? body.input).flatMap(({ content, output }) => content ?? output ?? [])
    .filter(({ type }) => type === "file" || type === "input_file")
    .map(({ type, file, ...fields }) => file ?? fields);

/** A PDF of exactly `size` bytes, which white space makes up. */
export function paddedPdf(text, size) {
  const padded = (length) => pdfOf([text], " ".repeat(length));
  const overhead = padded(size - 1000).length - (size - 1000);
  return padded(size - overhead);
}

/** The config of an upstream that is sent files as they are. */
export const TAKES_FILES = { files: { whole: true, maxTotalSize: "1 GiB" } };
