import { deflateSync } from "node:zlib";
import { Duration, Effect, Either } from "effect";
import sharp from "sharp";
import { describe, expect, test } from "vitest";
import { DocumentReader } from "../../src/services/media/documents/document_reader.ts";
import { pdfOf, textOperators } from "../support/pdfs.ts";
import {
  CJK_LINES,
  cjkPdf,
  COLUMN_SENTENCES,
  columnsPdf,
  encryptedPdf,
  ghostscript,
  headingOf,
  longPdf,
  printPdf,
  qpdf,
  scanPdf,
  TABLE_ROWS,
  tablePdf,
  TEXT_PAGES,
  textPdf,
  truncatedPdf,
} from "./support/pdfs.ts";

const LIMITS = { fileSize: 50 * 2 ** 20, pdfPages: 2000, pdfTime: Duration.minutes(5) };
const reader = Effect.runSync(Effect.provide(DocumentReader, DocumentReader.layer));
const read = (bytes, limits = {}) =>
  Effect.runPromise(reader.read(bytes, { ...LIMITS, ...limits }));
const draw = (bytes, pages, limits = {}) =>
  Effect.runPromise(reader.draw(bytes, pages, 2000, { ...LIMITS, ...limits }));

const pdfWith = (...pages: Array<Array<string>>) => ({
  _tag: "Pdf",
  pages: pages.map((lines) => ({ text: lines.join("\n"), needsPicture: false })),
});
const unreadable = (reason) => ({ _tag: "Unreadable", reason });
const TRUNCATED = unreadable("the PDF is truncated: its end is missing");

/** Renames a key wherever it is, so that it is ignored. */
function without(pdf, key) {
  const plain = qpdf(pdf, "--qdf").toString("latin1");
  expect(plain).toContain(key);
  return Buffer.from(plain.replaceAll(key, key.toLowerCase()), "latin1");
}

describe("text", () => {
  test("comes page by page, with plain letters for ligatures, whoever wrote the file", async () => {
    const pdf = await textPdf();
    const expected = pdfWith(...TEXT_PAGES);
    expect(await read(pdf)).toEqual(expected);
    expect(await read(qpdf(pdf, "--linearize", "--object-streams=generate"))).toEqual(expected);
    expect(await read(qpdf(pdf, "--rotate=90"))).toEqual(expected);
  });

  test("in two columns is in reading order", async () => {
    const { pages } = await read(await columnsPdf());
    expect(pages.map(({ text }) => text.replaceAll("\n", " "))).toEqual([
      COLUMN_SENTENCES.join(" "),
    ]);
  });

  test("in a table has a line for each row, and tabs between its cells", async () => {
    expect(await read(await tablePdf())).toEqual(pdfWith(TABLE_ROWS.map((row) => row.join("\t"))));
  });

  test.each(["left", "center", "right"])(
    "in a table with figures set %s keeps its empty cells",
    async (align) => {
      const rows = [["Item", "Debit", "Credit", "Balance"], ["Rent", "500", "", "7"], [
        "Salary",
        "",
        "900",
        "907",
      ], ["", "", "3", "910"]];
      const html = rows.map((row, at) =>
        `<tr align="${at === 0 && align === "right" ? "left" : align}"><td>${row.join("<td>")}`
      );
      expect(await read(await printPdf(`<table width="100%">${html.join("")}</table>`)))
        .toEqual(pdfWith(rows.map((row) => row.join("\t"))));
    },
  );

  test("in a narrow column has a line for each figure", async () => {
    const figures = ["1", "7", "3", "-4", "25", "6"];
    expect(await read(await printPdf(figures.join("<br>")))).toEqual(pdfWith(figures));
  });

  test("that is turned, raised or written from the right stays on its line", async () => {
    const pdf = await printPdf(
      '<p style="writing-mode: vertical-rl">Up the side of the page</p>',
      '<p style="rotate: 30deg; margin: 5cm 0">At a slant</p>',
      "<p>Water is H<sub>2</sub>O</p>",
      '<p dir="rtl">שלום עולם</p>',
      '<p style="writing-mode: vertical-rl">縦書きの文章です</p>',
    );
    expect((await read(pdf)).pages.map(({ text }) => text))
      .toEqual([
        "Up the side of the page",
        "At a slant",
        "Water is H2O",
        "שלום עולם",
        "縦書きの文章です",
      ]);
  });

  test("in Chinese, Japanese and Korean has the characters that were written", async () => {
    const pdf = await cjkPdf();
    expect(await read(pdf)).toEqual(pdfWith(Object.values(CJK_LINES)));
    // Other producers give only the font's table, which names radicals for many of them.
    expect(await read(without(pdf, "/ActualText"))).toEqual(pdfWith(Object.values(CJK_LINES)));
  });

  test("keeps a hyphen at the end of a line", async () => {
    const pdf = await printPdf('<p style="width: 7em">the staging-cluster host</p>');
    expect(await read(pdf)).toEqual(pdfWith(["the staging-", "cluster host"]));
  });

  test("of 500 pages is all there, unless the limit is lower", async () => {
    const pdf = await longPdf(500);
    const { pages } = await read(pdf);
    expect(pages.map(({ text }) => text.split("\n")[0]))
      .toEqual(Array.from({ length: 500 }, (_, i) => headingOf(i + 1)));
    expect(pages.map(({ text }) => text.match(/boats/g).length)).toEqual(Array(500).fill(30));
    expect((await read(pdf, { pdfPages: 499 })).reason)
      .toBe("it has 500 pages, over the limit of 499 (limits.pdfPages)");
  });
});

