// The console's entry: signing in, the top bar, and the choice of view.
import { render, type VNode } from "preact";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Setup } from "../contract/status.ts";
import { ClientContext, isUnauthorized, makeClient } from "./client.ts";
import { Brand, Icon, Loading, Notice } from "./components.tsx";
import { useHashLocation, useLoad, useStorage } from "./hooks.ts";
import { Inspector } from "./inspector/inspector.tsx";
import { Playground } from "./playground/playground.tsx";
import { Status } from "./status.tsx";
import { useViewTitle } from "./title.ts";

/** Asks for a key if one is needed, and then shows the console. */
function App(): VNode {
  const theme = useTheme();
  const [key, setKey] = useStorage("sessionStorage", "sluice.key");
  const loadSetup = (signal: AbortSignal) =>
    makeClient(key).json<Setup>("console/setup", { signal });
  const setup = useLoad(loadSetup, [key]);
  // A 401 may be a model server's, so only the gateway's own route can say that the key is bad.
  const client = useMemo(() => makeClient(key, setup.reload), [key]);

  if (isUnauthorized(setup.error)) return <KeyForm refused={key !== ""} onKey={setKey} />;
  if (setup.value === undefined) {
    return (
      <main class="gate">
        <Loading error={setup.error} onRetry={setup.reload} />
      </main>
    );
  }
  return (
    <ClientContext value={client}>
      <Shell key={key} setup={setup.value} theme={theme} onSignOut={() => setKey("")} />
    </ClientContext>
  );
}

/** `refused` says that the last key was wrong. */
function KeyForm({ refused, onKey }: { refused: boolean; onKey: (key: string) => void }): VNode {
  useViewTitle("Sign in");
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

const VIEWS = { playground: "Playground", responses: "Responses", status: "Status" } as const;

interface ShellProps {
  readonly setup: Setup;
  readonly theme: ReturnType<typeof useTheme>;
  readonly onSignOut: () => void;
}

function Shell({ setup, theme, onSignOut }: ShellProps): VNode {
  const { view, id } = useHashLocation();
  useViewTitle(VIEWS[view]);
  const themeLabel = `Use the ${theme.other} theme`;

  return (
    <div class="shell">
      <header class="top">
        <Brand />
        <nav aria-label="Console">
          {Object.entries(VIEWS).map(([name, label]) => (
            <a key={name} href={`#/${name}`} aria-current={name === view ? "page" : undefined}>
              {label}
            </a>
          ))}
        </nav>
        <div class="row">
          {setup.tenant !== undefined && (
            <>
              <span class="badge plain clip" title="Tenant">{setup.tenant}</span>
              <button type="button" class="quiet" onClick={onSignOut}>Sign out</button>
            </>
          )}
          <button
            type="button"
            class="quiet"
            aria-label={themeLabel}
            title={themeLabel}
            onClick={theme.toggle}
          >
            <Icon name={theme.isDark ? "sun" : "moon"} />
          </button>
        </div>
      </header>
      <main>
        {/* It stays mounted, so that a conversation goes on behind the other views. */}
        <Playground setup={setup} hidden={view !== "playground"} />
        {view === "responses" && <Inspector id={id} />}
        {view === "status" && <Status setup={setup} />}
      </main>
    </div>
  );
}

/** The system's theme, unless the user has chosen the other. */
const useTheme = () => {
  const [system] = useState(() => matchMedia("(prefers-color-scheme: dark)"));
  const [systemIsDark, setSystemIsDark] = useState(system.matches);
  const [chosen, choose] = useStorage("localStorage", "sluice.theme");
  useEffect(() => {
    system.onchange = () => setSystemIsDark(system.matches);
  }, []);
  useLayoutEffect(() => {
    document.documentElement.style.colorScheme = chosen;
  }, [chosen]);

  const isDark = chosen === "" ? systemIsDark : chosen === "dark";
  const other = isDark ? "light" : "dark";
  return { isDark, other, toggle: () => choose(isDark === systemIsDark ? other : "") };
};

render(<App />, document.getElementById("console") ?? document.body);
