// Sending commands: the token, the form that confirms one, and the word on what came of it.

import { capital, localInput, sentence, unitText, words, zone } from "./format.js";
import { change, html, isStale, refreshAll, state, withQuery } from "./live.js";
import { Component } from "./vendor/preact.module.js";

// Consoles behind one proxy share an origin, and each has a token of its own.
const TOKEN_KEY = `prognosd token ${location.pathname}`;
const NOTICE_MS = 8000;

export const heldToken = () => sessionStorage.getItem(TOKEN_KEY);
export const canAct = () => Boolean(state.frame?.has_actions) && !isStale();

export function forgetToken() {
  sessionStorage.removeItem(TOKEN_KEY);
  state.redraw();
}

// `action` has `command`, `label`, `text`, `fields` and `source`, and may have `given` values.
export const ask = (action) => change({ action: { ...action, id: newId() } });

export async function acknowledge({ group, name, code, title }) {
  const text = `Mark “${title}” as seen. It stays in view until its cause is gone.`;
  const action = { command: "acknowledge", label: "Acknowledge", text, fields: [], source: `${group}/${name}`, given: { code } };
  if (!heldToken()) return ask(action);
  const reply = await send({ ...action, id: newId() }, action.given, heldToken());
  if (reply.status === 401) ask(action);
  else tell(reply);
}

// crypto.randomUUID needs HTTPS, which a plant's network seldom has.
const newId = () => `console-${crypto.getRandomValues(new BigUint64Array(2)).join("-")}`;

async function send({ command, id, source }, values, token) {
  const file = Object.values(values).find((value) => value instanceof File);
  const url = file ? withQuery(`api/commands/${command}`, { id, name: source, filename: file.name }) : "api/commands";
  const body = file ?? JSON.stringify({ command, id, name: source, ...values });
  try {
    const response = await fetch(url, { method: "POST", body, headers: { Authorization: `Bearer ${token}` } });
    if (response.status === 401) forgetToken();
    if (response.status === 413) return { ok: false, message: "That is more than the server takes." };
    const reply = await response.json();
    if (reply.id) sessionStorage.setItem(TOKEN_KEY, token);
    return { ...reply, status: response.status };
  } catch {
    return { ok: false, message: "There was no answer, so this may or may not have been done. The log will show." };
  }
}

function tell(notice) {
  change({ notice, action: null });
  refreshAll();
  setTimeout(() => state.notice === notice && change({ notice: null }), NOTICE_MS);
}

const KINDS = {
  file: { read: (file) => file },
  number: { read: Number },
  "datetime-local": { read: (text) => new Date(text).toISOString() },
  text: { read: (text) => text.trim() },
};

function inputType({ title, format, type }) {
  if (title === "path") return "file";
  if (format === "date-time") return "datetime-local";
  return type === "number" || type === "integer" ? "number" : "text";
}

function Field({ field, action }) {
  const type = inputType(field);
  const hints = {
    file: `Samples or a table, up to ${action.largest_upload >> 20} MiB`,
    "datetime-local": `In your time zone, ${zone()}`,
  };
  const unit = field.type === "number" && action.unit ? `, in ${unitText(action.unit)}` : "";
  const initial = type === "datetime-local" ? localInput(action.openedAt) : action.given?.[field.name];
  return html`<label>
    <span>${words(field.name)}${unit}${!field.required && html` <small>optional</small>`}</span>
    <input name=${field.name} type=${type} required=${field.required} min=${field.minimum} defaultValue=${initial}
      step=${field.type === "number" ? "any" : 1} autocomplete="off" />
    <small>${hints[type] ?? capital(field.description ?? "")}</small>
  </label>`;
}

export class ActionDialog extends Component {
  openedAt = state.frame.wall;

  componentDidMount() {
    this.base.showModal();
  }

  submit = async (event) => {
    event.preventDefault();
    const { action } = this.props;
    const form = new FormData(event.target);
    const values = { ...action.given };
    for (const field of action.fields) {
      const entered = form.get(field.name);
      values[field.name] = entered === "" ? undefined : KINDS[inputType(field)].read(entered);
      if (entered.size > action.largest_upload) return this.setState({ problem: "That file is too large." });
    }
    this.setState({ isSending: true, problem: null });
    const reply = await send(action, values, form.get("token")?.trim() ?? heldToken());
    // Without an answer the id is kept, so that sending again cannot do it twice.
    if (reply.status) action.id = newId();
    if (!reply.ok) return this.setState({ isSending: false, problem: sentence(reply.message) });
    this.base?.close();
    tell(reply);
  };

  render({ action }, { isSending, problem }) {
    const shown = { ...action, openedAt: this.openedAt };
    return html`<dialog aria-labelledby="action-title" onClose=${() => state.action === action && change({ action: null })}>
      <form onSubmit=${this.submit}>
        <h2 id="action-title">${action.label}: ${action.source.split("/")[1]}</h2>
        <p>${action.text}</p>
        ${action.fields.map((field) => html`<${Field} field=${field} action=${shown} />`)}
        ${!heldToken() && html`<label>
          <span>Token</span>
          <input name="token" type="password" required pattern="[ -~]+" autocomplete="current-password" />
          <small>From the daemon’s token file. This tab keeps it until you close it or press Lock.</small>
        </label>`}
        ${problem && html`<p class="problem" role="alert">${problem}</p>`}
        <div class="buttons">
          <button type="button" onClick=${() => this.base.close()}>Cancel</button>
          <button class="primary" disabled=${isSending || !canAct()}>${isSending ? "Sending…" : action.label}</button>
        </div>
      </form>
    </dialog>`;
  }
}
