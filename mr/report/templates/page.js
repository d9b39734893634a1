"use strict";
const list = document.querySelector("#campaigns .list > table");
if (list) {
  const campaigns = [...list.tBodies];
  const getSearchText = (body) => {
    const values = [...body.querySelectorAll("dd, .text, code, bdi")].map((element) => element.textContent);
    return [body.rows[0].cells[1].dataset.key, ...values, body.dataset.names].join(" ").toLowerCase();
  };
  const searchTexts = new Map(campaigns.map((body) => [body, getSearchText(body)]));
  const search = document.querySelector("#campaigns input");
  const headings = [...list.tHead.rows[0].cells];

  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const numeric = heading.classList.contains("n");
    const order = heading.getAttribute("aria-sort");
    const ascending = order ? order === "descending" : !numeric;
    const key = (body) => body.rows[0].cells[column].dataset.key ?? body.rows[0].cells[column].textContent;
    const number = (body) => Number(key(body).replaceAll(",", ""));
    const compare = numeric ? (a, b) => number(a) - number(b) : (a, b) => key(a).localeCompare(key(b));
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
    list.append(...campaigns.sort((a, b) => (ascending ? compare(a, b) : compare(b, a))));
  }));

  // People paste a whole link, or an address in its brackets.
  const stripWrapping = (word) => word.match(/^\W*(?:https?|hxxps?):\/\/([^/?#:>]+)/)?.[1] ?? word.replace(/^["<(]*(mailto:)?|[">),]*$/g, "");

  // A word matches at the start of a word, and a domain or an address only as a whole or below a subdomain.
  const buildPattern = (word) => {
    const escaped = word.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
    if (/\w\.[a-z]{2,}$/.test(word)) return new RegExp(`${/^\w/.test(word) ? "(?<![\\w-])" : ""}${escaped}(?![\\w-]|\\.\\w)`);
    return new RegExp(/^[a-z]/.test(word) ? `(?<![a-z])${escaped}` : escaped);
  };

  // The URL's fragment names a trend or an operation to filter by, or a campaign to open.
  const getGroup = () => location.hash.match(/^#(new|growing|ended|o[0-9a-f]{16})$/)?.[1];
  const status = document.querySelector("#campaigns output");

  const applyFilters = () => {
    const group = getGroup();
    const patterns = search.value.toLowerCase().replaceAll("[.]", ".").split(/\s+/).map(stripWrapping).map(buildPattern);
    campaigns.forEach((body) => {
      body.hidden = (group && !body.dataset.groups.includes(group)) || !patterns.every((pattern) => pattern.test(searchTexts.get(body)));
    });
    const shownCount = campaigns.filter((body) => !body.hidden).length;
    const partialNote = search.value && document.querySelector("#partial") ? " in this part of the mail" : "";
    status.value = group || search.value ? `${shownCount} shown${partialNote}${group ? `: ${group}` : ""}` : "";
    document.querySelector("#all").hidden = !status.value;
  };

  const setExpanded = (row, isExpanded) => {
    row.nextElementSibling.hidden = !isExpanded;
    row.setAttribute("aria-expanded", isExpanded);
    if (isExpanded) row.parentElement.scrollIntoView({ block: "nearest" });
  };

  const followFragment = () => {
    const id = location.hash.slice(1).toLowerCase();
    if (id) search.value = "";
    applyFilters();

    const named = id.length > 3 && campaigns.find((body) => body.id.startsWith(id));
    const isUnknown = id && !named && !getGroup() && !document.getElementById(id);
    if (isUnknown) status.value = `no campaign on this page has the id ${id.slice(0, 40)}`;
    if (isUnknown || getGroup()) document.querySelector("#campaigns").scrollIntoView();
    if (named) setExpanded(named.rows[0], true);
  };

  const toggleRow = (event) => {
    const row = event.target.closest(".row");
    if (row && (!event.key || event.key === "Enter")) setExpanded(row, row.nextElementSibling.hidden);
  };
  list.addEventListener("click", toggleRow);
  list.addEventListener("keydown", toggleRow);
  search.addEventListener("input", applyFilters);
  addEventListener("hashchange", followFragment);
  addEventListener("pageshow", followFragment);

  // A link to the current fragment fires no hashchange event.
  addEventListener("click", (event) => {
    if (event.target.closest("a")?.hash === location.hash) followFragment();
  });
}
