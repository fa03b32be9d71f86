"use strict";
// Users' text reaches the page only as text nodes, never as markup.

const PAGE_ROWS = 40;
const DEEPEST_INDENT = 6;
const INDENT_PX = 16;
const BY_LABEL = -1;
const collator = new Intl.Collator("en", { numeric: true });

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function button(onclick, ...children) {
  return element("button", { type: "button", onclick }, ...children);
}

function wordsOf(input) {
  return input.value.toLowerCase().replaceAll("->", "→").split(/\s+/).filter(Boolean);
}

function readLine([label, remark, cells, within], parent) {
  // A line is found by its parents' words too, so "matmul 384" finds a shape of an op.
  // A module is also found by its dotted path.
  const path = parent ? `${parent.path}.${label}` : label;
  const text = `${parent?.text ?? ""} ${path} ${remark}`.toLowerCase();
  const line = { label, remark, cells, path, text, depth: parent ? parent.depth + 1 : 0, open: false, kept: true };
  line.within = within.map((each) => readLine(each, line));
  return line;
}

/** Keeps the lines that hold all the words, and opens the way to them. */
function keepMatches(lines, words) {
  for (const line of lines) {
    const matches = words.every((word) => line.text.includes(word));
    line.kept = keepMatches(line.within, words) || matches;
    line.open = line.kept && !matches;
  }
  return lines.some((line) => line.kept);
}

class BrowsableTable {
  constructor(host) {
    const source = host.querySelector("script");
    const { firstHeading, columns, sortedBy, lines } = JSON.parse(source.textContent);
    source.remove();
    Object.assign(this, { columns, sortedBy, descending: true, limit: PAGE_ROWS });
    this.lines = lines.map((each) => readLine(each, null));
    this.headings = [{ heading: firstHeading, index: BY_LABEL }, ...columns].map(({ heading, index }) => ({
      index,
      cell: element("th", { scope: "col" }, button(() => this.sortBy(index), heading)),
    }));
    this.body = element("tbody");
    this.status = element("span", { className: "hint", role: "status" });
    this.more = button(() => this.showMore(), "Show more");
    const label = host.dataset.label;
    const filter = element("input", { type: "search", placeholder: "Filter", ariaLabel: `Filter: ${label}` });
    filter.oninput = () => this.filter(wordsOf(filter));
    const head = element("thead", {}, element("tr", {}, ...this.headings.map(({ cell }) => cell)));
    host.append(
      element("div", { className: "controls" }, filter, this.status),
      element("div", { className: "scroller" }, element("table", { ariaLabel: label }, head, this.body)),
      this.more,
    );
    this.draw();
  }

  sortBy(index) {
    this.descending = index === this.sortedBy ? !this.descending : index !== BY_LABEL;
    this.sortedBy = index;
    this.draw();
  }

  filter(words) {
    keepMatches(this.lines, words);
    this.draw();
  }

  showMore() {
    this.limit *= 2;
    this.draw();
  }

  compare(one, other) {
    const sign = this.descending ? -1 : 1;
    if (this.sortedBy === null) return 0;
    if (this.sortedBy === BY_LABEL) return sign * collator.compare(one.label, other.label);
    const [first, second] = [one.cells[this.sortedBy][1], other.cells[this.sortedBy][1]];
    // Blanks go last in either direction.
    return first === null || second === null ? (first === null) - (second === null) : sign * (first - second);
  }

  unfolded(lines) {
    const kept = lines.filter((line) => line.kept).sort((one, other) => this.compare(one, other));
    return kept.flatMap((line) => (line.open ? [line, ...this.unfolded(line.within)] : [line]));
  }

  /** `focused` is a line that was just opened or closed. It keeps the focus, and the first lines within it are shown. */
  draw(focused) {
    const lines = this.unfolded(this.lines);
    if (focused?.open) this.limit += Math.min(focused.within.length, PAGE_ROWS);
    const shown = lines.slice(0, this.limit);
    this.body.replaceChildren(...shown.map((line) => this.row(line)));
    this.body.children[shown.indexOf(focused)]?.querySelector("button").focus();
    this.more.hidden = shown.length === lines.length;
    const part = this.more.hidden ? "" : `${shown.length} of ${lines.length.toLocaleString("en")}`;
    this.status.textContent = lines.length ? part : "Nothing matches";
    for (const { index, cell } of this.headings) {
      cell.ariaSort = index !== this.sortedBy ? null : this.descending ? "descending" : "ascending";
    }
  }

  row(line) {
    let name = element("span", {}, element("span", { className: "label" }, line.label));
    if (line.remark) name.append(" ", element("small", {}, line.remark));
    if (line.within.length) {
      const toggle = () => {
        line.open = !line.open;
        this.draw(line);
      };
      name = Object.assign(button(toggle, name), { ariaExpanded: String(line.open) });
    }
    const cells = this.columns.map(({ index }) => element("td", {}, line.cells[index][0]));
    const heading = element("th", { scope: "row" }, name);
    heading.style.paddingLeft = `${INDENT_PX * Math.min(line.depth, DEEPEST_INDENT)}px`;
    return element("tr", { className: `depth-${line.depth}` }, heading, ...cells);
  }
}

function reveal(scope) {
  const waiting = scope.querySelector(":scope > template");
  waiting?.replaceWith(waiting.content);
  for (const source of scope.querySelectorAll(".browsable > script")) {
    if (!source.closest("details:not([open])")) new BrowsableTable(source.parentElement);
  }
}

function offerCaseFilter(filter) {
  const [input, verdict] = filter.querySelectorAll("input, select");
  const cases = [...document.querySelectorAll("main > .case")];
  const texts = cases.map((each) => `${each.dataset.words} ${each.firstElementChild.textContent}`.toLowerCase());
  filter.hidden = false;
  filter.oninput = () => {
    const words = wordsOf(input);
    cases.forEach((each, position) => {
      const hasTheVerdict = !verdict.value || verdict.value === each.dataset.verdict;
      each.hidden = !hasTheVerdict || !words.every((word) => texts[position].includes(word));
    });
    const shown = cases.filter((each) => !each.hidden).length;
    const status = shown ? `${shown} of ${cases.length} cases` : "No case matches";
    document.getElementById("cases-found").textContent = words.length || verdict.value ? status : "";
  };
  // After Back, the browser refills the fields without an input event, and only once the page is shown.
  addEventListener("pageshow", () => setTimeout(filter.oninput));
}

/** Selecting text in a summary ends with a click, which would fold its case. */
function keepOpenWhileSelecting(event) {
  const summary = event.target.closest("summary");
  if (summary?.contains(getSelection().anchorNode) && !getSelection().isCollapsed) event.preventDefault();
}

function openLinked(hash) {
  const linked = document.getElementById(hash.slice(1))?.closest("details");
  if (linked) linked.open = true;
}

document.querySelectorAll(".jump").forEach((link) => (link.onclick = () => openLinked(link.getAttribute("href"))));
// The toggle event does not bubble, so it is caught on its way down.
document.addEventListener("toggle", ({ target }) => target.open && reveal(target), true);
document.addEventListener("click", keepOpenWhileSelecting);
openLinked(location.hash);
reveal(document.body);
document.querySelectorAll("#case-filter").forEach(offerCaseFilter);
