import type { VNode } from "preact";
import { useContext, useRef } from "preact/hooks";
import { formatSize } from "../../../../domain/text.ts";
import { ClientContext } from "../client.ts";
import { Failure, Loading } from "../components.tsx";
import { useLoad } from "../hooks.ts";
import { useSeen } from "../lib/use_seen.ts";
import { Download, mediaPath } from "./download.tsx";

const FIRST_BYTES = 2 ** 16;

/** More than this is for an editor. */
const MAX_BYTES = 2 ** 20;

/** Reads the first `bytes` of a body, and abandons the rest. */
const readStart = async ({ body }: Response, bytes: number) => {
  const reader = body?.getReader();
  const decoder = new TextDecoder();
  let [text, size] = ["", 0];
  while (size < bytes) {
    const piece = (await reader?.read())?.value?.subarray(0, bytes - size);
    if (piece === undefined) break;
    text += decoder.decode(piece, { stream: true });
    size += piece.length;
  }
  await reader?.cancel();
  return { text, size };
};

/** A text from the gateway's media, which may be many megabytes long. */
export function StoredText({ id, size }: { readonly id: string; readonly size: number }): VNode {
  const client = useContext(ClientContext);
  const [element, seen] = useSeen();
  const wanted = useRef(FIRST_BYTES);
  const { value, error, loading, reload } = useLoad(
    async (signal) =>
      seen ? readStart(await client.send(mediaPath(id), { signal }), wanted.current) : undefined,
    [id, seen],
  );
  const showMore = () => {
    wanted.current *= 4;
    reload();
  };
  return (
    <div ref={element} class="stack tight">
      {value ? <pre tabIndex={0}>{value.text}</pre> : !error && <Loading />}
      {value && value.size < size && (
        <div class="row">
          <span class="hint">The first {formatSize(value.size)} of {formatSize(size)}</span>
          {value.size < MAX_BYTES && (
            <button type="button" class="quiet" disabled={loading} onClick={showMore}>
              Show more
            </button>
          )}
          <Download id={id} />
        </div>
      )}
      <Failure error={error} onRetry={reload} />
    </div>
  );
}
