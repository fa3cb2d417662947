// @ts-check
// Starts PDFium with a bound on its memory, and opens a PDF in it.
import { Buffer } from "node:buffer";
import { init } from "@embedpdf/pdfium";
import { isCut } from "./damage.js";

/** @import { WrappedPdfiumModule } from "@embedpdf/pdfium" */
/** @import { Problem } from "./messages.ts" */

/**
 * @typedef {object} Pdf
 * @property {WrappedPdfiumModule} api PDFium's C interface.
 * @property {Buffer} file
 * @property {number} document
 * @property {number} form The document's form, or 0 if it has none.
 * @property {number} scratch The address of a few bytes for a call's results.
 * @property {(index: number) => number} float Reads one of those results.
 * @property {(index: number) => number} double
 * @property {(address: number, size: number) => Buffer} view Valid until PDFium is next called.
 */

/** @typedef {Omit<Pdf, "file" | "document" | "form">} Library */

/** Carries a problem with the PDF out of the worker's job, through PDFium's own stack if need be. */
export class PdfError extends Error {
  /** @param {Problem} problem */
  constructor(problem) {
    super(problem._tag);
    this.problem = problem;
  }
}

const ERROR_PASSWORD = 4;
const ERROR_SECURITY = 5;

/**
 * Nothing is freed but pages, since the worker ends with its job.
 * @param {Library} library
 * @param {Uint8Array} bytes
 * @returns {Pdf}
 */
export function openPdf(library, bytes) {
  const file = Buffer.from(bytes.buffer);
  if (isCut(file)) throw new PdfError({ _tag: "Cut" });
  const { api, view } = library;
  const address = api.pdfium.wasmExports.malloc(bytes.length);
  view(address, bytes.length).set(bytes);
  const document = api.FPDF_LoadMemDocument(address, bytes.length, "");
  if (document === 0) {
    const isLocked = [ERROR_PASSWORD, ERROR_SECURITY].includes(api.FPDF_GetLastError());
    throw new PdfError({ _tag: isLocked ? "Encrypted" : "Corrupt" });
  }
  const form = api.FPDF_GetFormType(document) === 0
    ? 0
    : api.PDFiumExt_InitFormFillEnvironment(document, api.PDFiumExt_OpenFormFillInfo());
  return { ...library, file, document, form };
}

/**
 * @param {object} compiled
 * @param {number} maxHeap
 * @returns {Promise<Library>}
 */
export async function startPdfium(compiled, maxHeap) {
  /** @type {any} */
  let exports;
  const wrapped = await init({
    print: () => {},
    printErr: () => {},
    instantiateWasm: (/** @type {any} */ imports, /** @type {Function} */ receive) => {
      // A worker's `resourceLimits` leave out this heap. Were it only refused more memory, PDFium
      // might go on without the part of the page that needed it.
      const resize = imports.env.emscripten_resize_heap;
      imports.env.emscripten_resize_heap = (/** @type {number} */ size) => {
        if (size >>> 0 > maxHeap) throw new PdfError({ _tag: "OutOfMemory" });
        return resize(size);
      };
      const instance = new (Reflect.get(globalThis, "WebAssembly").Instance)(compiled, imports);
      exports = instance.exports;
      return receive(instance);
    },
  });
  wrapped.PDFiumExt_Init();
  // These are called for each character, and the package's wrappers would double the time.
  const direct = Object.entries(exports).filter(([name]) => /^FPDFText_(Get|Has)/.test(name));
  const api = { ...wrapped, ...Object.fromEntries(direct) };
  const scratch = api.pdfium.wasmExports.malloc(32);
  /** @type {{ HEAPF32: Float32Array, HEAPF64: Float64Array }} */
  const heap = /** @type {any} */ (api.pdfium);
  return {
    api,
    scratch,
    float: (index) => heap.HEAPF32[scratch / 4 + index] ?? NaN,
    double: (index) => heap.HEAPF64[scratch / 8 + index] ?? NaN,
    view: (address, size) => Buffer.from(exports.memory.buffer, address, size),
  };
}

/**
 * @template A
 * @param {Pdf} pdf
 * @param {number} number From 1.
 * @param {(page: number) => A} use
 */
export function withPage({ api, document, form }, number, use) {
  const page = api.FPDF_LoadPage(document, number - 1);
  if (page === 0) throw new PdfError({ _tag: "Corrupt", page: number });
  if (form !== 0) api.FORM_OnAfterLoadPage(page, form);
  const result = use(page);
  if (form !== 0) api.FORM_OnBeforeClosePage(page, form);
  api.FPDF_ClosePage(page);
  return result;
}
