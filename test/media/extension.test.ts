import { expect, test } from "vitest";
import { extensionOf } from "../../src/services/media/extension.ts";

// An update of the MIME library must not change the name of a download.
test.each(Object.entries({
  "application/gzip": "gz",
  "application/json": "json",
  "application/pdf": "pdf",
  "application/xml": "xml",
  "application/zip": "zip",
  "audio/aac": "aac",
  "audio/flac": "flac",
  "audio/mp4": "m4a",
  "audio/mpeg": "mp3",
  "audio/ogg": "ogg",
  "audio/wav": "wav",
  "audio/webm": "weba",
  "audio/x-wav": "wav",
  "image/avif": "avif",
  "image/bmp": "bmp",
  "image/gif": "gif",
  "image/heic": "heic",
  "image/jpeg": "jpg",
  "image/png": "png",
  "image/svg+xml": "svg",
  "image/tiff": "tiff",
  "image/webp": "webp",
  "text/csv": "csv",
  "text/html": "html",
  "text/markdown": "md",
  "text/plain": "txt",
  "video/mp4": "mp4",
  "video/webm": "webm",
}))("%s has the extension %s", (mimeType, extension) => {
  expect(extensionOf(mimeType)).toBe(extension);
});

test.each([
  "application/java-archive",
  "application/msix",
  "application/msword",
  "application/x-msdownload",
  "application/x-sh",
  "text/javascript",
])("a tool cannot get a runnable extension by choosing %s", (mimeType) => {
  expect(extensionOf(mimeType)).toBe("bin");
});
