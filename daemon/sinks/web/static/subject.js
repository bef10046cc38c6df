// The page of one cell, generator or instrument.

import { ask, canAct } from "./actions.js";
import { Figure } from "./chart.js";
import { capital, intervalText, localInput, moment, sentence } from "./format.js";
import { Live, Steady, hrefWith, html, state, withQuery } from "./live.js";
import { AlarmList, Choices, Log, Panel, Quantity, Sentence, StateTag, Tag } from "./parts.js";

const RANGES = { "10 min": 600, "1 h": 3600, "8 h": 28800, "24 h": 86400, "7 d": 604800, "30 d": 2592000, "90 d": 7776000 };
const USUAL_RANGE = 86400;

function rangeOf({ by_age }, { from, to, last }) {
  if (from || to) return { from, to };
  return by_age || last === "all" ? {} : { last: Number(last) || USUAL_RANGE };
}

function Tile({ shown: [style, value, note, ends], isLive }) {
  const interval = intervalText(ends, style);
  let below = value === null ? sentence(note ?? "Not known") : interval && `90%: ${interval}`;
  if (value !== null && style.form === "time") below = moment(value);
  return html`<div class="tile" title=${style.text}>
    <dt>${style.label}${!isLive && value !== null && ", last known"}</dt>
    <dd><${Quantity} value=${value} style=${style} isRelative /><small>${below}</small></dd>
  </div>`;
}

function RangeForm({ by_age, range }) {
  const [type, write, read] = by_age ? ["number", String, Number] : ["datetime-local", localInput, (text) => new Date(text) / 1000];
  const onSubmit = (event) => {
    event.preventDefault();
    const [from, to] = [...new FormData(event.target).values()].map((text) => (text ? read(text) : null));
    location.hash = hrefWith({ ...(to !== null && from > to ? { from: to, to: from } : { from, to }), last: null });
  };
  const input = (name) => html`<label>${capital(name)}
    <input name=${name} type=${type} step=${by_age ? "any" : 1} defaultValue=${isFinite(range[name] ?? NaN) ? write(range[name]) : ""} />
  </label>`;
  return html`<form class="range" key=${`${range.from} ${range.to}`} onSubmit=${onSubmit}>${input("from")}${input("to")}<button>Show</button></form>`;
}

function History({ data, query }) {
  const range = rangeOf(data, query);
  const choice = (label, last) => [label, { last, from: null, to: null }, !range.from && !range.to && (range.last ?? "all") === last];
  const choices = [...(data.by_age ? [] : Object.entries(RANGES)), [data.by_age ? "Whole life" : "All", "all"]].map((each) => choice(...each));
  const onZoom = (from, to) => (location.hash = hrefWith({ from: Math.floor(from), to: Math.ceil(to), last: null }));
  const show = ({ charts: [first, ...others], span }) => html`
    ${first && html`<${Figure} chart=${first} span=${span} onZoom=${onZoom} />`}
    <div class="multiples">${others.map((chart) => html`<${Figure} key=${chart.title} chart=${chart} span=${span} onZoom=${onZoom} isSmall />`)}</div>`;
  const period = range.last <= 3600 ? 3000 : range.last > USUAL_RANGE ? 60000 : 10000;
  const times = data.by_age ? {} : range.last ? { from: Math.floor(state.frame?.wall / 60) * 60 - range.last } : range;
  return html`<section class="panel" aria-label="History">
    <header><h2>History</h2><${Choices} label="Range" choices=${choices} /></header>
    <${Live} url=${withQuery(`view/subject/${data.source}/charts`, range)} period=${period} show=${show} />
    <footer>
      <${RangeForm} by_age=${data.by_age} range=${range} />
      <${Downloads} data=${data} times=${times} />
    </footer>
  </section>`;
}

function Downloads({ data: { source, exports }, times }) {
  return html`<p class="downloads"><span>CSV${Object.keys(times).length ? " of this range" : ""}:</span>${exports.map(
    ([name, label]) => html`<a download href=${withQuery(`view/subject/${source}/${name}.csv`, times)}>${label}</a>`,
  )}</p>`;
}

