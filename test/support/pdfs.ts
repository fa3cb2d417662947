// A tiny PDF writer. test/real/support/pdfs.ts has PDFs that real programs make.

/** A string is a page of ASCII text, one line to each \n. A scan has only an image. */
export type PageSource = string | { readonly scan: true } | RawPage;

/** A page given by its operators, with more entries for its dictionary or its stream. */
interface RawPage {
  readonly content: string | Buffer;
  readonly streamEntries?: string;
  readonly entries?: string;
  readonly mediaBox?: string;
}

/** Black above and light grey below, so that a test can tell which way up it is drawn. */
const SCAN = "q 612 0 0 792 0 0 cm BI /W 1 /H 2 /BPC 8 /CS /G /F /AHx ID 00c0> EI Q";

/** The operators for lines of text. They shrink to fit the page, since text off it is not read. */
export function textOperators(text: string): string {
  const lines = text.split("\n");
  const longest = lines.reduce((most, line) => Math.max(most, line.length), 1);
  const size = Math.min(12, 560 / lines.length, 500 / longest);
  const shown = lines.map((line) => `(${line.replace(/[\\()]/g, "\\$&")}) Tj T*`);
  return `BT /F1 ${size.toFixed(4)} Tf ${(size * 1.2).toFixed(4)} TL 56 740 Td ${
    shown.join("\n")
  } ET`;
}

const rawPage = (page: PageSource): RawPage =>
  typeof page === "string"
    ? { content: textOperators(page) }
    : "scan" in page
    ? { content: SCAN }
    : page;

/** A PDF of these pages, of 612 × 792 points. `catalog` is more entries for its catalog. */
export function pdfOf(pages: ReadonlyArray<PageSource>, catalog = ""): Buffer {
  const kids = pages.map((_, i) => `${4 + 2 * i} 0 R`).join(" ");
  const objects = [
    `<< /Type /Catalog /Pages 2 0 R ${catalog} >>`,
    `<< /Type /Pages /Count ${pages.length} /Kids [${kids}] >>`,
    "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
    ...pages.map(rawPage).flatMap((page, i) => {
      const { content, streamEntries = "", entries = "", mediaBox = "0 0 612 792" } = page;
      return [
        `<< /Type /Page /Parent 2 0 R /MediaBox [${mediaBox}] /Contents ${5 + 2 * i} 0 R ` +
        `/Resources << /Font << /F1 3 0 R >> >> ${entries} >>`,
        `<< /Length ${content.length} ${streamEntries} >>\nstream\n${
          typeof content === "string" ? content : content.toString("latin1")
        }\nendstream`,
      ];
    }),
  ];
  let file = "%PDF-1.7\n%\xe2\xe3\xcf\xd3\n";
  const offsets = objects.map((object, i) => {
    const offset = file.length;
    file += `${i + 1} 0 obj\n${object}\nendobj\n`;
    return `${String(offset).padStart(10, "0")} 00000 n \n`;
  });
  const size = objects.length + 1;
  file += `xref\n0 ${size}\n0000000000 65535 f \n${offsets.join("")}` +
    `trailer\n<< /Size ${size} /Root 1 0 R >>\nstartxref\n${file.length}\n%%EOF\n`;
  return Buffer.from(file, "latin1");
}
