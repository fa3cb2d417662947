// Decompresses zstd (RFC 8878), which Node 20's zlib lacks. Left alone, fzstd allocates any window
// that a frame asks for and expands all its input at once, so it is given one checked block at a time.
import { setImmediate } from "node:timers/promises";
import { Decompress } from "fzstd";
import xxhash from "xxhash-wasm";

const FRAME_MAGIC = 0xfd2fb528;
/** With any last four bits, this starts a frame that holds no content. */
const SKIPPABLE_MAGIC = 0x184d2a5;

/** The largest window that HTTP allows (RFC 9659). */
const MAX_WINDOW = 8 * 1024 * 1024;
const MAX_BLOCK = 128 * 1024;
const RUN_LENGTH_BLOCK = 1;

/** fzstd moves its whole window for each block, so a body must not be made of tiny ones. */
const FREE_BLOCKS = 256;
const LEAST_MEAN_BLOCK = 8 * 1024;

/** fzstd skips a frame's checksum, which is the low half of the XXH64 of its content. */
let hashing: ReturnType<typeof xxhash> | undefined;

export async function* unzstd(
  body: AsyncIterable<Uint8Array>,
  { live }: { readonly live: boolean },
): AsyncIterable<Uint8Array> {
  const input = new ByteReader(body);
  let blocks = 0;
  let size = 0;
  try {
    while (await input.hasMore()) {
      for await (const block of readFrame(input)) {
        size += block.length;
        if (!live && ++blocks > FREE_BLOCKS + size / LEAST_MEAN_BLOCK) {
          throw new Error("it has too many small blocks");
        }
        if (block.length > 0) yield block;
        // The work is synchronous, and other requests must get their turn.
        await setImmediate();
      }
    }
  } catch (error) {
    if (!(live && error instanceof CutOff)) throw error;
  } finally {
    await input.close();
  }
}

/** Gives the content of each block of the next frame. */
async function* readFrame(input: ByteReader): AsyncIterable<Uint8Array> {
  const magic = await input.take(4);
  if (magic.readUInt32LE() >>> 4 === SKIPPABLE_MAGIC) {
    await input.skip((await input.take(4)).readUInt32LE());
    yield new Uint8Array();
    return;
  }
  if (magic.readUInt32LE() !== FRAME_MAGIC) throw new Error("incorrect header check");
  const { header, window, checksumSize } = await readFrameHeader(input);
  if (window > MAX_WINDOW) throw new Error("its window is larger than the 8 MiB that HTTP allows");

  const hash = checksumSize > 0 ? (await (hashing ??= xxhash())).create64() : undefined;
  const output: Array<Uint8Array> = [];
  const decoder = new Decompress((content) => output.push(content));
  decoder.push(Buffer.concat([magic, header]));
  for (let isLast = false; !isLast;) {
    const blockHeader = await input.take(3);
    const bits = blockHeader.readUIntLE(0, 3);
    const [type, size] = [(bits >> 1) & 3, bits >> 3];
    isLast = (bits & 1) === 1;
    if (size > MAX_BLOCK) throw new Error("invalid block size");
    const block = await input.take(type === RUN_LENGTH_BLOCK ? 1 : size);
    const checksum = await input.take(isLast ? checksumSize : 0);
    decoder.push(Buffer.concat([blockHeader, block, checksum]), isLast);
    const content = Buffer.concat(output.splice(0));
    hash?.update(content);
    if (isLast && hash && checksum.readUInt32LE() !== Number(BigInt.asUintN(32, hash.digest()))) {
      throw new Error("incorrect data check");
    }
    yield content;
  }
}

const readFrameHeader = async (input: ByteReader) => {
  const descriptor = await input.take(1);
  const flags = descriptor.readUInt8();
  // A single segment has no field for its window, which is as large as its content.
  const isSingleSegment = (flags & 0x20) !== 0;
  if ((flags & 3) !== 0) throw new Error("it needs a dictionary");
  const windowField = await input.take(isSingleSegment ? 0 : 1);
  const sizeField = await input.take(
    flags >> 6 === 0 ? Number(isSingleSegment) : 1 << (flags >> 6),
  );
  const [code = 0] = windowField;
  return {
    header: Buffer.concat([descriptor, windowField, sizeField]),
    window: isSingleSegment
      ? sizeField.reduceRight((size, byte) => size * 256 + byte, 0)
      : 2 ** (10 + (code >> 3)) * (1 + (code & 7) / 8),
    checksumSize: flags & 4,
  };
};

class CutOff extends Error {
  override readonly message = "unexpected end of file";
}

/** Reads exact numbers of bytes from a body that comes in pieces of any size. */
class ByteReader {
  readonly #pieces: AsyncIterator<Uint8Array>;
  #unread: Uint8Array = new Uint8Array();

  constructor(body: AsyncIterable<Uint8Array>) {
    this.#pieces = body[Symbol.asyncIterator]();
  }

  async hasMore(): Promise<boolean> {
    while (this.#unread.length === 0) {
      const next = await this.#pieces.next();
      if (next.done) return false;
      this.#unread = next.value;
    }
    return true;
  }

  async take(count: number): Promise<Buffer> {
    const taken = Buffer.alloc(count);
    for (let at = 0; at < count;) {
      if (!await this.hasMore()) throw new CutOff();
      const piece = this.#unread.subarray(0, count - at);
      taken.set(piece, at);
      at += piece.length;
      this.#unread = this.#unread.subarray(piece.length);
    }
    return taken;
  }

  async close(): Promise<void> {
    await this.#pieces.return?.();
  }

  async skip(count: number): Promise<void> {
    for (let left = count; left > 0; left -= MAX_BLOCK) await this.take(Math.min(left, MAX_BLOCK));
  }
}