const askFor = ({ source, unit, largest_upload }, command, given) => () => ask({ ...command, source, unit, largest_upload, given });

function Actions({ data }) {
  const off = html`<small>Actions are off. To turn them on, set <code>token_file</code> under <code>[http]</code>.</small>`;
  const buttons = data.commands.map(
    (each) => html`<button key=${each.command} title=${each.text} disabled=${!canAct()} onClick=${askFor(data, each)}>${each.label}</button>`,
  );
  return html`<section class="actions" aria-label="Actions">${state.frame?.has_actions ? buttons : off}</section>`;
}

function Versions({ data }) {
  const rollback = state.frame?.has_actions && data.commands.find((each) => each.command === "rollback");
  const show = ({ versions, live, pinned }) => versions?.length
    ? html`<${Steady} tag="ol" class="versions" tabindex="0">${versions.map(({ version, created, reason }) => html`<li key=${version}>
        <b>v${version}</b>
        <div>${capital(reason)}<small>${created && moment(created)}</small></div>
        ${version === live
          ? html`<${Tag} tone="well">${pinned ? "Live, pinned" : "Live"}<//>`
          : rollback && created && html`<button disabled=${!canAct()} aria-label=${`Use version ${version}`} onClick=${askFor(data, rollback, { version })}>Use</button>`}
      </li>`)}<//>`
    : html`<p class="empty">No model has been saved yet.</p>`;
  return html`<${Panel} title="Model versions"><${Live} url=${`view/subject/${data.source}/versions`} period=${10000} show=${show} /><//>`;
}

function Values({ section: { title, values } }) {
  return html`<${Panel} title=${title}><dl class="values">${values.map(([style, value, note]) => html`<div key=${style.key} title=${style.text} class=${String(value).length > 32 ? "long" : ""}>
    <dt>${style.label}</dt><dd><${Quantity} value=${value} style=${style} />${note && html`<small>${note}</small>`}</dd>
  </div>`)}</dl><//>`;
}

export function Subject({ source, query }) {
  const [group] = source.split("/");
  const show = (data) => {
    const offline = data.instruments.filter(([, isOnline]) => !isOnline).map(([name]) => name);
    return html`<div class="subject ${data.is_live ? "" : "last-known"}">
      <${Steady} class="title">
        ${group !== "system" && html`<a href=${`#/${group}`}>${data.list}</a>`}
        <div class="heading"><h1>${group === "system" ? "The daemon" : data.name}</h1><${StateTag} subject=${data} hasAlarm=${data.alarms.length > 0} />
          ${offline.map((name) => html`<a href=${`#/devices/${name}`}><${Tag} tone="fault">${name} is offline<//></a>`)}
        </div>
        <${Sentence} text=${data.detail} name=${data.name} />
      <//>
      <${Steady}>${data.alarms.length > 0 && html`<section class="panel" aria-label="Alarms"><${AlarmList} alarms=${data.alarms} /></section>`}<//>
      <${Steady} tag="dl" class="tiles">${data.figures.map((shown) => html`<${Tile} key=${shown[0].key} shown=${shown} isLive=${data.is_live} />`)}<//>
      ${data.commands.length > 0 && html`<${Actions} data=${data} />`}
      ${group !== "system" && html`<${History} data=${data} query=${query} />`}
      <div class="columns">
        ${data.sections.map((section) => html`<${Values} key=${section.title} section=${section} />`)}
        ${data.has_library && html`<${Versions} key="versions" data=${data} />`}
      </div>
      <${Panel} title="Alarms and events" aside=${html`<a href=${withQuery("#/log", { source })}>All of them</a>`}>
        <${Log} query=${{ source }} most=${10} />
      <//>
    </div>`;
  };
  return html`<${Live} isMain url=${`view/subject/${source}`} show=${show} />`;
}
