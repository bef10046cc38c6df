// The pieces that several views have.

import { acknowledge, canAct } from "./actions.js";
import { capital, intervalText, moment, quantity, seconds, sentence, span, words, zone } from "./format.js";
import { Live, Steady, hrefWith, html, replaceQuery, route, state, withQuery } from "./live.js";

// Each has a shape of its own, so that colour is never the only sign.
const ICONS = {
  fault: "M8 2h8l6 6v8l-6 6H8l-6-6V8zM9 9l6 6m0-6-6 6",
  warning: "M12 3 2 21h20zM12 10v5m0 3v.1",
  well: "M12 2a10 10 0 1 0 .1 0zM8 12.5l3 3 5-6",
  watch: "M12 2l10 10-10 10L2 12zM12 8v5m0 3v.1",
  unknown: "M12 2a10 10 0 1 0 .1 0zM9.5 9.5a2.5 2.5 0 1 1 2.5 3v1m0 3.5v.1",
  finished: "M4 4h16v16H4zM9 12h6",
  theme: "M12 3a9 9 0 1 0 .1 0zM12 3v18M12 8h8M12 12h9M12 16h8",
};

export const Icon = ({ name }) => html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${ICONS[name]} /></svg>`;
export const Tag = ({ tone, children }) => html`<span class="tag ${tone}"><${Icon} name=${tone} />${children}</span>`;

// Messages mark a command with backticks.
export function Sentence({ text, name }) {
  return html`<p>${sentence(text, name).split(/`([^`]+)`/).map((part, at) => (at % 2 ? html`<code>${part}</code>` : part))}</p>`;
}

export function Panel({ title, aside, children, ...attributes }) {
  return html`<${Steady} tag="section" class="panel" aria-label=${title} ...${attributes}>
    <header><h2>${title}</h2>${aside}</header>
    ${children}
  <//>`;
}

export function StateTag({ subject, hasAlarm }) {
  const { is_well, is_live, is_finished } = subject;
  if (is_well && is_live && !is_finished && hasAlarm) return html`<span class="tag">${subject.state}</span>`;
  const tone = is_finished ? "finished" : !is_live ? "unknown" : is_well ? "well" : "watch";
  return html`<${Tag} tone=${tone}>${subject.state}<//>`;
}

export function Quantity({ value, style, isRelative }) {
  const [text, unit] = quantity(value, style, isRelative && state.frame?.wall);
  if (value === null) return html`<span class="quantity absent" role="img" aria-label="not known">${text}</span>`;
  return html`<span class="quantity">${text}${unit && html` <span class="unit">${unit}</span>`}</span>`;
}

// The second half of a double click would fall on the next alarm, which has moved up.
export function AlarmList({ alarms }) {
  return html`<ul class="alarms">${alarms.map((alarm) => {
    const { group, name, code, severity, acknowledged } = alarm;
    return html`<li key=${`${group}/${name}/${code}`} class="${severity} ${acknowledged ? "seen" : ""}">
      <${Icon} name=${severity} />
      <div>
        <h3><a href=${`#/${group}/${name}`}>${name}</a>: ${alarm.title}</h3>
        <${Sentence} text=${alarm.message} name=${name} />
        <small><b>${capital(severity)}</b> for ${span(state.frame?.wall - seconds(alarm.since))}, since ${moment(alarm.since)}</small>
      </div>
      ${acknowledged
        ? html`<small>Acknowledged</small>`
        : state.frame?.has_actions && html`<button disabled=${!canAct()} onClick=${(click) => click.detail < 2 && acknowledge(alarm)}
            aria-label=${`Acknowledge ${alarm.title} of ${name}`}>Acknowledge</button>`}
    </li>`;
  })}</ul>`;
}

