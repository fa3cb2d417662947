import type { VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { isUnauthorized, makeClient } from "./client.ts";
import { Brand, ErrorNotice } from "./components.tsx";
import { useAction } from "./hooks.ts";
import { useViewTitle } from "./title.ts";

interface KeyFormProps {
  /** Whether the key that was in use has stopped working. */
  readonly wasRevoked: boolean;
  /** Called with a key that the gateway has accepted. */
  readonly onKey: (key: string) => void;
}

const REFUSED = { message: "That key is not one of this gateway's." };

const REVOKED = { message: "Your key is no longer one of this gateway's." };

/** A refused key stays in the field, to be corrected, or sent again once the operator has added it. */
export function KeyForm({ wasRevoked, onKey }: KeyFormProps): VNode {
  useViewTitle("Sign in");
  const input = useRef<HTMLInputElement>(null);
  const { run, busy, error } = useAction();
  useEffect(() => {
    if (busy) return;
    input.current?.focus();
    input.current?.select();
  }, [busy]);
  const submit = (event: Event) => {
    event.preventDefault();
    const key = input.current?.value.trim() ?? "";
    run(async () => {
      await makeClient(key).json("console/setup");
      onKey(key);
    });
  };
  const problem = isUnauthorized(error) ? REFUSED : error;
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
        {!busy && <ErrorNotice error={problem ?? (wasRevoked ? REVOKED : undefined)} />}
        <button type="submit" class="primary">Open the console</button>
        <p class="hint">The key is kept in this tab only. You will see its tenant's data.</p>
      </form>
    </main>
  );
}
