// @ts-check
// Starts PDFium with a bound on its memory, and opens a PDF in it.
import { Buffer } from "node:buffer";
import { init } from "@embedpdf/pdfium";

/** @import { WrappedPdfiumModule } from "@embedpdf/pdfium" */
/** @import { Open, Problem } from "./messages.ts" */

/**
 * @typedef {object} Pdf
 * @property {WrappedPdfiumModule} api PDFium's C interface.
 * @property {number} document
 * @property {number} form The document's form, or 0 if it has none.
 * @property {number} scratch The address of a few bytes for a call's results.
 * @property {(address: number, size: number) => Buffer} view Valid until PDFium is next called.
 */

/** Carries a problem with the PDF out of the worker's job, through PDFium's own stack if need be. */
export class Refusal extends Error {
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
 * @param {Open} request
 * @returns {Promise<Pdf>}
 */
export async function openPdf({ pdfium, bytes, maxHeap }) {
  if (isCut(Buffer.from(bytes.buffer))) throw new Refusal({ _tag: "Cut" });
  const { api, view } = await startPdfium(pdfium, maxHeap + bytes.length);
  const { malloc } = api.pdfium.wasmExports;
  const address = malloc(bytes.length);
  view(address, bytes.length).set(bytes);
  const document = api.FPDF_LoadMemDocument(address, bytes.length, "");
  if (document === 0) {
    const isLocked = [ERROR_PASSWORD, ERROR_SECURITY].includes(api.FPDF_GetLastError());
    throw new Refusal({ _tag: isLocked ? "Encrypted" : "Corrupt" });
  }
  const form = api.FPDF_GetFormType(document) === 0
    ? 0
    : api.PDFiumExt_InitFormFillEnvironment(document, api.PDFiumExt_OpenFormFillInfo());
  return { api, document, form, scratch: malloc(32), view };
}

/**
 * PDFium rebuilds what it can of a cut file, and does not say that the rest is missing. A whole
 * file has no object after its last end marker. It may have earlier markers, and padding.
 * @param {Buffer} file
 */
function isCut(file) {
  const end = Math.max(file.lastIndexOf("%%EOF"), file.lastIndexOf("startxref"));
  return end === -1 || /\d\s+obj\b/.test(file.toString("latin1", end));
}

/**
 * @param {object} compiled
 * @param {number} maxHeap
 */
async function startPdfium(compiled, maxHeap) {
  /** @type {{ buffer: ArrayBuffer }} */
  let memory;
  const api = await init({
    print: () => {},
    printErr: () => {},
    instantiateWasm: (/** @type {any} */ imports, /** @type {Function} */ receive) => {
      // A worker's `resourceLimits` leave out this heap. Were it only refused more memory, PDFium
      // might go on without the part of the page that needed it.
      const resize = imports.env.emscripten_resize_heap;
      imports.env.emscripten_resize_heap = (/** @type {number} */ size) => {
        if (size >>> 0 > maxHeap) throw new Refusal({ _tag: "OutOfMemory" });
        return resize(size);
      };
      const instance = new (Reflect.get(globalThis, "WebAssembly").Instance)(compiled, imports);
      memory = instance.exports.memory;
      return receive(instance);
    },
  });
  api.PDFiumExt_Init();
  /** @type {Pdf["view"]} */
  const view = (address, size) => Buffer.from(memory.buffer, address, size);
  return { api, view };
}

/**
 * @template A
 * @param {Pdf} pdf
 * @param {number} number From 1.
 * @param {(page: number) => A} use
 */
export function withPage({ api, document, form }, number, use) {
  const page = api.FPDF_LoadPage(document, number - 1);
  if (page === 0) throw new Refusal({ _tag: "Corrupt", page: number });
  if (form !== 0) api.FORM_OnAfterLoadPage(page, form);
  const result = use(page);
  if (form !== 0) api.FORM_OnBeforeClosePage(page, form);
  api.FPDF_ClosePage(page);
  return result;
}
