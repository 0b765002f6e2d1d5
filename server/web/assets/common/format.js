// Formatting of numbers, and the display names of the server's codes.

const BLOCK_TOKENS = 64;
const SOURCE_NAMES = {slot: "Engine", ram: "RAM", disk: "Disk", none: "Computed"};
const MISS_NAMES = {
  new: "New prompt", extended: "Continued", diverged: "New text", not_rewindable: "Not rewindable",
  engine: "Engine miss", id: "Changing id", key_order: "JSON key order", template: "Chat template",
  changed_prefix: "Early change", no_marker: "No cache marker", provider_granularity: "Coarse caching",
};

// formatCode names any code, so that one added to the server needs no entry here: "line_endings" is "Line endings".
const formatCode = code => MISS_NAMES[code] ?? code[0].toUpperCase() + code.slice(1).replaceAll("_", " ");
const formatSource = source => SOURCE_NAMES[source] ?? formatCode(source);
const formatMiss = miss => miss ? formatCode(miss.pattern || miss.cause) : "Full hit";

const createFormatter = options => new Intl.NumberFormat("en", options).format;
const formatCount = createFormatter({maximumFractionDigits: 0});
const formatRounded = createFormatter({maximumSignificantDigits: 3});
const formatPercent = createFormatter({style: "percent", maximumFractionDigits: 0, signDisplay: "negative"});
const formatFixed = createFormatter({minimumFractionDigits: 2, maximumFractionDigits: 2, signDisplay: "negative"});
const formatCents = createFormatter({style: "currency", currency: "USD", signDisplay: "negative"});
const formatSubCents = createFormatter({style: "currency", currency: "USD", maximumSignificantDigits: 3});
const formatTime = new Intl.DateTimeFormat([], {timeStyle: "medium", hourCycle: "h23"}).format;

function formatUSD(amount) {
  const cents = 100 * Number(amount.toPrecision(3));
  const wholeCents = Math.abs(cents - Math.round(cents)) < 1e-9;
  return Math.abs(amount) >= 1 || wholeCents ? formatCents(amount) : formatSubCents(amount);
}

function formatSaving(usd, uncachedUSD) {
  const share = 1 - usd / uncachedUSD || 0;
  return `${formatPercent(Math.abs(share))} ${share < -0.005 ? "more" : "saved"}`;
}

const formatPlural = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

function formatDuration(ms) {
  const units = [[72e5, 36e5, "h"], [12e4, 6e4, "min"], [999.5, 1e3, "s"]];
  const [, unitMs, unit] = units.find(([minimumMs]) => ms >= minimumMs) ?? [0, 1, "ms"];
  return `${formatRounded(ms / unitMs)} ${unit}`;
}

function formatCountdown(ms) {
  const seconds = Math.ceil(ms / 1000), minutes = Math.floor(seconds / 60);
  const pad = value => String(value % 60).padStart(2, "0");
  return `${minutes >= 60 ? `${Math.floor(minutes / 60)}:${pad(minutes)}` : minutes}:${pad(seconds)}`;
}

function formatBytes(byteCount) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, byteCount)) / 10));
  return `${formatRounded(byteCount / 1024 ** power)} ${units[power]}`;
}

const formatProbability = createFormatter({style: "percent", minimumFractionDigits: 2});
const UNIT_FORMATTERS = {ms: formatDuration, usd: formatUSD, count: formatCount, probability: formatProbability};
