import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Setup } from "../../contract.ts";
import { Failure } from "../components.tsx";
import type { Loaded } from "../hooks.ts";
import { Icon } from "../parts/icon.tsx";
import type { Choices } from "./request.ts";
import { Check, Servers } from "./servers.tsx";

export interface ModelList {
  readonly data: ReadonlyArray<{ readonly id: string }>;
}

interface Props {
  readonly setup: Setup;
  readonly models: Loaded<ModelList>;
  readonly choices: Choices;
  readonly onChange: (choices: Choices) => void;
}

export function Settings({ setup, models, choices, onChange }: Props): VNode {
  // Only a narrow screen folds them away.
  const [open, setOpen] = useState(false);
  const change = (fields: Partial<Choices>) => onChange({ ...choices, ...fields });
  const setBuiltin = (name: string, on: boolean) =>
    change({ builtins: [...choices.builtins.filter((one) => one !== name), ...on ? [name] : []] });

  return (
    <aside class="settings" aria-label="Settings">
      <button type="button" class="quiet" aria-expanded={open} onClick={() => setOpen(!open)}>
        Settings <span class="hint clip push">{choices.model || "No model"}</span>
        <Icon name={open ? "close" : "down"} />
      </button>
      <div class="stack">
        <ModelField models={models} model={choices.model} onChange={(model) => change({ model })} />
        <Servers servers={choices.servers} onChange={(servers) => change({ servers })} />
        {setup.builtins.length > 0 && (
          <fieldset class="stack tight">
            <legend>Built-in tools</legend>
            {setup.builtins.map(({ name }) => (
              <Check
                key={name}
                label={name}
                checked={choices.builtins.includes(name)}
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
            value={choices.instructions}
            onInput={({ currentTarget }) => change({ instructions: currentTarget.value })}
          />
        </label>
      </div>
    </aside>
  );
}

interface ModelProps extends Pick<Props, "models"> {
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
      <Failure error={models.error} onRetry={models.reload} />
    </>
  );
}
