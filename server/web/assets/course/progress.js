// The student's answers and measured runs, which last over a reload.

class CourseProgress {
  // Each exported file has its own recording, and so its own progress.
  #storageKey = `warmkv.progress.v1${recording ? `.${recording.time}` : ""}`;
  #results = loadStored(this.#storageKey, {});

  constructor(onChange) {
    this.onChange = onChange;
  }

  // getResult returns {guess, grade, events} or undefined. The grade is "correct", "incorrect" or "ungraded".
  getResult(lessonID) {
    return this.#results[lessonID];
  }

  setResult(lessonID, result) {
    this.#replaceResults({...this.#results, [lessonID]: result});
  }

  clearResults() {
    this.#replaceResults({});
  }

  #replaceResults(results) {
    this.#results = results;
    saveStored(this.#storageKey, results);
    this.onChange();
  }
}
