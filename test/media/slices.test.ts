import { expect, test } from "vitest";
import { parseJson } from "../../src/domain/json.ts";
import { decodeExactBase64 } from "../../src/domain/media/base64.ts";
import { encodeFile, extractFiles } from "../../src/domain/media/inline_files.ts";
import { concatInSlices, runSliced, SLICE, toUtf8InSlices } from "../../src/domain/slices.ts";
import { noiseBytes } from "../support/images.ts";

test.each([0, 1, 2, 3, SLICE / 4 * 3, SLICE * 3 + 1])("base64 of %i bytes is decoded", (size) => {
  const bytes = noiseBytes(size, 1);
  expect(bytes.equals(runSliced(decodeExactBase64(bytes.toString("base64"))))).toBe(true);
});

test.each(["AA==", "AA-_", "AA\r\n", "AAA\u0141"])(
  "%j at the end of a slice is not exact",
  (bad) => {
    const text = `${"A".repeat(SLICE - 4)}${bad}AAAA`;
    expect(runSliced(decodeExactBase64(text))).toBeUndefined();
  },
);

test.each(["", "a", "\ud83d", "\ude00é"])("text is encoded whole after %j", (start) => {
  const text = start + "😀".repeat(SLICE);
  expect(Buffer.from(text).equals(runSliced(toUtf8InSlices(text)))).toBe(true);
});

test("only large work pauses", () => {
  const pausesFor = (size) =>
    [
      decodeExactBase64("A".repeat(size)),
      toUtf8InSlices("A".repeat(size)),
      concatInSlices(Array(size / 1024).fill(Buffer.alloc(1024))),
    ].map((work) => [...work].length);
  expect([pausesFor(SLICE), pausesFor(4 * SLICE)]).toEqual([[0, 0, 0], [3, 3, 3]]);
});

test("files are taken out of JSON, and all else stays as it was written", () => {
  const [image_url, base64] = ["data:image/png;base64,", ""].map((prefix, seed) =>
    prefix + noiseBytes(900, seed).toString("base64")
  );
  const result = '"$&" is no file.\n'.repeat(100);
  const id = parseJson("7301234567890123457");
  const { json, files } = extractFiles([{ image_url }, { result, id }, { base64 }]);
  const [first, second] = [...files.keys()].map((id) => `sluice-media:${id}`);
  expect([...files.values()].map(encodeFile)).toEqual([image_url, base64]);
  expect(parseJson(json)).toEqual([{ image_url: first }, { result, id }, { base64: second }]);
});
