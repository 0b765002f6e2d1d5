// A lesson's multiple-choice question, and the feedback on a guess.

// createQuestionForm calls submitGuess with the chosen index, and disables its button until that call settles.
function createQuestionForm(lesson, prompt, buttonText, savedGuess, submitGuess) {
  const button = h("button.primary", buttonText);
  const createChoice = ({text}, value) => h("label.choice",
    h("input", {type: "radio", name: "guess", value, required: true, checked: value === savedGuess}), text);
  const onsubmit = async event => {
    event.preventDefault();
    if (button.ariaDisabled === "true") return;
    button.ariaDisabled = true;
    await submitGuess(Number(form.elements.guess.value));
    button.ariaDisabled = false;
  };
  const form = h("form.question", {onsubmit},
    h("fieldset", h("legend", h("b", `${prompt} `), lesson.question), lesson.choices.map(createChoice)), button);
  return form;
}

const gradeGuess = (guess, answer) => guess === answer ? "correct" : "incorrect";

// createFeedback explains the student's own choice, so that a wrong guess gets its reason.
function createFeedback(lesson, {guess, grade}, answer, answerLabel) {
  const {text, explanation} = lesson.choices[guess];
  return h(`div.outcome.${grade}`, {role: "status"},
    h("p", h("b", grade === "correct" ? "Right. " : "Not quite. "), `${answerLabel}: `,
      h("b", lesson.choices[answer].text), "."),
    h("p", grade !== "correct" && `You chose “${text}”. `, explanation));
}

const createTakeaway = lesson => h("p.takeaway", h("b", "Remember. "), lesson.takeaway);
