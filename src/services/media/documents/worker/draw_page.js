// @ts-check
// Draws a page as a viewer would show it.

/** A page is measured in points, of which an inch has 72. */
const PIXELS_PER_POINT = 150 / 72;
const MAX_PIXELS = 16_000_000;

const WHITE = 0xffffffff;
const WITH_ANNOTATIONS = 0x01;
const RED_FIRST = 0x10;

/**
 * @param {import("./pdfium.js").Pdf} pdf
 * @param {number} page
 * @param {number} maxEdge
 * @returns {import("./messages.ts").Bitmap}
 */
export function drawPage({ api, form, view }, page, maxEdge) {
  // These are the sides after the page's own rotation, which PDFium applies as it draws.
  const across = Math.max(api.FPDF_GetPageWidthF(page), 1);
  const down = Math.max(api.FPDF_GetPageHeightF(page), 1);
  const scale = Math.min(
    PIXELS_PER_POINT,
    maxEdge / Math.max(across, down),
    Math.sqrt(MAX_PIXELS / (across * down)),
  );
  const width = Math.max(Math.round(across * scale), 1);
  const height = Math.max(Math.round(down * scale), 1);

  const bitmap = api.FPDFBitmap_Create(width, height, 0);
  const flags = WITH_ANNOTATIONS | RED_FIRST;
  api.FPDFBitmap_FillRect(bitmap, 0, 0, width, height, WHITE);
  api.FPDF_RenderPageBitmap(bitmap, page, 0, 0, width, height, 0, flags);
  if (form !== 0) api.FPDF_FFLDraw(form, bitmap, page, 0, 0, width, height, 0, flags);
  const pixels = new Uint8Array(view(api.FPDFBitmap_GetBuffer(bitmap), width * height * 4));
  api.FPDFBitmap_Destroy(bitmap);
  return { width, height, pixels };
}
