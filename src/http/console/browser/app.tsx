import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import type { Setup } from "../contract.ts";
import { ClientContext, isUnauthorized, makeClient } from "./client.ts";
import { Failure, Loading } from "./components.tsx";
import { useLoad } from "./hooks.ts";
import { KeyForm } from "./key_form.tsx";
import { useRemembered } from "./lib/use_remembered.ts";
import { useTheme } from "./lib/use_theme.ts";
import { Shell } from "./shell.tsx";

/** Asks for a key if one is needed, and then shows the console. */
export function App(): VNode {
  const theme = useTheme();
  const [key, setKey] = useRemembered("sessionStorage", "sluice.key");
  const setup = useLoad((signal) => makeClient(key).json<Setup>("console/setup", { signal }), [
    key,
  ]);
  // A 401 may be a model server's, so only the gateway's own route can say that the key is bad.
  const client = useMemo(() => makeClient(key, setup.reload), [key]);

  if (isUnauthorized(setup.error)) return <KeyForm refused={key !== ""} onKey={setKey} />;
  if (setup.value === undefined) {
    return (
      <main class="gate">
        {setup.error ? <Failure error={setup.error} onRetry={setup.reload} /> : <Loading />}
      </main>
    );
  }
  return (
    <ClientContext value={client}>
      <Shell key={key} setup={setup.value} theme={theme} onSignOut={() => setKey("")} />
    </ClientContext>
  );
}
