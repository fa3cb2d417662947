// @ts-check
// The thread in which PDFium runs. It answers one request at a time.
import { parentPort } from "node:worker_threads";
import { hasLostText } from "./damage.js";
import { drawPage } from "./draw_page.js";
import { openPdf, Refusal, withPage } from "./pdfium.js";
import { readPage } from "./read_page.js";

/** @import { Answers, Request } from "./messages.ts" */

/** @type {import("./pdfium.js").Pdf} */
let pdf;

parentPort?.on("message", async (/** @type {Request} */ request) => {
  try {
    const answer = await answerTo(request);
    parentPort?.postMessage({ answer }, "pixels" in answer ? [answer.pixels.buffer] : []);
  } catch (error) {
    if (error instanceof Refusal) return parentPort?.postMessage({ problem: error.problem });
    if (!isCrash(error)) throw error;
    parentPort?.postMessage({ problem: { _tag: "Corrupt" } });
  }
});

/**
 * Whether PDFium failed one of its own checks or ran out of stack, as only a bad file makes it do.
 * @param {unknown} error
 */
const isCrash = (error) =>
  error instanceof Error && (error.name === "RuntimeError" || /call stack/.test(error.message));

/**
 * @param {Request} request
 * @returns {Promise<Answers[keyof Answers]>}
 */
async function answerTo(request) {
  switch (request._tag) {
    case "Open":
      pdf = await openPdf(request);
      return { pageCount: pdf.api.FPDF_GetPageCount(pdf.document) };
    case "Read":
      return readPages(request.maxLength);
    case "Draw":
      return withPage(pdf, request.page, (page) => drawPage(pdf, page, request.maxEdge));
  }
}

/** @param {number} maxLength */
function readPages(maxLength) {
  const isEncrypted = pdf.api.FPDF_GetSecurityHandlerRevision(pdf.document) !== -1;
  if (hasLostText(pdf.file, isEncrypted)) throw new Refusal({ _tag: "Corrupt" });
  let length = 0;
  return Array.from({ length: pdf.api.FPDF_GetPageCount(pdf.document) }, (_, index) => {
    const read = withPage(pdf, index + 1, (page) => readPage(pdf, page));
    length += read.text.length;
    if (length > maxLength) throw new Refusal({ _tag: "TooMuchText" });
    return read;
  });
}
