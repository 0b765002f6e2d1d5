// Start-up, the theme, and routing between views.

const views = {}; // by name; the first is the default

function showCurrentView() {
  const [requested, detail] = location.hash.slice(1).split("/");
  const name = Object.hasOwn(views, requested) ? requested : Object.keys(views)[0];
  for (const other in views) $(`view-${other}`).hidden = other !== name;
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
  $("synthetic").hidden = !session.setup.models?.[$("model").selectedIndex]?.synthetic;
  showError(null);
  views[name].show(detail);
}

// bindClassToggle makes the button with id `name` toggle that class on the page, and stores the choice.
function bindClassToggle(name, defaultValue) {
  const applyValue = enabled => {
    $(name).ariaPressed = enabled;
    document.documentElement.classList.toggle(name, enabled);
    for (const plot of document.querySelectorAll("plot-area")) plot.rebuild();
  };
  applyValue(loadStored(name, defaultValue));
  $(name).onclick = () => {
    const enabled = $(name).ariaPressed !== "true";
    saveStored(name, enabled);
    applyValue(enabled);
  };
}

function closeOnBackdropClick({target, offsetX, offsetY}) {
  const isOutside = offsetX < 0 || offsetY < 0 || offsetX > target.offsetWidth || offsetY > target.offsetHeight;
  if (target === $("dialog") && isOutside) target.close();
}

// applySetup runs at start-up, and again after each restart of the server.
function applySetup() {
  if (!views.lessons) {
    if (!recording) Object.assign(views, {live: new LiveView(), playground: new PlaygroundView()});
    Object.assign(views, {lessons: new CourseView(), cost: new CostView()});
    addEventListener("hashchange", showCurrentView);
    $("model").onchange = showCurrentView;
  }
  showCurrentView();
}

bindClassToggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
bindClassToggle("large", false);
$("dialog").onclick = closeOnBackdropClick;
if (recording) {
  applySetup();
} else {
  takeOwnerSecret();
  addEventListener("hashchange", () => takeOwnerSecret() && location.reload());
  session.pollForever(applySetup, update => views.live.applyUpdate(update));
}
