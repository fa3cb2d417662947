import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { Notice } from "../components.tsx";

interface Props {
  /** A blob or data URL. The page's policy allows no other. */
  readonly src: string;
  readonly alt: string;
  /** Follows the dimensions. */
  readonly caption?: string;
  readonly action?: VNode;
}

/** An image, with the dimensions that the browser found in it. */
export function Picture({ src, alt, caption, action }: Props): VNode {
  const [size, setSize] = useState<string>();
  const [broken, setBroken] = useState<string>();
  const image = (
    <img
      src={src}
      alt={alt}
      decoding="async"
      onLoad={({ currentTarget: { naturalWidth, naturalHeight } }) =>
        setSize(`${naturalWidth}×${naturalHeight}`)}
      onError={() => setBroken(src)}
    />
  );
  const framed = src.startsWith("blob:")
    ? <a href={src} target="_blank" rel="noreferrer" title="Open at full size">{image}</a>
    : image;
  return (
    <figure class="picture">
      <figcaption>
        {size && <strong>{size}</strong>}
        <span class="hint">{caption}</span>
        {action}
      </figcaption>
      {broken === src ? <Notice tone="warn">This browser cannot show the image.</Notice> : framed}
    </figure>
  );
}
