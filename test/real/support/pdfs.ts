// PDFs that real programs make: Chromium prints them, and qpdf and Ghostscript rewrite them.
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { chromium } from "playwright-core";
import sharp from "sharp";
import { requireLoopbackOnly } from "./network.ts";

/** Not from console.ts, so that this file also loads outside vitest. */
const chromiumPath = () =>
  execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();

async function withTab(use) {
  requireLoopbackOnly();
  const browser = await chromium.launch({ executablePath: chromiumPath() });
  try {
    return await use(await browser.newPage({ viewport: { width: 1240, height: 1754 } }));
  } finally {
    await browser.close();
  }
}

/** Prints each piece of HTML from the top of a new A4 page. */
export const printPdf = (...pages: Array<string>): Promise<Buffer> =>
  withTab(async (tab) => {
    await tab.setContent(
      "<!doctype html><style>@page { margin: 2cm } body { font: 11pt 'DejaVu Sans' }" +
        "section { break-before: page; min-height: 1px }</style>" +
        pages.map((html) => `<section>${html}</section>`).join(""),
    );
    return tab.pdf({ format: "A4", printBackground: true });
  });

/** Runs a program on a PDF. In its arguments, IN and OUT stand for the two files. */
function rewrite(pdf: Buffer, program: string, ...args: Array<string>): Buffer {
  const folder = mkdtempSync(join(tmpdir(), "sluice-test-"));
  try {
    writeFileSync(join(folder, "IN"), pdf);
    execFileSync(program, args, { cwd: folder });
    return readFileSync(join(folder, "OUT"));
  } finally {
    rmSync(folder, { recursive: true });
  }
}

export const qpdf = (pdf: Buffer, ...args: Array<string>) =>
  rewrite(pdf, "qpdf", ...args, "IN", "OUT");

export const ghostscript = (pdf: Buffer, ...args: Array<string>) =>
  rewrite(pdf, "gs", "-q", "-sDEVICE=pdfwrite", ...args, "-o", "OUT", "IN");

const paragraphs = (lines: Array<string>) => lines.map((line) => `<p>${line}</p>`).join("");

/** The lines of each page of `textPdf`. */
export const TEXT_PAGES = [
  ["Quarterly report", "The office staff filed 1,204 affidavits in Zürich — for €5 each."],
  ["The code word is “heron”."],
];

export const textPdf = () => printPdf(...TEXT_PAGES.map(paragraphs));

export const COLUMN_SENTENCES = Array.from(
  { length: 40 },
  (_, i) => `Sentence ${i + 1} runs on for long enough to wrap inside its column.`,
);

export const columnsPdf = () =>
  printPdf(`<div style="columns: 2">${COLUMN_SENTENCES.join(" ")}</div>`);

export const TABLE_ROWS = [
  ["Region", "Units", "Revenue"],
  ["North", "12", "1,450.00"],
  ["South East", "7", "-980.50"],
];

export const tablePdf = () =>
  printPdf(
    `<table border="1" style="border-collapse: collapse; width: 100%">${
      TABLE_ROWS.map((row) => `<tr><td>${row.join("<td>")}`).join("")
    }</table>`,
  );

/** Noto's fonts draw many of these characters and a radical with one glyph. */
export const CJK_LINES = {
  ja: "日本語の文書を一人で見る。長い目で、青い車と西の門。",
  "zh-CN": "这是一个中文文档，用于测试文字提取。长门见马车，风飞龙齐。",
  "zh-TW": "這是一份繁體中文文件，民生食用水。",
  ko: "한국어 문서입니다.",
};

export const cjkPdf = () =>
  printPdf(
    Object.entries(CJK_LINES).map(([lang, line]) =>
      `<p lang="${lang}" style="font-family: 'Noto Sans CJK JP'">${line}</p>`
    ).join(""),
  );

const FILLER = "The tide came in over the flats, and the boats lifted one after another. ";

/** Each page is a photograph of a page of print, with grain, at 150 dpi. */
export async function scanPdf(count = 1): Promise<Buffer> {
  const print = await withTab(async (tab) => {
    await tab.setContent(`<body style="margin: 8em; font: 24px serif">${FILLER.repeat(60)}`);
    return tab.screenshot();
  });
  const noise = { type: "gaussian", mean: 235, sigma: 12 };
  const jpeg = await sharp({ create: { width: 1240, height: 1754, channels: 3, noise } })
    .composite([{ input: print, blend: "multiply" }]).jpeg({ quality: 90 }).toBuffer();
  const page = await printPdf(
    "<style>@page { margin: 0 } body { margin: 0 }</style>" +
      `<img style="display: block; width: 209mm" src="data:image/jpeg;base64,${
        jpeg.toString("base64")
      }">`,
  );
  return qpdf(page, "--pages", "IN", Array(count).fill(1).join(), "--");
}

/** The first line of a page of `longPdf`. */
export const headingOf = (page: number) => `Section ${page} has the code ${page * 7919}.`;

/** Each page has about 2,200 characters. */
export const longPdf = (count = 500) =>
  printPdf(
    ...Array.from({ length: count }, (_, i) => paragraphs([headingOf(i + 1), FILLER.repeat(30)])),
  );

/** `textPdf` under AES-256. With an empty password it opens, and only its owner may change it. */
export const encryptedPdf = async (password = "secret") =>
  qpdf(await textPdf(), "--encrypt", password, "owner", "256", "--extract=n", "--");

/** `textPdf` as a download that stopped early leaves it. */
export async function truncatedPdf(): Promise<Buffer> {
  const whole = await textPdf();
  return whole.subarray(0, Math.floor(whole.length * 0.8));
}
