// Parsing and validation of form fields. Token counts and durations have the syntax of the `warmkv cost` flags.

class FieldError extends Error {}

const MAX_COUNT = 1e9;
const MAX_SECONDS = 365 * 24 * 3600;

function checkRange(value, minimum, maximum) {
  if (value >= minimum && value <= maximum) return value;
  throw new FieldError(`Must be from ${formatCount(minimum)} to ${formatCount(maximum)}.`);
}

function parseTokenCount(text) {
  const [, digits, prefix, binary] = text.match(/^([\d,.]+)\s*(?:([kmg])(i)?)?$/i) ?? [];
  const value = Number(digits?.replaceAll(",", "") || NaN);
  // Without a suffix, "100.000" is ambiguous: some locales write a hundred thousand so.
  if (Number.isNaN(value) || !prefix && digits.includes(".")) {
    throw new FieldError("Enter a whole number of tokens, such as 100000, 100K or 128Ki.");
  }
  const power = prefix ? 1 + "kmg".indexOf(prefix.toLowerCase()) : 0;
  return checkRange(Math.trunc(value * (binary ? 1024 : 1000) ** power), 0, MAX_COUNT);
}

function parsePositiveInteger(text) {
  if (!/^\d+$|^\d{1,3}(,\d{3})+$/.test(text)) throw new FieldError("Enter a whole number, 1 or more.");
  return checkRange(Number(text.replaceAll(",", "")), 1, MAX_COUNT);
}

function parsePositiveNumber(text) {
  const value = /^(\d*\.)?\d+$/.test(text) ? Number(text) : 0;
  if (value === 0) throw new FieldError("Enter a number above 0, such as 3 or 0.5.");
  return checkRange(value, 0, MAX_COUNT);
}

function parseSeconds(text) {
  if (text === "0") return 0;
  const unitSeconds = {ns: 1e-9, us: 1e-6, "µs": 1e-6, ms: 1e-3, s: 1, m: 60, h: 3600};
  const terms = [...text.matchAll(/(\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h)/gy)];
  if (!text || terms.map(([term]) => term).join("") !== text) {
    throw new FieldError("Enter a duration with its unit, such as 30s, 10m or 1h30m.");
  }
  const seconds = sumBy(terms, ([, value, unit]) => value * unitSeconds[unit]);
  if (seconds > MAX_SECONDS) throw new FieldError("Must be at most a year (8760h).");
  return seconds;
}

// createTextField returns a labelled input whose text readFields converts with parse.
function createTextField(name, label, value, parse) {
  const input = h("input", {name, value, parse, autocomplete: "off", spellcheck: false});
  return h("label", label, input, h("span.field-error", {ariaLive: "polite"}));
}

function createSelectField(name, label, pairs) {
  return h("label", label, setOptions(h("select", {name}), pairs));
}

function createFieldForm(oninput, ...fields) {
  return h("form.fields", {oninput, onsubmit: event => event.preventDefault()}, fields);
}

// readFields returns a form's values by name. If a field is invalid, it shows the cause there and returns null.
function readFields(form) {
  const values = {};
  let valid = true;
  for (const field of form.elements) {
    if (!field.parse) {
      values[field.name] = field.value;
      continue;
    }
    let message = "";
    try {
      values[field.name] = field.parse(field.value.trim());
    } catch (error) {
      if (!(error instanceof FieldError)) throw error;
      message = error.message;
      valid = false;
    }
    field.ariaInvalid = message !== "";
    field.nextElementSibling.textContent = message;
  }
  return valid ? values : null;
}
