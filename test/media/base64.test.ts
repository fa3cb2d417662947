import { describe, expect, it } from "vitest";
import { decodeBase64, findBase64Runs } from "../../src/domain/media/base64.ts";
import { isBase64Of, toBase64Bytes } from "../../src/domain/media/media.ts";
import { blankPng, noiseBytes } from "../support/images.ts";

describe("decodeBase64", () => {
  it.each([
    ["canonical text", "+/+/QQ=="],
    ["unpadded text", "+/+/QQ"],
    ["the URL-safe alphabet", "-_-_QQ=="],
    ["whitespace", " +/+/\r\n\tQQ=\n=\n"],
    ["a data URL", "data:image/png;base64,+/+/QQ=="],
    ["a data URL with parameters", "DATA:image/png;name=a.png;BASE64,-_-_\nQQ"],
  ])("accepts %s", (_, text) => {
    expect(decodeBase64(text)).toEqual(Buffer.from([0xfb, 0xff, 0xbf, 0x41]));
  });

  it("accepts an empty text as no bytes", () => {
    expect(decodeBase64("")).toHaveLength(0);
  });

  it.each([
    ["junk", "QU*JD"],
    ["padding in the middle", "QQ==QUJD"],
    ["too much padding", "QQ==="],
    ["a digit left over", "QUJDQ"],
    ["a character whose low byte is a digit", "QUJ\u0144"],
    ["a data URL that is not base64", "data:text/plain,QUJD"],
    ["a web address", "https://example.com/a.png"],
  ])("refuses %s", (_, text) => {
    expect(decodeBase64(text)).toBeUndefined();
  });

  it("accepts 16 MiB of wrapped text, and finds junk at its end", () => {
    const bytes = noiseBytes(12 * 2 ** 20);
    const wrapped = bytes.toString("base64").replace(/.{76}/g, "$&\r\n");
    expect(bytes.equals(decodeBase64(wrapped) ?? Buffer.alloc(0))).toBe(true);
    expect(decodeBase64(`${wrapped}!!`)).toBeUndefined();
  });
});

const PNG = Buffer.concat([blankPng(1, 1), noiseBytes(300)]);
const IMAGE = PNG.toString("base64");
const PROSE = "Words of every length, some-with-hyphens, and a path such as C:\\data\\a_b. ";

const found = (text: string) =>
  findBase64Runs(text).map(({ start, end }) => text.slice(start, end));

describe("findBase64Runs", () => {
  it.each([
    ["on one line", IMAGE],
    ["in the shortest lines", IMAGE.replace(/.{60}(?=[^=])/g, "$&\n")],
    ["in escaped lines", IMAGE.replace(/.{76}(?=[^=])/g, "$&\\r\\n")],
    ["with JSON's escapes", IMAGE.replaceAll("/", "\\/").replaceAll("+", "\\u002b")],
    ["in the URL-safe alphabet", PNG.toString("base64url")],
    ["of the shortest length", IMAGE.slice(0, 64)],
  ])("finds an image %s, wherever it starts", (_, payload) => {
    for (let length = 0; length <= PROSE.length * 2; length++) {
      const before = PROSE.repeat(2).slice(0, length);
      expect(found(`${before} ${payload}`)).toEqual([payload]);
      expect(found(`${before}.\\n${payload}. ${PROSE}`)).toEqual([payload]);
    }
  });

  it.each([
    ["prose", PROSE.repeat(100)],
    ["a token", noiseBytes(1000).toString("base64")],
    ["hex", noiseBytes(5000).toString("hex")],
    ["URL-safe text that is no image", noiseBytes(5000).toString("base64url")],
  ])("leaves %s alone", (_, text) => {
    expect(found(text)).toEqual([]);
  });
});

it.each([1, 49_151, 49_152, 49_153, 100_000])(
  "%i bytes are encoded and compared in slices",
  (size) => {
    const bytes = noiseBytes(size);
    const text = bytes.toString("base64");
    expect(Buffer.from(toBase64Bytes(bytes)).toString()).toBe(text);
    const others = [`*${text.slice(1)}`, `${text.slice(0, -1)}*`, `${text}AAAA`, text.slice(0, -4)];
    expect([text, ...others].filter((one) => isBase64Of(bytes, one))).toEqual([text]);
  },
);