describe("a picture", () => {
  test("is needed for a chart, and not for a short page, a logo or a background", async () => {
    const bars = [80, 200, 140].map((height, i) =>
      `<rect x="${i * 90}" y="${200 - height}" width="60" height="${height}" fill="teal"/>`
    );
    const { pages } = await read(
      await printPdf(
        `Sales<svg width="300" height="200">${bars.join("")}</svg>`,
        "",
        "<h1>Part two</h1><hr><ul><li>One<li>Two</ul>",
        '<svg width="40" height="40"><circle cx="20" cy="20" r="20"/></svg><p>Dear Ann,</p>',
        '<div style="background: ivory; height: 24cm">The end</div>',
      ),
    );
    expect(pages.map(({ needsPicture }) => needsPicture))
      .toEqual([true, false, false, false, false]);
  });

  test("is needed for text that is drawn as outlines", async () => {
    expect((await read(ghostscript(await textPdf(), "-dNoOutputFonts"))).pages)
      .toEqual(Array(2).fill({ text: "", needsPicture: true }));
  });

  test("stands in for text whose font gives no Unicode", async () => {
    const pdf = without(await printPdf("<p>Привет, мир. Hello there.</p>"), "/ToUnicode");
    expect((await read(pdf)).pages).toEqual([{ text: "", needsPicture: true }]);
  });

  test("of each of 20 scanned pages fits in 16 MiB of base64", async () => {
    const pdf = await scanPdf(20);
    const { pages } = await read(pdf);
    expect(pages).toEqual(Array(20).fill({ text: "", needsPicture: true }));
    const pictures = (await draw(pdf, pages.map((_, i) => i + 1))).map(Either.getOrThrow);
    expect(Buffer.concat(pictures).toString("base64").length).toBeLessThan(16 * 2 ** 20);
    const { width, height } = await sharp(pictures[19]).metadata();
    expect([width, height].map((side) => Math.round(side / 15) / 10)).toEqual([8.3, 11.7]);
    // Grain alone would give about 10.
    expect((await sharp(pictures[19]).stats()).channels[0].stdev).toBeGreaterThan(25);
  });
});

describe("a PDF that cannot be read", () => {
  test("is one that needs a password, and not one that only has an owner", async () => {
    expect(await read(await encryptedPdf()))
      .toEqual(unreadable("the PDF is encrypted, and needs a password"));
    expect(await read(await encryptedPdf(""))).toEqual(pdfWith(...TEXT_PAGES));
  });

  test("is one that is cut, even where its first pages are whole", async () => {
    expect(await read(await truncatedPdf())).toEqual(TRUNCATED);
    const linearized = qpdf(await longPdf(20), "--linearize");
    for (const share of [0.1, 0.5, 0.7, 0.9, 0.99]) {
      expect(await read(linearized.subarray(0, linearized.length * share))).toEqual(TRUNCATED);
    }
  });

  test("is one with a hole in it, unless its text is all there", async () => {
    const pdf = await longPdf(20);
    const texts = (document) => document.pages.map(({ text }) => text);
    const whole = texts(await read(pdf));
    for (let at = 1000; at < pdf.length - 2000; at += Math.floor(pdf.length / 20)) {
      const zeroed = Buffer.from(pdf).fill(0, at, at + 200);
      const shortened = Buffer.concat([pdf.subarray(0, at), pdf.subarray(at + 1000)]);
      for (const document of [await read(zeroed), await read(shortened)]) {
        if (document._tag === "Pdf") expect.soft(texts(document), `at ${at}`).toEqual(whole);
        else expect(document.reason).toMatch(/^the PDF is corrupt/);
      }
    }
  });
});

describe("a fixed limit", () => {
  const compressed = (content) => ({
    content: deflateSync(content, { level: 1 }),
    streamEntries: "/Filter /FlateDecode",
  });

  test("on memory stops a page that inflates past it, and spares the other pages", async () => {
    const pdf = pdfOf(["Before", compressed(Buffer.alloc(600 * 2 ** 20, " ")), "After"]);
    const reason = "it needs more memory than the limit of 512 MiB";
    expect(await read(pdf)).toEqual({ ...unreadable(reason), isOverLimit: true });
    const [before, bomb, after] = await draw(pdf, [1, 2, 3]);
    expect(bomb).toEqual(Either.left(reason));
    expect([before, after].map(Either.isRight)).toEqual([true, true]);
  });

  test("on text refuses a PDF that has more", async () => {
    const page = compressed(textOperators(Array(100).fill("word ".repeat(100)).join("\n")));
    expect(await read(pdfOf(Array(330).fill(page)))).toEqual({
      ...unreadable("its text is over the limit of 16 million characters"),
      isOverLimit: true,
    });
  });

  test("on time stops PDFium in the middle of a page, and keeps the pages before it", async () => {
    // Each fill covers the page, so drawing them all would take hours.
    const endless = compressed("0 0 m 612 9 l 600 792 l 9 780 l f\n".repeat(500_000));
    const pdf = pdfOf(["Before", endless, "After"]);
    const limits = { pdfTime: Duration.seconds(8) };
    const late = Either.left(
      "drawing the pages takes longer than the limit of 8s (limits.pdfTime)",
    );
    const pictures = await draw(pdf, [1, 2, 3], limits);
    expect(pictures).toEqual([expect.objectContaining({ _tag: "Right" }), late, late]);
    expect((await draw(pdf, [3], limits)).map(Either.isRight)).toEqual([true]);
    expect(await draw(pdf, [1, 2, 3], limits)).toEqual(pictures);
  });
});
