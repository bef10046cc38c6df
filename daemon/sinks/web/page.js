// Refreshes the page in place, and says so when that stops working.
const PERIOD_MS = 3000;
const STALE_MS = 10000;
let freshAt = Date.now();

async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(STALE_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (response.ok && page.querySelector("main")) {
      show(page.querySelector("main"));
      freshAt = Date.now();
    }
  } catch {
    // markStale tells the reader.
  }
  markStale();
}

function show(main) {
  const lists = [...document.querySelectorAll(".scroll")].map((list) => [list.id, list.scrollLeft, list.scrollTop]);
  const focused = document.activeElement.getAttribute("href");
  document.querySelector("main").replaceWith(main);
  for (const [id, left, top] of lists) document.getElementById(id)?.scrollTo(left, top);
  [...document.links].find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
}

function markStale() {
  const banner = document.getElementById("stale");
  const isStale = Date.now() - freshAt > STALE_MS;
  if (isStale && banner.hidden) {
    const asOf = document.getElementById("as-of").textContent;
    banner.textContent = `This page is stale: the daemon has not answered since ${asOf}.`;
  }
  banner.hidden = !isStale;
}

async function keepFresh() {
  if (!document.hidden) await refresh();
  setTimeout(keepFresh, PERIOD_MS);
}

setTimeout(keepFresh, PERIOD_MS);
setInterval(markStale, 1000);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
