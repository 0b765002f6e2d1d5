// An experiment: a prediction, then a run on the engine or, in an exported file, a recorded one.

const EXCERPT_CHARACTERS = 44;

function formatExcerpt(text) {
  const characters = [...text];
  const ellipsis = characters.length > EXCERPT_CHARACTERS ? "…" : "";
  return showControlCharacters(characters.slice(0, EXCERPT_CHARACTERS).join("")) + ellipsis;
}

function createStepRow({label, receipt, prompt, run_count, disturbed_count}, scaleTokens) {
  const fullPrompt = h("details", {open: true}, h("summary", "Prompt"),
    h("dl.difference.prompt", prompt.map(({role, text}) => [h("dt", role), h("dd", {tabIndex: 0}, text)])));
  const repeats = run_count > 1 && h("span.repeats", `fastest of ${run_count}`);
  const row = createRequestRow(receipt, label, scaleTokens, () => openReceipt(receipt, fullPrompt));
  row.append(h("span.excerpt", repeats,
    disturbed_count > 0 && h("span.repeats.fixable", `${disturbed_count} disturbed`),
    prompt.map(({role, text}) => h("span", h("span.quiet", `${role} `), h("code", formatExcerpt(text))))));
  return row;
}

function createStepList(events) {
  const steps = events.filter(event => event.step).map(event => event.step);
  if (steps.length === 0) return [];
  const scaleTokens = Math.max(...steps.map(step => step.receipt.prompt_tokens));
  return [
    h("div.head", h("h3", "The requests"), createLegend(SOURCE_NAMES)), createRequestHeadings("Request"),
    events.map(({section, step}) => section ? h("h4", section) : step && createStepRow(step, scaleTokens)),
  ];
}

function createOutcome(lesson, result, events) {
  const {answer, findings, chart, gpus, disturbance} = events.at(-1).outcome;
  const {model, synthetic} = events.find(event => event.step).step.receipt, verb = recording ? "Recorded" : "Measured";
  return [
    disturbance && h("p.notice.disturbance", h("b", "This run was disturbed. "), disturbance),
    result.grade === "ungraded"
      ? h("p.outcome", {role: "status"}, h("b", "Your prediction is not marked. "),
        `This run gave “${lesson.choices[answer].text}”, which the disturbance may have caused.`,
        !recording && " Run it again when the server is idle.")
      : createFeedback(lesson, result, answer, `${verb} answer`),
    h("ul", findings.map(text => h("li", text))), createChart(chart), createTakeaway(lesson),
    h("p.quiet", `${verb} with ${model}${synthetic ? " (random weights, real timings)" : ""} on ` +
      `${gpus.join(", ") || "the CPU"}. A row opens its receipt and its whole prompt.`),
  ];
}

function createLessonRates() {
  const sheet = findRateSheet(session.setup.price);
  return h("div.panel.lesson-rates", h("h3", `The rates of ${sheet.price}`), createRateTable(sheet),
    h("p.quiet", sheet.min_tokens > 0 && `Its minimum is ${formatCount(sheet.min_tokens)} tokens. `,
      "This lesson uses the shortest lifetime."));
}

// createExperiment returns an element that keeps running, and keeps its results, while another lesson is shown.
function createExperiment(lesson, progress) {
  const stepList = h("div.requests"), outcome = h("div.results");
  const drawResult = result => {
    const events = recording?.lessons[lesson.id] ?? result.events;
    setChildrenKeepingFocus(stepList, createStepList(events));
    setChildren(outcome, createOutcome(lesson, result, events));
  };
  const measureEvents = async () => {
    const events = [], statusLine = h("p.quiet", {role: "status"}, "Starting…");
    setChildren(stepList);
    setChildren(outcome, statusLine);
    for await (const event of streamEvents(`lessons/${lesson.id}`, {model: $("model").value})) {
      if (event.status) {
        statusLine.textContent = `${event.status}…`;
        continue;
      }
      events.push(event);
      await pointerReleased;
      setChildrenKeepingFocus(stepList, createStepList(events));
    }
    if (!events.at(-1)?.outcome) throw new Error("The response ended before the lesson's outcome.");
    return events;
  };
  const submitGuess = async guess => {
    try {
      const events = recording?.lessons[lesson.id] ?? await measureEvents();
      const {answer, inconclusive} = events.at(-1).outcome;
      const grade = inconclusive ? "ungraded" : gradeGuess(guess, answer);
      const result = {guess, grade, events: recording ? null : events};
      progress.setResult(lesson.id, result);
      drawResult(result);
      outcome.firstChild.scrollIntoView({block: "center"});
    } catch (error) {
      setChildren(outcome, h("p.notice", {role: "alert"}, error.message));
    }
  };

  const saved = progress.getResult(lesson.id);
  if (saved) drawResult(saved);
  const recordedOn = recording && new Date(recording.time).toLocaleDateString("en", {dateStyle: "long"});
  return h("div",
    recording && h("p.badge", `Recorded on ${recordedOn}: ${recording.machine}. This lesson replays that run.`),
    lesson.shows_rates && createLessonRates(),
    createQuestionForm(lesson, "Predict.", recording ? "Show the recorded run" : "Run it on the engine", saved?.guess,
      submitGuess),
    stepList, outcome);
}
