// The panel of settings, which also lists the tab's earlier conversations.
import type { VNode } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { abbreviate } from "../../../../domain/text.ts";
import type { Setup } from "../../contract/status.ts";
import { Icon } from "../components.tsx";
import type { Loaded } from "../hooks.ts";
import { type Chat, titleOf } from "./chat.ts";
import type { ChatSettings } from "./chat_settings.ts";
import { Checkbox, Servers } from "./servers.tsx";

export interface ModelList {
  readonly data: ReadonlyArray<{ readonly id: string }>;
}

interface SettingsPanelProps {
  readonly setup: Setup;
  readonly models: Loaded<ModelList>;
  readonly settings: ChatSettings;
  readonly onChange: (settings: ChatSettings) => void;
  /** The key of the last turn. A new one must not be hidden by the panel. */
  readonly lastTurn: number | undefined;
  readonly earlier: ReadonlyArray<Chat>;
  readonly onReturn: (chat: Chat) => void;
}

export function SettingsPanel(props: SettingsPanelProps): VNode {
  const { setup, models, settings, onChange, lastTurn, earlier, onReturn } = props;
  // The panel collapses only on a narrow screen.
  const [open, setOpen] = useState(false);
  useLayoutEffect(() => setOpen(false), [lastTurn]);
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
        <h2>Settings</h2>
        <ModelField models={models} model={settings.model} onChange={setModel} />
        <Servers settings={settings} onChange={onChange} />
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
        {earlier.length > 0 && (
          <fieldset class="chats">
            <legend>Earlier conversations</legend>
            {earlier.map((chat, i) => (
              <button
                key={i}
                type="button"
                class="quiet"
                onClick={() => onReturn(chat)}
              >
                <span class="clip">{abbreviate(titleOf(chat))}</span>
              </button>
            ))}
          </fieldset>
        )}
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
  );
}
