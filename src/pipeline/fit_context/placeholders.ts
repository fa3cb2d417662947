// Puts placeholders in a context for its files, and takes them out again.
import { Effect, type Scope } from "effect";
import type { ModelContext } from "../../domain/conversation/context.ts";
import { fileTexts, replaceFiles } from "../../domain/conversation/files.ts";
import { IMAGE_EXPIRED, imageUrls, replaceImages } from "../../domain/conversation/images.ts";
import { decodeFile, prefixOf } from "../../domain/media/inline_files.ts";
import { mediaIdOfMarker, toBase64 } from "../../domain/media/media.ts";
import { placeholderIn } from "../../domain/media/placeholder.ts";
import type { MediaError, ResponseMedia } from "../../services/media/response_media.ts";

/** Refers to a context's files, whether they are stored or came with the request. */
export const referToFiles = Effect.fnUntraced(function* (
  media: ResponseMedia,
  context: ModelContext,
): Effect.fn.Return<ModelContext, MediaError> {
  const texts = fileTexts(context);
  if (texts.length === 0) return context;
  const stored = new Map<string, string>();
  const ids = texts.flatMap((text) => mediaIdOfMarker(text) ?? []);
  for (const [id, source] of yield* media.locate(ids)) {
    yield* Effect.scoped(Effect.map(media.read([source]), ([file]) => {
      if (file) stored.set(id, prefixOf(file) + media.refer(file.bytes, source));
    }));
  }
  return replaceFiles(context, (text, field) => {
    const id = mediaIdOfMarker(text);
    if (id !== undefined) return stored.get(id);
    const file = decodeFile(field, text);
    if (file === undefined) return text;
    const prefix = prefixOf(file);
    return prefix + media.refer(file.bytes, { text: text.slice(prefix.length) });
  });
});

/** Puts the base64 of a context's files back. It is counted until the scope closes. */
export const withWholeFiles = Effect.fnUntraced(function* (
  media: ResponseMedia,
  context: ModelContext,
): Effect.fn.Return<ModelContext, MediaError, Scope.Scope> {
  const placeholders = [
    ...new Set(fileTexts(context).flatMap((text) => placeholderIn(text) ?? [])),
  ];
  const found = placeholders.flatMap((placeholder) => {
    const source = media.sourceOf(placeholder);
    return source ? [{ placeholder, source }] : [];
  });
  const read = yield* media.read(found.map(({ source }) => source));
  const files = new Map(found.map(({ placeholder }, i) => [placeholder, read[i]]));
  return replaceFiles(context, (text) => {
    const placeholder = placeholderIn(text);
    if (placeholder === undefined) return text;
    const file = files.get(placeholder);
    return file && text.slice(0, -placeholder.length) + toBase64(file.bytes);
  });
});

/** Whether any of a context's media has been deleted since the response began. */
export const hasLostMedia = ({ isLost }: ResponseMedia, context: ModelContext): boolean =>
  imageUrls(context).some(isLost) || fileTexts(context).some(isLost);

/** A context with notes in place of that media. */
export const withoutLostMedia = ({ isLost }: ResponseMedia, context: ModelContext): ModelContext =>
  replaceFiles(
    replaceImages(context, ({ url }) => isLost(url) ? [IMAGE_EXPIRED] : undefined),
    (text) => isLost(text) ? undefined : text,
  );
