// The routes of the Files API.
import { HttpRouter } from "@effect/platform";
import { Effect, Schema } from "effect";
import { isOwnFileId, timeOfFileId, type Upload } from "../../../domain/documents/uploads.ts";
import { RequestError } from "../../../domain/errors.ts";
import { toSeconds } from "../../../domain/responses/fields.ts";
import { abbreviate } from "../../../domain/text.ts";
import { readCounted } from "../../../services/media/read.ts";
import { Store } from "../../../services/store/store.ts";
import { download } from "../../media.ts";
import { authenticate } from "../../transport/auth.ts";
import { jsonResponse } from "../../transport/json.ts";
import { integerText, readQuery } from "../../transport/request.ts";
import { readUpload } from "./upload.ts";

const callersFiles = Effect.gen(function* () {
  const { tenant } = yield* authenticate;
  const { files } = (yield* Store).forTenant(tenant);
  if (files) return { tenant, files };
  return yield* new RequestError({
    status: 404,
    code: "files_not_supported",
    message: "This gateway's store cannot keep files. Send a file's content in 'file_data'.",
  });
});

const idInPath = Effect.map(HttpRouter.params, ({ id = "" }) => id);

/** The words are OpenAI's, which clients may match. */
const noSuchFile = (id: string) =>
  new RequestError({
    status: 404,
    code: "not_found",
    param: "id",
    message: `No such File object: ${abbreviate(id)}`,
  });

const fileInPath = Effect.gen(function* () {
  const { tenant, files } = yield* callersFiles;
  const id = yield* idInPath;
  return { tenant, upload: (yield* files.find([id])).get(id) ?? (yield* noSuchFile(id)) };
});

const fileObject = ({ id, purpose, filename, size, createdAt, expiresAt }: Upload) => ({
  object: "file",
  id,
  purpose,
  filename,
  bytes: size,
  created_at: toSeconds(createdAt),
  expires_at: expiresAt === undefined ? null : toSeconds(expiresAt),
  // A file is read when a request first names it, so there is nothing to wait for.
  status: "processed",
  status_details: null,
});

const createFile = Effect.gen(function* () {
  const { files } = yield* callersFiles;
  const { upload, content } = yield* readUpload;
  yield* files.create(upload, content);
  return jsonResponse(fileObject(upload));
});

const MAX_PAGE = 10_000;

const ListParams = Schema.Struct({
  limit: Schema.optionalWith(integerText(1, MAX_PAGE), { default: () => MAX_PAGE }),
  order: Schema.optionalWith(Schema.Literal("asc", "desc"), { default: () => "desc" }),
  purpose: Schema.optional(Schema.String),
  after: Schema.optional(Schema.String.pipe(
    Schema.filter((id) => id === "" || isOwnFileId(id), { description: "the id of a file" }),
  )),
});

const listFiles = Effect.gen(function* () {
  const { files } = yield* callersFiles;
  const { limit, order, purpose, after } = yield* readQuery(ListParams);
  const found = yield* files.list({
    limit: limit + 1,
    order,
    ...(purpose && { purpose }),
    ...(after && { after: { id: after, createdAt: timeOfFileId(after) } }),
  });
  const data = found.slice(0, limit).map(fileObject);
  return jsonResponse({
    object: "list",
    data,
    first_id: data[0]?.id ?? null,
    last_id: data.at(-1)?.id ?? null,
    has_more: found.length > limit,
  });
});

const getFile = Effect.map(fileInPath, ({ upload }) => jsonResponse(fileObject(upload)));

const getContent = Effect.gen(function* () {
  const { tenant, upload } = yield* fileInPath;
  const { id, size, filename } = upload;
  const media = (yield* readCounted(tenant, [upload])).get(id) ?? (yield* noSuchFile(id));
  return download({ id, size, mimeType: media.mimeType }, media.bytes, filename);
});

const deleteFile = Effect.gen(function* () {
  const { files } = yield* callersFiles;
  const id = yield* idInPath;
  if (!(yield* files.remove(id))) return yield* noSuchFile(id);
  return jsonResponse({ object: "file", id, deleted: true });
});

export const filesApi = HttpRouter.empty.pipe(
  HttpRouter.post("/v1/files", createFile),
  HttpRouter.get("/v1/files", listFiles),
  HttpRouter.get("/v1/files/:id", getFile),
  HttpRouter.get("/v1/files/:id/content", getContent),
  HttpRouter.del("/v1/files/:id", deleteFile),
);
