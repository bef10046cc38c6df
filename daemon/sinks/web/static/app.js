// The frame around every view, and the choice of view from the address.

import { ActionDialog, forgetToken, heldToken } from "./actions.js";
import { clockTime, moment, sentence } from "./format.js";
import { change, html, isStale, route, state } from "./live.js";
import { Icon, Tag } from "./parts.js";
import { Subject } from "./subject.js";
import { Component, render } from "./vendor/preact.module.js";
import { Alarms, Listing, Overview, WholeLog, verdict } from "./views.js";

const THEME_KEY = "prognosd theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (prefersDark.matches ? "dark" : "light");

function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME_KEY) ?? systemTheme();
  dispatchEvent(new Event("themechange"));
}

// Choosing the system's own theme goes back to following it.
function switchTheme() {
  const other = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  if (other === systemTheme()) localStorage.removeItem(THEME_KEY);
  else localStorage.setItem(THEME_KEY, other);
  applyTheme();
}

function View({ path, query }) {
  const Fixed = new Map([["", Overview], ["alarms", Alarms], ["log", WholeLog]]).get(path);
  if (Fixed) return html`<${Fixed} query=${query} />`;
  if (!/^[\w-]+(\/[\w-][^/]*)?$/.test(path)) return html`<${Listing} group="none" query=${{}} />`;
  return path.includes("/") ? html`<${Subject} source=${path} query=${query} />` : html`<${Listing} group=${path} query=${query} />`;
}

class App extends Component {
  componentDidMount() {
    state.redraw = () => this.forceUpdate();
    // Silence must show although no request has failed.
    setInterval(() => isStale() !== this.wasStale && state.redraw(), 500);
    addEventListener("hashchange", () => {
      getSelection().removeAllRanges();
      if (route().path !== this.path || route().query.page !== this.page) scrollTo(0, 0);
      if (route().path !== this.path) document.querySelector("main").focus({ preventScroll: true });
      state.redraw();
    });
  }

  render() {
    const { path, query } = route();
    const { frame, action, notice } = state;
    const [tone, text] = verdict();
    Object.assign(this, { path, page: query.page, wasStale: isStale() });
    document.title = [text, path.split("/")[1], frame?.site, "prognosd"].filter(Boolean).join(" · ");
    const groups = (frame?.groups ?? []).map(({ group, title }) => [group, title]);
    const tabs = [["", "Overview"], ["alarms", "Alarms"], ...groups, ["log", "Log"], ["system/daemon", "Daemon"]];
    return html`<div class=${isStale() ? "stale" : ""}>
      <header class="top">
        <a class="site" href="#/"><img src="icon.svg" alt="" />${frame?.site ?? "prognosd"}</a>
        <nav aria-label="Views">${tabs.map(([to, label]) => html`<a key=${to} href=${`#/${to}`}
          aria-current=${to.split("/")[0] === path.split("/")[0] ? "page" : undefined}>${label}</a>`)}</nav>
        <div class="tools">
          <a id="verdict" href="#/" role="status"><${Tag} tone=${tone}>${text}<//></a>
          ${heldToken() && html`<button onClick=${forgetToken} title="Forget the token">Lock</button>`}
          <button class="plain" onClick=${switchTheme} aria-label="Switch between light and dark"><${Icon} name="theme" /></button>
        </div>
        ${frame && html`<time>${clockTime(frame.wall)}${!frame.clock_synced && html`<small>clock not synchronised</small>`}</time>`}
      </header>
      <main tabindex="-1"><${View} key=${path} path=${path} query=${query} /></main>
      <div class="notices">
        ${isStale() && html`<p id="stale" role="alert"><${Icon} name="unknown" />
          <span><b>Not live.</b> The daemon has not answered${frame && ` since ${moment(frame.wall)}`}. This page keeps trying.</span></p>`}
        <div role="status">${notice && html`<p id="notice" class=${notice.ok ? "well" : "fault"}>
          <${Icon} name=${notice.ok ? "well" : "fault"} /><span>${sentence(notice.message)}</span>
          <button onClick=${() => change({ notice: null })}>Close</button></p>`}</div>
      </div>
      ${action && html`<${ActionDialog} action=${action} />`}
    </div>`;
  }
}

prefersDark.addEventListener("change", applyTheme);
applyTheme();
render(html`<${App} />`, document.getElementById("app"));
