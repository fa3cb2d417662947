import type { VNode } from "preact";
import { useContext, useEffect, useMemo } from "preact/hooks";
import { formatSize } from "../../../domain/text.ts";
import { ClientContext } from "./client.ts";
import { Failure, Loading } from "./components.tsx";
import { useLoad } from "./hooks.ts";
import { useSeen } from "./lib/use_seen.ts";
import { Download, mediaPath } from "./parts/download.tsx";
import { Picture } from "./parts/picture.tsx";

interface Props {
  readonly id: string;
  readonly alt: string;
}

/** Not SVG, which can hold scripts. */
export const isRaster = (mimeType: string): boolean => /^image\/[a-z0-9-]+$/.test(mimeType);

/** An image from the gateway's media, fetched once it comes into view. */
export function StoredImage({ id, alt }: Props): VNode {
  const client = useContext(ClientContext);
  const [element, seen] = useSeen();
  const { value, error, reload } = useLoad(
    async (signal) => seen ? (await client.send(mediaPath(id), { signal })).blob() : undefined,
    [id, seen],
  );
  return (
    <div ref={element} class={value || error ? undefined : "placeholder"}>
      {value
        ? <BlobImage id={id} alt={alt} blob={value} />
        : error
        ? <Failure error={error} onRetry={reload} />
        : <Loading />}
    </div>
  );
}

function BlobImage({ id, alt, blob }: Props & { readonly blob: Blob }): VNode {
  const url = useMemo(() => URL.createObjectURL(isRaster(blob.type) ? blob : blob.slice()), [blob]);
  useEffect(() => () => URL.revokeObjectURL(url), [url]);
  const caption = `${blob.type.replace("image/", "").toUpperCase()}, ${formatSize(blob.size)}`;
  return <Picture src={url} alt={alt} caption={caption} action={<Download id={id} />} />;
}
