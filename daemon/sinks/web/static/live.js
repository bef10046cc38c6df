// The address, the link to the daemon, and updates that never disturb the reader.

import htm from "./vendor/htm.module.js";
import { Component, h } from "./vendor/preact.module.js";

export const html = htm.bind(h);
export const PERIOD_MS = 2000;
const SILENT_MS = 8000;
const LONGEST_PRESS_MS = 5000;

// What the whole page shares. `change` redraws it.
export const state = { frame: null, heardAt: Date.now(), isFailing: false, isBlind: true, action: null, notice: null, redraw() {} };
export const isStale = () => state.isFailing || Date.now() - state.heardAt > SILENT_MS;

export function change(changes) {
  Object.assign(state, changes);
  state.redraw();
}

export function route() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path, query: Object.fromEntries(new URLSearchParams(query)) };
}

export function withQuery(path, query) {
  const text = new URLSearchParams(Object.entries(query).filter(([, value]) => (value ?? "") !== "")).toString();
  return text ? `${path}?${text}` : path;
}

export const hrefWith = (changes) => withQuery(`#/${route().path}`, { ...route().query, ...changes });

// For typing, where each key must not become a step for the Back button.
export function replaceQuery(changes) {
  history.replaceState(null, "", hrefWith(changes));
  state.redraw();
}

// Nothing may move between a press and its click.
let press = Promise.resolve();
addEventListener("pointerdown", () => {
  press = new Promise((release) => {
    const ended = new AbortController();
    const end = () => (ended.abort(), setTimeout(release, 100));
    for (const kind of ["pointerup", "pointercancel"]) addEventListener(kind, end, { signal: ended.signal });
    setTimeout(end, LONGEST_PRESS_MS);
  });
}, true);

const mounted = new Set();
export const refreshAll = () => mounted.forEach((each) => each.load());
document.addEventListener("visibilitychange", () => document.hidden || refreshAll());

// Fetches `url` again and again, and draws `show(data, problem)`. The one that `isMain` speaks for the daemon.
export class Live extends Component {
  componentDidMount() {
    mounted.add(this);
    this.load();
  }

  componentDidUpdate({ url }) {
    if (url !== this.props.url) this.load();
    // A row that has moved has lost the focus.
    if (this.focused?.isConnected && document.activeElement === document.body) this.focused.focus({ preventScroll: true });
    this.focused = null;
  }

  componentWillUnmount() {
    mounted.delete(this);
    clearTimeout(this.timer);
    this.request = null;
  }

  async load() {
    clearTimeout(this.timer);
    const request = (this.request = {});
    const { url, isMain, period = PERIOD_MS } = this.props;
    const { data, problem, isGone } = await fetchJson(url);
    await press;
    if (request !== this.request) return;
    this.focused = document.activeElement;
    this.setState(data || isGone ? { data, problem, url } : { problem });
    if (isMain) change(data || isGone ? { frame: data?.frame ?? state.frame, isBlind: !data, heardAt: Date.now(), isFailing: false } : { isFailing: true });
    this.timer = setTimeout(() => document.hidden || this.load(), problem ? PERIOD_MS : period);
  }

  render({ show, isMain }, { data, problem }) {
    const failure = problem && !(isMain && data) && html`<p class="empty" role="status">${problem}</p>`;
    return [failure, data ? show(data) : !problem && html`<p class="empty">Loading…</p>`];
  }
}

async function fetchJson(url) {
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(SILENT_MS) });
    if (response.ok) return { data: await response.json() };
    // A proxy's own errors are HTML.
    const isOurs = response.headers.get("Content-Type")?.startsWith("text/plain");
    const problem = isOurs ? await response.text() : `The server answered ${response.status}.`;
    return { problem, isGone: isOurs && response.status === 404 };
  } catch {
    return { problem: "The daemon does not answer." };
  }
}

// A part of the page that stands still, and says so, while text in it is selected.
export class Steady extends Component {
  shouldComponentUpdate() {
    const selection = getSelection();
    const isHeld = !selection.isCollapsed && selection.containsNode(this.base, true) && !document.activeElement.matches("input");
    this.base.toggleAttribute("data-held", isHeld);
    return !isHeld;
  }

  render({ tag: Tag = "div", children, ...attributes }) {
    return html`<${Tag} ...${attributes}>${children}<//>`;
  }
}
