import { describe, expect, it } from "vitest";
import { findBase64Runs } from "../../src/domain/media/base64.ts";
import { blankPng, noiseBytes } from "../support/images.ts";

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
