// The course: six lessons on the mechanism, which run in the page, five experiments on an engine, and a recap.

const MECHANISM_LESSONS = [TOKENS_LESSON, ATTENTION_LESSON, DECODE_LESSON, EDIT_LESSON, HASHES_LESSON, MEMORY_LESSON];
const EXPERIMENT_LESSONS = JSON.parse($("lesson-data").textContent);
const ALL_LESSONS = [...MECHANISM_LESSONS, ...EXPERIMENT_LESSONS];
const RECAP = {id: "recap", title: "Recap"};
const COURSE_PAGES = [...ALL_LESSONS, RECAP];
const GRADE_LABELS = {correct: "Answered correctly", incorrect: "Worth another look", ungraded: "Run, but not marked"};

const getLessonLink = lesson => `#lessons/${lesson.id}`;

function createMechanismLesson(lesson, progress) {
  const demo = lesson.createDemo(), feedback = h("div"), saved = progress.getResult(lesson.id);
  const drawFeedback = result =>
    setChildren(feedback, createFeedback(lesson, result, lesson.answer, "The answer"), createTakeaway(lesson));
  const submitGuess = guess => {
    progress.setResult(lesson.id, {guess, grade: gradeGuess(guess, lesson.answer)});
    drawFeedback(progress.getResult(lesson.id));
  };
  if (saved) drawFeedback(saved);
  demo.redraw();
  return [
    h("dl.terms", Object.entries(lesson.terms).map(([term, meaning]) => h("div", h("dt", term), h("dd", meaning)))),
    h("p", h("b", "Try it. "), lesson.task), demo.element,
    createQuestionForm(lesson, "Check.", "Check my answer", saved?.guess, submitGuess), feedback,
  ];
}

class CourseView {
  #progress = new CourseProgress(() => this.#drawSyllabus());
  #experiments = new Map(); // elements, by lesson id
  #currentPage = null;

  // Without an id, show resumes at the first unanswered lesson.
  show(id) {
    const page = COURSE_PAGES.find(one => one.id === id) ?? this.#currentPage ??
      COURSE_PAGES.find(one => !this.#progress.getResult(one.id));
    if (page === this.#currentPage && page !== RECAP) return;
    const isFirstPage = this.#currentPage === null, index = COURSE_PAGES.indexOf(page);
    const previous = COURSE_PAGES[index - 1], next = COURSE_PAGES[index + 1];
    this.#currentPage = page;
    this.#drawSyllabus();
    const heading = h("h2", {tabIndex: -1}, page === RECAP ? page.title : `${index + 1}. ${page.title}`);
    setChildren($("lesson"), heading, page.intro?.map(text => h("p", text)), this.#createBody(page),
      h("nav.pager", {ariaLabel: "Previous and next lesson"},
        previous ? h("a", {href: getLessonLink(previous)}, `← ${previous.title}`) : h("span"),
        next && h("a.next", {href: getLessonLink(next)}, `${next.title} →`)));
    if (isFirstPage) return;
    scrollTo(0, 0);
    heading.focus({preventScroll: true});
  }

  #createBody(page) {
    if (page === RECAP) return this.#createRecap();
    if (page.createDemo) return createMechanismLesson(page, this.#progress);
    if (!this.#experiments.has(page.id)) this.#experiments.set(page.id, createExperiment(page, this.#progress));
    return this.#experiments.get(page.id);
  }

  #drawSyllabus() {
    const createLink = page => {
      const grade = this.#progress.getResult(page.id)?.grade, number = COURSE_PAGES.indexOf(page) + 1;
      return h("a", {
        href: getLessonLink(page), ariaCurrent: page === this.#currentPage ? "page" : null,
        title: grade ? `${page.title}: ${GRADE_LABELS[grade]}` : page.title,
      }, h(`span.number.${grade ?? ""}`, page === RECAP ? "Σ" : number), h("span.title", page.title));
    };
    setChildren($("syllabus"),
      h("h3", "How it works"), MECHANISM_LESSONS.map(createLink),
      h("h3", "On a real engine"), [...EXPERIMENT_LESSONS, RECAP].map(createLink));
  }

  #createRecap() {
    const grades = ALL_LESSONS.map(lesson => this.#progress.getResult(lesson.id)?.grade);
    const correctCount = grades.filter(grade => grade === "correct").length;
    const clearProgress = () => {
      this.#experiments.clear();
      this.#progress.clearResults();
      location.hash = getLessonLink(ALL_LESSONS[0]);
    };
    const createItem = (lesson, index) => h("li",
      h("a", {href: getLessonLink(lesson)}, lesson.title), " ",
      h(`span.grade.${grades[index] ?? ""}`, GRADE_LABELS[grades[index]] ?? "Not answered"), h("p", lesson.takeaway));
    return [
      h("p", `You answered ${grades.filter(Boolean).length} of ${grades.length} questions, ${correctCount} correctly.`),
      h("ol.recap", ALL_LESSONS.map(createItem)),
      h("p.takeaway", h("b", "In practice. "), "Order a prompt from what never changes to what always does: tools, " +
        "instructions, documents, history, question. Only ever append. Mark the end of the stable part, and choose " +
        "a lifetime longer than the gap between requests."),
      h("div.row", h("a.grow", {href: "#cost"}, "Price your own workload"),
        h("button", {id: "clear-progress", onclick: clearProgress}, "Clear my answers")),
    ];
  }
}
