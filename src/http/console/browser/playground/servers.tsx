// The settings of MCP servers.
import type { TargetedSubmitEvent, VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import { asString } from "../../../../domain/json.ts";
import { Collapsible, Icon, Notice } from "../components.tsx";
import {
  changeServer,
  type ChatSettings,
  type ServerChoice,
  serverNamed,
} from "./chat_settings.ts";

interface CheckboxProps {
  readonly label: string;
  readonly checked: boolean;
  readonly disabled?: boolean;
  readonly onChange: (checked: boolean) => void;
}

export function Checkbox({ label, onChange, ...state }: CheckboxProps): VNode {
  return (
    <label class="check">
      <input
        type="checkbox"
        {...state}
        onChange={({ currentTarget }) => onChange(currentTarget.checked)}
      />
      <span>{label}</span>
    </label>
  );
}

interface ServersProps {
  readonly settings: ChatSettings;
  readonly onChange: (settings: ChatSettings) => void;
}

export function Servers({ settings, onChange }: ServersProps): VNode {
  const fieldset = useRef<HTMLFieldSetElement>(null);
  const remove = (server: ServerChoice) => {
    onChange({ ...settings, servers: settings.servers.filter((one) => one !== server) });
    fieldset.current?.querySelector("summary")?.focus();
  };
  return (
    <fieldset ref={fieldset} class="stack tight">
      <legend>MCP servers</legend>
      {settings.servers.length === 0 && <p class="hint">None is configured.</p>}
      {settings.servers.map((server) => (
        <Server
          key={server.label}
          server={server}
          onChange={(fields) => onChange(changeServer(settings, server.label, fields))}
          onRemove={() => remove(server)}
        />
      ))}
      <Collapsible key="add" title="Add one by URL">
        {() => <AddServer settings={settings} onChange={onChange} />}
      </Collapsible>
    </fieldset>
  );
}

interface ServerProps {
  readonly server: ServerChoice;
  readonly onChange: (fields: Partial<ServerChoice>) => void;
  readonly onRemove: () => void;
}

function Server({ server, onChange, onRemove }: ServerProps): VNode {
  const { label, url, on, attached, added, allowedTools, needsApproval } = server;
  return (
    <div class="server" role="group" aria-label={label}>
      <div class="row">
        <Checkbox
          label={label}
          checked={on}
          disabled={attached}
          onChange={(on) => onChange({ on })}
        />
        {attached && <span class="hint push">always on</span>}
        {added && (
          <button
            type="button"
            class="quiet push"
            aria-label={`Remove ${label}`}
            onClick={onRemove}
          >
            <Icon name="close" />
          </button>
        )}
      </div>
      {url && <p class="hint">{url}</p>}
      {on && (
        <Checkbox
          label="Ask before each call"
          checked={needsApproval}
          onChange={(needsApproval) => onChange({ needsApproval })}
        />
      )}
      {on && allowedTools !== undefined && (
        <Checkbox
          label="Only the tools that the opened response allowed"
          checked={!server.allowsAll}
          onChange={(only) => onChange({ allowsAll: !only })}
        />
      )}
    </div>
  );
}

const problemWith = (label: string, url: string, settings: ChatSettings): string | undefined => {
  const existing = serverNamed(settings, label);
  if (label === "") return "Give the server a label.";
  if (label === "sluice" || (existing && !existing.added)) {
    return `The label ${label} is taken. Choose another.`;
  }
  return /^https?:/i.test(url) ? undefined : "The URL must start with http:// or https://.";
};

/** Adding a label again replaces its URL. */
function AddServer({ settings, onChange }: ServersProps): VNode {
  const [problem, setProblem] = useState<string>();
  const add = (event: TargetedSubmitEvent<HTMLFormElement>) => {
    event.preventDefault();
    const fields = new FormData(event.currentTarget);
    const [label, url] = [asString(fields.get("label")).trim(), asString(fields.get("url"))];
    const found = problemWith(label, url, settings);
    setProblem(found);
    if (found !== undefined) return;
    const others = settings.servers.filter((one) => one.label !== label);
    const server = { label, url, added: true, on: true, needsApproval: true };
    onChange({ ...settings, servers: [...others, server] });
    event.currentTarget.reset();
  };
  return (
    <form class="stack tight" autocomplete="off" onSubmit={add}>
      <input name="label" aria-label="Label" placeholder="Label" required />
      <input name="url" type="url" aria-label="URL" placeholder="https://…/mcp" required />
      {problem && <Notice tone="bad">{problem}</Notice>}
      <button type="submit">Add</button>
    </form>
  );
}
