import mime from "mime/lite";

/**
 * A tool chooses the MIME type of what it returns, and the extension ends up in a download's name.
 * Only these are allowed, so that a tool cannot offer a file that runs when opened, such as a .jar.
 */
const ALLOWED = [
  ...["avif", "bmp", "gif", "heic", "jpg", "png", "svg", "tiff", "webp"],
  ...["aac", "m4a", "mp3", "mp4", "ogg", "wav", "weba", "webm"],
  ...["csv", "gz", "html", "json", "md", "pdf", "txt", "xml", "zip"],
];

const EXTENSIONS: ReadonlyMap<string | null, string> = new Map([
  ...ALLOWED.map((extension) => [mime.getType(extension), extension] as const),
  // These two types are in common use, but mime/lite lacks them.
  ["audio/flac", "flac"],
  ["audio/x-wav", "wav"],
]);

/** The file extension for a MIME type, or `bin` if it has no allowed one. */
export function extensionOf(mimeType: string): string {
  const [essence = ""] = mimeType.split(";", 1);
  return EXTENSIONS.get(essence.trim().toLowerCase()) ?? "bin";
}
