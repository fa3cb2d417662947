import type { TargetedSubmitEvent, VNode } from "preact";
import { useState } from "preact/hooks";
import { asString } from "../../../../domain/json.ts";
import type { Setup } from "../../contract/status.ts";
import { Collapsible, ErrorNotice, Icon } from "../components.tsx";
import type { Loaded } from "../hooks.ts";
import type { ChatSettings, ServerChoice } from "./request.ts";

export interface ModelList {
  readonly data: ReadonlyArray<{ readonly id: string }>;
}

interface SettingsPanelProps {
  readonly setup: Setup;
  readonly models: Loaded<ModelList>;
  readonly settings: ChatSettings;
  readonly onChange: (settings: ChatSettings) => void;
}

export function SettingsPanel({ setup, models, settings, onChange }: SettingsPanelProps): VNode {
  // The panel collapses only on a narrow screen.
  const [open, setOpen] = useState(false);
  const change = (fields: Partial<ChatSettings>) => onChange({ ...settings, ...fields });
  const setModel = (model: string) => change({ model });
  const setBuiltin = (name: string, on: boolean) =>
    change({ builtins: [...settings.builtins.filter((one) => one !== name), ...on ? [name] : []] });

  return (
    <aside class="settings" aria-label="Settings">
      <button type="button" class="quiet" aria-expanded={open} onClick={() => setOpen(!open)}>
        Settings <span class="hint clip push">{settings.model || "No model"}</span>
        <Icon name={open ? "close" : "down"} />
      </button>
      <div class="stack">
        <ModelField models={models} model={settings.model} onChange={setModel} />
        <Servers servers={settings.servers} onChange={(servers) => change({ servers })} />
        {setup.builtins.length > 0 && (
          <fieldset class="stack tight">
            <legend>Built-in tools</legend>
            {setup.builtins.map(({ name }) => (
              <Checkbox
                key={name}
                label={name}
                checked={settings.builtins.includes(name)}
                onChange={(on) => setBuiltin(name, on)}
              />
            ))}
          </fieldset>
        )}
        <label class="field">
          Instructions
          <textarea
            rows={4}
            placeholder="Optional"
            value={settings.instructions}
            onInput={({ currentTarget }) => change({ instructions: currentTarget.value })}
          />
        </label>
      </div>
    </aside>
  );
}

interface ModelProps extends Pick<SettingsPanelProps, "models"> {
  readonly model: string;
  readonly onChange: (model: string) => void;
}

/** A server that lists no models may still serve them, so then the name is typed. */
function ModelField({ models, model, onChange }: ModelProps): VNode {
  const listed = models.value?.data.map(({ id }) => id) ?? [];
  const names = new Set(model === "" ? listed : [...listed, model]);
  return (
    <>
      <label class="field">
        Model
        {listed.length > 0
          ? (
            <select value={model} onChange={({ currentTarget }) => onChange(currentTarget.value)}>
              {[...names].map((name) => <option key={name} value={name}>{name}</option>)}
            </select>
          )
          : (
            <input
              value={model}
              placeholder={models.loading ? "Loading…" : "The model's name"}
              onInput={({ currentTarget }) => onChange(currentTarget.value)}
            />
          )}
      </label>
      <ErrorNotice error={models.error} onRetry={models.reload} />
    </>
  );
}

interface CheckboxProps {
  readonly label: string;
  readonly checked: boolean;
  readonly disabled?: boolean;
  readonly onChange: (checked: boolean) => void;
}

function Checkbox({ label, onChange, ...state }: CheckboxProps): VNode {
  return (
    <label class="check">
      <input
        type="checkbox"
        {...state}
        onChange={({ currentTarget }) => onChange(currentTarget.checked)}
      />
      <span class="clip">{label}</span>
    </label>
  );
}

interface ServersProps {
  readonly servers: ReadonlyArray<ServerChoice>;
  readonly onChange: (servers: ReadonlyArray<ServerChoice>) => void;
}

function Servers({ servers, onChange }: ServersProps): VNode {
  const change = (server: ServerChoice, fields: Partial<ServerChoice>) =>
    onChange(servers.map((one) => one === server ? { ...one, ...fields } : one));

  const add = (event: TargetedSubmitEvent<HTMLFormElement>) => {
    event.preventDefault();
    const fields = new FormData(event.currentTarget);
    const [label, url] = [asString(fields.get("label")), asString(fields.get("url"))];
    const others = servers.filter((one) => one.label !== label);
    onChange([...others, { label, url, on: true, needsApproval: true }]);
    event.currentTarget.reset();
  };

  return (
    <fieldset class="stack tight">
      <legend>MCP servers</legend>
      {servers.length === 0 && <p class="hint">None is configured.</p>}
      {servers.map((server) => (
        <div key={server.label} class="server" role="group" aria-label={server.label}>
          <div class="row">
            <Checkbox
              label={server.label}
              checked={server.on}
              disabled={server.attached}
              onChange={(on) =>
                change(server, { on })}
            />
            {server.attached && <span class="hint push">always on</span>}
          </div>
          {server.on && (
            <Checkbox
              label="Ask before each call"
              checked={server.needsApproval}
              onChange={(needsApproval) => change(server, { needsApproval })}
            />
          )}
        </div>
      ))}
      <Collapsible title="Add one by URL">
        {() => (
          <form class="stack tight" onSubmit={add}>
            <input name="label" aria-label="Label" placeholder="Label" required />
            <input name="url" type="url" aria-label="URL" placeholder="https://…/mcp" required />
            <button type="submit">Add</button>
          </form>
        )}
      </Collapsible>
    </fieldset>
  );
}