export function SubjectTable({ table: { columns, rows, title }, isSortable }) {
  const { sort } = route().query;
  const heading = (key, label) => {
    const order = sort === key ? "ascending" : sort === `-${key}` ? "descending" : undefined;
    const link = html`<a href=${hrefWith({ sort: sort === key ? `-${key}` : key, page: null })}>${label}</a>`;
    return html`<th scope="col" aria-sort=${isSortable && order}>${isSortable ? link : label}</th>`;
  };
  return html`<table class="subjects ${isSortable ? "sortable" : ""}" aria-label=${title}>
    <thead><tr>${heading("name", "Name")}${heading("state", "State")}${columns.map(({ key, label }) => heading(key, label))}</tr></thead>
    <tbody>${rows.map((row) => html`<tr key=${row.source} class=${row.is_live ? "" : "last-known"}>
      <th scope="row"><a href=${`#/${row.source}`}>${row.name}</a></th>
      <td class="state" title=${row.detail}>
        <${StateTag} subject=${row} hasAlarm=${row.alarms.length > 0} />
        ${row.alarms.map(([severity, text]) => html`<${Tag} tone=${severity}>${text}<//>`)}
      </td>
      ${row.cells.map(([value, ends, unit], at) => {
        const style = { ...columns[at], unit };
        return html`<td data-label=${style.label}>
          <${Quantity} value=${value} style=${style} isRelative /><small>${intervalText(ends, style)}</small>
        </td>`;
      })}
    </tr>`)}</tbody>
  </table>`;
}

export function Search({ label }) {
  const onInput = ({ target }) => replaceQuery({ q: target.value, page: null, before: null });
  return html`<input type="search" aria-label=${label} placeholder=${label} value=${route().query.q ?? ""} onInput=${onInput} />`;
}

// `choices` are [label, changes of the query, whether it is the present one].
export function Choices({ label, choices }) {
  return html`<nav class="choices" aria-label=${label}>${choices.map(
    ([text, changes, isChosen]) => html`<a href=${hrefWith(changes)} aria-current=${isChosen ? "true" : undefined}>${text}</a>`,
  )}</nav>`;
}

export function Pager({ page, pages, total }) {
  const link = (to, text) => html`<a class="button" href=${to >= 1 && to <= pages ? hrefWith({ page: to }) : undefined}>${text}</a>`;
  return pages > 1 && html`<footer>${link(page - 1, "Previous")}<span>Page ${page} of ${pages}, ${total} in all</span>${link(page + 1, "Next")}</footer>`;
}

function LogEntry({ entry, hasSource }) {
  const { source, kind, title, severity } = entry;
  const name = source.split("/").pop();
  const tone = kind === "raised" ? severity : kind === "cleared" ? "well" : kind === "command refused" ? "watch" : null;
  const what = title ? `${title}: ${kind}` : words(kind);
  return html`<li>
    <time>${moment(entry.wall)}</time>
    <div>
      ${hasSource && (entry.has_page ? html`<a href=${`#/${source}`}>${name}</a>` : html`<span>${name}</span>`)}
      ${tone ? html`<${Tag} tone=${tone}>${what}<//>` : html`<b>${what}</b>`}
    </div>
    <${Sentence} text=${title && kind !== "raised" ? "" : entry.message} name=${kind.startsWith("command") ? entry.message.split(" ")[0] : name} />
  </li>`;
}

// `most` cuts it short, and offers no older entries.
export function Log({ query, most }) {
  const show = ({ entries, older }) => html`<${Steady}>
    <ol class="log">${entries.slice(0, most).map(
      (entry) => html`<${LogEntry} key=${JSON.stringify(entry)} entry=${entry} hasSource=${!query.source} />`,
    )}</ol>
    ${!entries.length && html`<p class="empty">Nothing has been recorded.</p>`}
    ${!most && (older || query.before) && html`<footer>
      <a class="button" href=${query.before && hrefWith({ before: null })}>Newest</a>
      <a class="button" href=${older ? hrefWith({ before: older }) : undefined}>Older</a>
    </footer>`}
  <//>`;
  return html`<${Live} url=${withQuery("view/log", query)} period=${5000} show=${show} />`;
}

export const ZoneNote = () => html`<small>Times in ${zone()}</small>`;
