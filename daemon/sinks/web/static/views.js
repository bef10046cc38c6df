// The first screen, and the lists.

import { Figure } from "./chart.js";
import { plural } from "./format.js";
import { Live, Steady, html, isStale, state, withQuery } from "./live.js";
import { AlarmList, Choices, Icon, Log, Pager, Panel, Search, Sentence, SubjectTable, ZoneNote } from "./parts.js";

// [tone, text] for the whole site.
export function verdict() {
  if (isStale() || state.isBlind) return ["unknown", isStale() ? "Not live" : "Not known"];
  const { severities, to_watch } = state.frame;
  const counts = ["fault", "warning"].filter((each) => severities[each]).map((each) => plural(severities[each], each));
  if (counts.length) return [severities.fault ? "fault" : "warning", counts.join(", ")];
  return to_watch ? ["watch", `${to_watch} to watch`] : ["well", "All clear"];
}

function Attention({ alarms, total, to_watch }) {
  const [tone] = verdict();
  if (!total && !to_watch.length) {
    const [title, text] = tone === "well" ? ["Nothing needs attention", "No alarm is active."] : ["The state of the plant is not known", "What follows is the last that was heard."];
    return html`<div class="calm ${tone}"><${Icon} name=${tone} /><div><h2>${title}</h2><p>${text}</p></div></div>`;
  }
  return html`<section class="panel" aria-label="Needs attention">
    <header><h2>Needs attention</h2>${total > alarms.length && html`<a href="#/alarms">All ${total} alarms</a>`}</header>
    <${AlarmList} alarms=${alarms} />
    <ul class="alarms">${to_watch.map((each) => html`<li key=${each.source} class="watch">
      <${Icon} name="watch" />
      <div>
        <h3><a href=${`#/${each.source}`}>${each.name}</a>: ${each.state}</h3>
        <${Sentence} text=${each.detail} name=${each.name} />
        <small><b>Watch it.</b> No alarm has been raised so far.</small>
      </div>
    </li>`)}</ul>
  </section>`;
}

function FirstChart({ table: { rows: [row], by_age } }) {
  const url = withQuery(`view/subject/${row.source}/charts`, { main: 1, last: by_age ? null : 86400 });
  const show = ({ charts: [chart], span }) => chart && html`<${Figure} chart=${{ ...chart, title: `${row.name}: ${chart.title.toLowerCase()}` }} span=${[null, span[1]]} />`;
  return html`<div class="side"><${Live} url=${url} period=${5000} show=${show} /></div>`;
}

function Group({ table }) {
  const { group, title, rows, running, finished } = table;
  const counts = finished ? `${running} on test, ${finished} finished` : `All ${running}`;
  const hasChart = group !== "devices" && rows.length > 0;
  return html`<${Panel} title=${title} aside=${running + finished > 1 && html`<a href=${`#/${group}`}>${counts}</a>`}>
    <div class=${hasChart && rows.length > 2 ? "brief beside" : "brief"}>
      <div class="fits">${rows.length ? html`<${SubjectTable} table=${table} />` : html`<p class="empty">All have finished.</p>`}</div>
      ${hasChart && html`<${FirstChart} table=${table} />`}
    </div>
  <//>`;
}

export function Overview() {
  const show = (data) => html`
    <h1 class="unseen">Overview</h1>
    <${Steady}><${Attention} ...${data} /><//>
    ${data.tables.map((table) => html`<${Group} key=${table.group} table=${table} />`)}
    <${Panel} title="Latest events" aside=${html`<a href="#/log">The whole log</a>`}><${Log} query=${{}} most=${6} /><//>`;
  return html`<${Live} isMain url="view/overview" show=${show} />`;
}

export function Alarms({ query }) {
  const show = (data) => html`
    <div class="heading"><h1>Alarms</h1><${Search} label="Search alarms" /></div>
    <${Panel} title="Active, worst first" aside=${html`<a href="#/log">Earlier alarms</a>`}>
      <${AlarmList} alarms=${data.alarms} />
      ${!data.total && html`<p class="empty">${isStale() ? "Not known." : query.q ? "No alarm matches." : "No alarm is active."}</p>`}
      <${Pager} ...${data} />
    <//>`;
  return html`<${Live} isMain url=${withQuery("view/alarms", query)} show=${show} />`;
}

export function Listing({ group, query }) {
  const show = (data) => {
    const { counts, by_age } = data;
    const filters = by_age ? { running: "On test", alarm: "With alarms", finished: "Finished", all: "All" } : { running: "All", alarm: "With alarms" };
    const choices = Object.entries(filters).map(([key, label]) => [
      html`${label} <small>${counts[key]}</small>`, { show: key, page: null }, key === (query.show ?? "running"),
    ]);
    const order = query.sort ? html`<a href=${withQuery(`#/${group}`, { ...query, sort: null })}>Back to the usual order</a>` : html`<small>${by_age ? "Next to fail first. " : ""}Ranges are 90% intervals.</small>`;
    return html`
      <div class="heading"><h1>${data.title}</h1><${Search} label=${`Search ${data.title.toLowerCase()}`} /></div>
      <${Steady} tag="section" class="panel">
        <header><${Choices} label="Show" choices=${choices} />${group !== "devices" && order}</header>
        <div class="fits"><${SubjectTable} table=${data} isSortable /></div>
        ${!data.total && html`<p class="empty">Nothing matches.</p>`}
        <${Pager} ...${data} />
      <//>`;
  };
  return html`<${Live} isMain url=${withQuery(`view/list/${group}`, query)} show=${show} />`;
}

export function WholeLog({ query }) {
  const choices = [["Everything", { actions: null, before: null }, !query.actions], ["Actions", { actions: 1, before: null }, query.actions]];
  const show = () => html`
    <div class="heading"><h1>Log${query.source && ` of ${query.source.split("/").pop()}`}</h1><${Search} label="Search the log" /></div>
    <section class="panel"><header><${Choices} label="Show" choices=${choices} /><${ZoneNote} /></header><${Log} query=${query} /></section>`;
  return html`<${Live} isMain url="view/frame" show=${show} />`;
}
