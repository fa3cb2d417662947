import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import type { Setup } from "../contract.ts";
import { Inspector } from "./inspector/inspector.tsx";
import { useRoute } from "./lib/use_route.ts";
import type { Theme } from "./lib/use_theme.ts";
import { Brand, Icon } from "./parts/icon.tsx";
import { Playground } from "./playground/playground.tsx";
import { Status } from "./status.tsx";

const VIEWS = { playground: "Playground", responses: "Responses", status: "Status" } as const;

interface Props {
  readonly setup: Setup;
  readonly theme: Theme;
  readonly onSignOut: () => void;
}

export function Shell({ setup, theme, onSignOut }: Props): VNode {
  const { view, id } = useRoute();
  useEffect(() => {
    document.title = `${VIEWS[view]} · Sluice`;
  }, [view]);
  const themeLabel = `Use the ${theme.isDark ? "light" : "dark"} theme`;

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
