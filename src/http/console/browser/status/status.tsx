// The Status view, which checks each upstream and MCP server, and shows the tenant's usage.
import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { GatewayProblem, Setup } from "../../contract/status.ts";
import { ErrorNotice } from "../components.tsx";
import { useJson } from "../hooks.ts";
import { Problem } from "./health.tsx";
import { Servers } from "./servers.tsx";
import { Upstreams } from "./upstreams.tsx";
import { Usage } from "./usage.tsx";

export interface StatusProps {
  readonly setup: Setup;
  /** Why `setup` could not be renewed, and so may be out of date. */
  readonly setupError: Error | undefined;
  readonly reloadSetup: () => void;
}

export function Status({ setup, setupError, reloadSetup }: StatusProps): VNode {
  const [checks, setChecks] = useState(0);
  // Sluice may have restarted or reloaded with other servers.
  useEffect(reloadSetup, [checks]);
  return (
    <div class="status">
      <div class="column stack loose">
        <header class="row">
          <h1>Status</h1>
          <span class="hint">Sluice {setup.version}</span>
          <button type="button" class="push" onClick={() => setChecks(checks + 1)}>
            Check again
          </button>
        </header>
        {setupError
          ? <ErrorNotice error={setupError} />
          : <Checks key={JSON.stringify([checks, setup])} setup={setup} />}
      </div>
    </div>
  );
}

function Checks({ setup }: { readonly setup: Setup }): VNode {
  return (
    <>
      <Upstreams />
      <Servers setup={setup} />
      <OtherProblems />
      <p class="hint">
        These checks run no model. To see whether each model calls tools properly, run{" "}
        <code>sluice check</code>.
        {setup.tenant !== undefined && " It also gives each server's address and whole error."}
      </p>
      <Usage />
    </>
  );
}

function OtherProblems(): VNode | null {
  const { value = [], error } = useJson<Array<GatewayProblem>>("console/check/gateway", "POST");
  if (value.length === 0 && error === undefined) return null;
  return (
    <section class="stack" aria-label="Other problems">
      <h2>Other problems</h2>
      <ErrorNotice error={error} />
      {value.map(({ title, ...problem }) => (
        <article key={title} class="card stack tight" aria-label={title}>
          <strong>{title}</strong>
          <Problem {...problem} />
        </article>
      ))}
    </section>
  );
}
