import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { abbreviate } from "../../../../domain/text.ts";
import { plural } from "../format.ts";

/** A browser takes seconds to lay out megabytes of text. */
const FIRST_SHOWN = 65_536;

/** Someone else's text, exactly as it is. A long one is shown a part at a time. */
export function TextBlock({ text }: { readonly text: string }): VNode {
  const [shown, setShown] = useState(FIRST_SHOWN);
  return (
    <>
      <pre tabIndex={text.length > 300 ? 0 : undefined}>{abbreviate(text, shown)}</pre>
      {text.length > shown && (
        <button
          type="button"
          class="quiet"
          onClick={() => setShown(shown * 2)}
        >
          Show more ({plural(text.length - shown, "character")} left)
        </button>
      )}
    </>
  );
}
