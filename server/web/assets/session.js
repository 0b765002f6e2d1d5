// The session with the server: signing in, polling, and recovery from a stall or a restart.

// An exported file has a recording in place of a server.
const recording = JSON.parse($("recording-data").textContent);

const POLL_INTERVAL_MS = {liveView: 400, otherViews: 2000};

// ignoreConnectionError is for background requests. The session's poll reports the outage, and they are retried.
function ignoreConnectionError(error) {
  if (!(error instanceof ConnectionError)) throw error;
  return null;
}

function signIn(key) {
  sessionStorage.apiKey = key;
  location.reload();
}

// takeOwnerSecret moves the owner's secret out of the address bar, which a projector would show.
function takeOwnerSecret() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  if (!parameters.has("owner")) return false;
  sessionStorage.apiKey = parameters.get("owner");
  sessionStorage.ownerSecret = parameters.get("owner");
  history.replaceState(null, "", `#${parameters.get("view") ?? "live"}`);
  return true;
}

class Session {
  setup = recording?.setup ?? null;
  #instance = "";      // identifies one run of the server
  #lastReceiptID = "";
  #lastUpdateTime = null;

  constructor() {
    $("sign-in").onsubmit = event => {
      event.preventDefault();
      signIn($("key").value.trim());
    };
    $("switch-key").onclick = () => {
      $("account-menu").hidePopover();
      this.#showSignIn("");
    };
    $("cancel-sign-in").onclick = () => location.reload();
    $("sign-out").onclick = () => {
      delete sessionStorage.ownerSecret;
      signIn("");
    };
  }

  // pollForever calls onSetup whenever the server is a new process, and onUpdate with each response. It returns
  // only if the server refuses the key.
  async pollForever(onSetup, onUpdate) {
    while (true) {
      try {
        if (!document.hidden || !this.setup) await this.#pollOnce(onSetup, onUpdate);
      } catch (error) {
        if (error instanceof UnauthorizedError) {
          $("connection").hidden = $("cancel-sign-in").hidden = $("account").hidden = true;
          this.#showSignIn(sessionStorage.apiKey ? error.message : "");
          return;
        }
        const age = this.#lastUpdateTime ? ` The figures are from ${formatTime(this.#lastUpdateTime)}.` : "";
        $("connection").textContent = `${error.message}${age} Retrying.`;
        $("connection").hidden = false;
      }
      const {promise, resolve} = Promise.withResolvers();
      setTimeout(resolve, $("view-live").hidden ? POLL_INTERVAL_MS.otherViews : POLL_INTERVAL_MS.liveView);
      addEventListener("hashchange", resolve, {once: true});
      await promise;
      removeEventListener("hashchange", resolve);
    }
  }

  async #pollOnce(onSetup, onUpdate) {
    const update = await getJSON("live", {instance: this.#instance, after: this.#lastReceiptID});
    if (update.instance !== this.#instance) {
      await this.#loadSetup();
      this.#instance = update.instance;
      this.#lastReceiptID = "";
      onSetup();
    }
    this.#lastReceiptID = update.receipts.at(-1)?.id ?? this.#lastReceiptID;
    this.#lastUpdateTime = new Date();
    await pointerReleased;
    $("connection").hidden = true;
    onUpdate(update);
  }

  async #loadSetup() {
    const setup = await getJSON("setup");
    // A server that accepts any key takes an outdated secret for a new tenant's key.
    if (!setup.owner && sessionStorage.apiKey === sessionStorage.ownerSecret) {
      throw new UnauthorizedError("The server no longer accepts this owner's secret.");
    }
    this.setup = setup;
    $("account").hidden = false;
    $("account").textContent = setup.owner ? "Owner" : `Tenant ${setup.tenant}`;
    $("account-scope").textContent = setup.owner ? "You see every tenant's requests." : "You see this key's requests.";
    const isFirstSetup = $("model").length === 0;
    setOptions($("model"), setup.models.map(({name}) => [name, name])).hidden = false;
    if (isFirstSetup) $("model").selectedIndex = Math.max(0, setup.models.findIndex(model => model.loaded));
  }

  #showSignIn(message) {
    document.body.classList.add("signed-out");
    $("sign-in-error").textContent = message;
    $("sign-in-error").hidden = !message;
    $("key").focus();
  }
}

const session = new Session();
