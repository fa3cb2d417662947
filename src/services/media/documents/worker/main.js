// @ts-check
// The thread in which PDFium and the detector of encodings run. It answers one request at a time.
import { runInNewContext } from "node:vm";
import { parentPort } from "node:worker_threads";
import { hasLostText } from "./damage.js";
import { drawPage } from "./draw_page.js";
import { openPdf, PdfError, startPdfium, withPage } from "./pdfium.js";
import { readPage } from "./read_page.js";

/** @import { Answers, Request } from "./messages.ts" */

/** @type {import("./pdfium.js").Pdf} */
let pdf;
let deadline = 0;

parentPort?.on("message", async (/** @type {Request} */ request) => {
  try {
    const answer = await answerTo(request);
    parentPort?.postMessage({ answer }, "pixels" in answer ? [answer.pixels.buffer] : []);
  } catch (error) {
    if (error instanceof PdfError) return parentPort?.postMessage({ problem: error.problem });
    // The main thread has a deadline of its own, which is earlier.
    if (Object(error).code === "ERR_SCRIPT_EXECUTION_TIMEOUT") return;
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
    case "Detect":
      return { encoding: await detectEncoding(request.bytes) };
    case "Open": {
      deadline = performance.now() + request.maxMillis;
      const library = await startPdfium(request.pdfium, request.maxHeap + request.bytes.length);
      pdf = untilDeadline(() => openPdf(library, request.bytes));
      return { pageCount: pdf.api.FPDF_GetPageCount(pdf.document) };
    }
    case "Read":
      return untilDeadline(() => readPages(request.maxLength));
    case "Draw":
      return untilDeadline(() =>
        withPage(pdf, request.page, (page) => drawPage(pdf, page, request.maxEdge))
      );
  }
}

/**
 * Deno does not end a thread while it is busy, so the work must also stop by itself.
 * @template A
 * @param {() => A} work
 * @returns {A}
 */
const untilDeadline = (work) =>
  runInNewContext("work()", { work }, {
    timeout: Math.max(Math.ceil(deadline - performance.now()), 1),
  });

/** @param {Uint8Array} bytes */
async function detectEncoding(bytes) {
  const { chardet } = await import("jschardet");
  const { encoding } = chardet.detect(bytes, {
    encodingEra: chardet.EncodingEra.MODERN_WEB,
    preferSuperset: true,
  });
  // "-SIG" marks a byte order mark, which the decoder drops unasked.
  return encoding?.replace(/-SIG$/, "");
}

/** @param {number} maxLength */
function readPages(maxLength) {
  const isEncrypted = pdf.api.FPDF_GetSecurityHandlerRevision(pdf.document) !== -1;
  if (hasLostText(pdf.file, isEncrypted)) throw new PdfError({ _tag: "Corrupt" });
  let length = 0;
  return Array.from({ length: pdf.api.FPDF_GetPageCount(pdf.document) }, (_, index) => {
    const read = withPage(pdf, index + 1, (page) => readPage(pdf, page));
    length += read.text.length;
    if (length > maxLength) throw new PdfError({ _tag: "TooMuchText" });
    return read;
  });
}
