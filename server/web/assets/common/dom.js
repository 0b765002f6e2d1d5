// DOM helpers. Strings only ever become text nodes, and the page's policy forbids parsing HTML.

const $ = id => document.getElementById(id);

// h("td.right", {title: "…"}, "text", node) creates an element. False and null children are omitted.
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    const {style, ...properties} = children.shift();
    Object.assign(element, properties);
    for (const name in style) element.style.setProperty(name, style[name]);
  }
  return setChildren(element, children);
}

function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(child => child || child === 0));
  return element;
}

// setChildrenKeepingFocus replaces a list of buttons, and moves the focus to the new button with the same value.
function setChildrenKeepingFocus(element, ...children) {
  const focusedValue = element.contains(document.activeElement) && document.activeElement.value;
  setChildren(element, children);
  if (focusedValue) {
    const buttons = [...element.querySelectorAll("button")];
    (buttons.find(button => button.value === focusedValue) ?? buttons.at(-1))?.focus({preventScroll: true});
  }
  return element;
}

// setOptions gives a select the [value, text] pairs. Unchanged options are kept, since replacing them closes the menu.
function setOptions(select, pairs) {
  const current = [...select.options].map(option => [option.value, option.text]);
  if (JSON.stringify(current) === JSON.stringify(pairs)) return select;
  const selected = select.value;
  setChildren(select, pairs.map(([value, text]) => h("option", {value, selected: value === selected}, text)));
  return select;
}

const createFigure = (label, value, note) => h("div.card", h("dt", label), h("dd.value", value), h("dd.quiet", note));
const createLegendItem = (kind, name) => h("li", h(`i.swatch.${kind}`), name);
const createLegend = items => h("ul.legend", Object.entries(items).map(([kind, name]) => createLegendItem(kind, name)));
const createPlaceholder = (...text) => h("p.placeholder", text);

function createMeter(fraction, kind) {
  return h("span.meter", h(`i.${kind}`, {style: {width: `${100 * Math.min(1, Math.max(0, fraction || 0))}%`}}));
}

function createCheckbox(name, label, checked, onchange) {
  return h("label.checkbox", h("input", {type: "checkbox", name, checked, onchange}), label);
}

// createTable labels each cell with its heading, which the style sheet shows when a narrow table is stacked.
function createTable(headings, rows, className = "") {
  const createCell = (content, column) => {
    const cell = h("td", content);
    cell.dataset.label = headings[column];
    return cell;
  };
  return h("div.table", h(`table.${className}`,
    h("thead", h("tr", headings.map(heading => h("th", {scope: "col"}, heading)))),
    h("tbody", rows.map(cells => h("tr", cells.map(createCell))))));
}

// openDialog shows content in the page's one modal dialog.
function openDialog(title, subtitle, ...content) {
  const heading = h("div", h("h2", {id: "dialog-title"}, title), h("span.quiet", subtitle));
  setChildren($("dialog"), h("form.head", {method: "dialog"}, heading, h("button", "Close")), content);
  if ($("dialog").open) $("dialog").querySelector("button").focus();
  else $("dialog").showModal();
}

// showError displays an error above the page. A null error hides it.
function showError(error) {
  $("error").hidden = !error;
  $("error").textContent = error?.message ?? "";
}

// coalesceCalls wraps an async task so that one call runs at a time, and the calls made meanwhile become one more.
function coalesceCalls(task) {
  let running = false, pending = false;
  return async () => {
    pending = true;
    if (running) return;
    running = true;
    while (pending) {
      pending = false;
      await task().catch(showError);
    }
    running = false;
  };
}

// pointerReleased is pending while the primary button is down. A browser drops a click whose target is replaced or
// moved between press and release, so a redraw that the user did not cause awaits it.
let pointerReleased = Promise.resolve();

addEventListener("pointerdown", ({button, target}) => {
  if (button !== 0 || target.closest("select")) return; // an open menu swallows the release
  const {promise, resolve} = Promise.withResolvers(), listeners = new AbortController();
  pointerReleased = promise;
  const release = () => {
    listeners.abort();
    setTimeout(resolve); // after the click event
  };
  for (const type of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
    addEventListener(type, release, {signal: listeners.signal});
  }
});
