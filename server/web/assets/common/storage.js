// Settings and lesson progress, in localStorage. Where the browser denies it, they last until the next reload.

function loadStored(key, fallback) {
  try {
    return JSON.parse(localStorage.getItem(key)) ?? fallback;
  } catch (error) {
    console.warn(`cannot read ${key} from localStorage`, error);
    return fallback;
  }
}

function saveStored(key, value) {
  try {
    localStorage.setItem(key, JSON.stringify(value));
  } catch (error) {
    showError(new Error(`The browser did not save this, so a reload will lose it: ${error.message}`));
  }
}
