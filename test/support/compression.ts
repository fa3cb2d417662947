// Compresses bodies in each `Content-Encoding`.
import { Transform } from "node:stream";
import zlib from "node:zlib";

/** The start of a zstd frame whose window is `2 ** windowLog` bytes. */
export const zstdHeader = (windowLog = 21) =>
  Buffer.from([0x28, 0xb5, 0x2f, 0xfd, 0, (windowLog - 10) << 3]);

const zstdBlock = (type, size, content) => {
  const header = Buffer.alloc(3);
  header.writeUIntLE(size << 3 | type << 1, 0, 3);
  return Buffer.concat([header, content]);
};

/** A block that stands for `count` spaces. */
export const zstdSpaces = (count) => zstdBlock(1, count, Buffer.from(" "));

export const ZSTD_END = Buffer.from([1, 0, 0]);

/** Node 20 cannot compress with zstd, so this writes each piece as an uncompressed block. */
const createZstd = () => {
  const stream = new Transform({
    transform: (piece, _, done) => done(null, zstdBlock(0, piece.length, piece)),
    flush: (done) => done(null, ZSTD_END),
  });
  stream.push(zstdHeader());
  return stream;
};

const { Z_SYNC_FLUSH, BROTLI_OPERATION_FLUSH } = zlib.constants;

/** `[title, header, create]`. Each stream flushes after every write, as a proxy does for events. */
export const ENCODINGS = [
  ["gzip", "gzip", () => zlib.createGzip({ flush: Z_SYNC_FLUSH })],
  ["deflate", "deflate", () => zlib.createDeflate({ flush: Z_SYNC_FLUSH })],
  ["raw deflate", "Deflate", () => zlib.createDeflateRaw({ flush: Z_SYNC_FLUSH })],
  ["br", "br", () => zlib.createBrotliCompress({ flush: BROTLI_OPERATION_FLUSH })],
  ["zstd", "zstd", createZstd],
];

/** 64 GiB of spaces in 2 MB. */
export const zstdBomb = () =>
  Buffer.concat([zstdHeader(), Buffer.alloc(2 ** 21, zstdSpaces(2 ** 17)), ZSTD_END]);
