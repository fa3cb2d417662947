// The console's entry: signing in, the top bar, and the choice of view.
import { render, type VNode } from "preact";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Setup } from "../contract/status.ts";
import { ClientContext, isUnauthorized, makeClient } from "./client.ts";
import { Brand, Icon, Loading } from "./components.tsx";
import { restoreFocus } from "./focus.ts";
import { type Loaded, useHashLocation, useLoad, useStorage } from "./hooks.ts";
import { Inspector } from "./inspector/inspector.tsx";
import { KeyForm } from "./key_form.tsx";
import { Playground } from "./playground/playground.tsx";
import { forgetPlayground } from "./playground/storage.ts";
import { Status, type StatusProps } from "./status/status.tsx";
import { useViewTitle } from "./title.ts";

/** Asks for a key if one is needed, and then shows the console. */
function App(): VNode {
  const theme = useTheme();
  const [key, setKey] = useStorage("sessionStorage", "sluice.key");
  const setup = useSetup(key);
  const [hasSignedIn, setHasSignedIn] = useState(false);
  // A 401 may be a model server's, so only the gateway's own route can say that the key is bad.
  const client = useMemo(() => makeClient(key, setup.reload), [key]);
  const signOut = () => {
    forgetPlayground();
    setKey("");
  };

  const signIn = (accepted: string) => {
    setKey(accepted);
    setHasSignedIn(true);
    // It may be the very key that was refused before.
    setup.reload();
  };

  if (isUnauthorized(setup.error)) {
    return <KeyForm wasRevoked={key !== "" && !setup.loading} onKey={signIn} />;
  }
  if (setup.value === undefined) {
    return (
      <main class="gate">
        <Loading error={setup.error} onRetry={setup.reload} />
      </main>
    );
  }
  return (
    <ClientContext value={client}>
      <Shell
        key={key}
        setup={setup.value}
        setupError={setup.error}
        reloadSetup={setup.reload}
        takesFocus={hasSignedIn}
        theme={theme}
        onSignOut={signOut}
      />
    </ClientContext>
  );
}

/** Loads it again when the user comes back, since Sluice may by then have other servers. */
const useSetup = (key: string): Loaded<Setup> => {
  const loaded = useLoad((signal) => makeClient(key).json<Setup>("console/setup", { signal }), [
    key,
  ]);
  useEffect(() => {
    addEventListener("focus", loaded.reload);
    return () => removeEventListener("focus", loaded.reload);
  }, []);
  // It stays the same object until something in it changes.
  return { ...loaded, value: useMemo(() => loaded.value, [JSON.stringify(loaded.value)]) };
};

const VIEWS = { playground: "Playground", responses: "Responses", status: "Status" } as const;

interface ShellProps extends StatusProps {
  /** Whether it replaces a form that had the focus. */
  readonly takesFocus: boolean;
  readonly theme: ReturnType<typeof useTheme>;
  readonly onSignOut: () => void;
}

function Shell(
  { setup, setupError, reloadSetup, takesFocus, theme, onSignOut }: ShellProps,
): VNode {
  const { view, id } = useHashLocation();
  useViewTitle(VIEWS[view]);
  const main = useFocusInView(view, takesFocus);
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
      <main ref={main} tabIndex={-1}>
        {/* It stays mounted, so that a conversation goes on behind the other views. */}
        <Playground setup={setup} hidden={view !== "playground"} />
        {view === "responses" && <Inspector id={id} />}
        {view === "status" && (
          <Status setup={setup} setupError={setupError} reloadSetup={reloadSetup} />
        )}
      </main>
    </div>
  );
}

/** Focuses a new view, if what had the focus has gone with the old one and nothing else took it. */
const useFocusInView = (view: string, atFirst: boolean) => {
  const main = useRef<HTMLElement>(null);
  const isWanted = useRef(atFirst);
  useEffect(() => {
    if (isWanted.current) restoreFocus(main.current);
    isWanted.current = true;
  }, [view]);
  return main;
};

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
