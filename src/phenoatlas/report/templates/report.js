const data = JSON.parse(document.getElementById("data").textContent);
const PAGE = 200;

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function draw(id, figure) {
  const layout = { font: { family: "system-ui, sans-serif", size: 11 }, ...figure.layout };
  Plotly.react(id, figure.data, layout, { responsive: true, displayModeBar: false });
}

function format(value) {
  if (value === null) return "";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "number" || Number.isInteger(value)) return String(value);
  return Math.abs(value) < 0.001 ? value.toExponential(1) : String(Number(value.toPrecision(3)));
}

function table(root, { columns, rows, total }) {
  const search = add(root, "input", { type: "search", placeholder: "Filter", ariaLabel: "Filter rows", hidden: total < 15 });
  const count = add(root, "span", { className: "count", hidden: total < 15 });
  const scroll = add(root, "div", { className: "scroll", tabIndex: 0 });
  const grid = add(scroll, "table");
  const head = add(add(grid, "thead"), "tr");
  const body = add(grid, "tbody");
  const more = add(scroll, "button", { className: "more", textContent: "Show more" });
  const legend = add(root, "dl");
  const numeric = columns.map((_, i) => rows.some((row) => typeof row[i] === "number"));
  let limit = PAGE;

  function fill() {
    const wanted = search.value.trim().toLowerCase();
    const kept = rows.filter((row) => row.some((value) => format(value).toLowerCase().includes(wanted)));
    body.replaceChildren();
    for (const row of kept.slice(0, limit)) {
      const line = add(body, "tr");
      row.forEach((value, i) => {
        const className = value === true ? "yes" : numeric[i] ? "number" : "";
        add(line, "td", { textContent: format(value), title: value ?? "", className });
      });
    }
    more.hidden = kept.length <= limit;
    count.textContent = `${kept.length.toLocaleString("en")} rows` +
      (total > rows.length ? `, from the first ${rows.length.toLocaleString("en")} of ${total.toLocaleString("en")}` : "");
  }

  columns.forEach(({ title, help }, i) => {
    const cell = add(head, "th", { title: help, className: numeric[i] ? "number" : "" });
    add(cell, "button", { textContent: title }).onclick = () => {
      const sign = cell.ariaSort === "ascending" ? -1 : 1;
      for (const other of head.children) other.ariaSort = null;
      cell.ariaSort = sign > 0 ? "ascending" : "descending";
      const order = (a, b) => (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b);
      rows.sort((a, b) => (a[i] === null || b[i] === null ? (a[i] === null) - (b[i] === null) : sign * order(a[i], b[i])));
      fill();
    };
    if (help) {
      add(legend, "dt", { textContent: title });
      add(legend, "dd", { textContent: help });
    }
  });
  search.oninput = fill;
  more.onclick = () => { limit += PAGE; fill(); };
  fill();
}

for (const root of document.querySelectorAll("[data-table]")) table(root, data.tables[root.dataset.table]);
for (const [name, pair] of Object.entries({ ...data.maps, position: data.position ?? [] })) {
  pair.forEach((figure, i) => draw(`${name}-${i}`, figure));
}
if (data.plates) {
  const picker = document.getElementById("plate");
  for (const { name, failed } of data.plates) add(picker, "option", { textContent: name + (failed ? " (failed)" : "") });
  picker.onchange = () => {
    for (const [name, figure] of Object.entries(data.plates[picker.selectedIndex].figures)) draw(`plate-${name}`, figure);
  };
  picker.onchange();
}
