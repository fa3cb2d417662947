import type { VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { Notice } from "./components.tsx";
import { Brand } from "./parts/icon.tsx";

interface Props {
  /** Whether the last key was wrong. */
  readonly refused: boolean;
  readonly onKey: (key: string) => void;
}

export function KeyForm({ refused, onKey }: Props): VNode {
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => input.current?.focus(), []);
  const submit = (event: Event) => {
    event.preventDefault();
    onKey(input.current?.value.trim() ?? "");
  };
  return (
    <main class="gate">
      <form class="card stack" onSubmit={submit}>
        <h1>
          <Brand />
        </h1>
        <label class="field">
          API key
          <input
            ref={input}
            type="password"
            autocomplete="off"
            required
            pattern="\s*[!-~]+\s*"
            title="A key is printable ASCII with no spaces."
          />
        </label>
        {refused && <Notice tone="bad">That key is not one of this gateway's.</Notice>}
        <button type="submit" class="primary">Open the console</button>
        <p class="hint">The key is kept in this tab only. You will see its tenant's data.</p>
      </form>
    </main>
  );
}
