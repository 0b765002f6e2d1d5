// Requests to the server.

class UnauthorizedError extends Error {}
class ConnectionError extends Error {}

// The server writes a heartbeat to a stream every second, so a longer gap is a stalled connection.
const READ_TIMEOUT_MS = 5000;

// fetchText yields a response's text as it arrives. With a body, the method is POST.
async function* fetchText(path, body) {
  const controller = new AbortController();
  const awaitWithTimeout = async promise => {
    const timer = setTimeout(() => controller.abort(), READ_TIMEOUT_MS);
    try {
      return await promise;
    } catch (cause) {
      const message = controller.signal.aborted
        ? `The server has sent nothing for ${formatDuration(READ_TIMEOUT_MS)}.`
        : "The server cannot be reached. Is warmkv still running?";
      throw new ConnectionError(message, {cause});
    } finally {
      clearTimeout(timer);
    }
  };
  const response = await awaitWithTimeout(fetch(`warmkv/page/${path}`, {
    method: body ? "POST" : "GET", body: body && JSON.stringify(body), signal: controller.signal,
    headers: {"Authorization": `Bearer ${sessionStorage.apiKey ?? ""}`, "Content-Type": "application/json"},
  }));
  if (!response.ok) {
    const text = await awaitWithTimeout(response.text());
    const message = response.headers.get("Content-Type")?.includes("json") && JSON.parse(text).error?.message;
    // Any other body is a proxy's, which cannot reach warmkv.
    if (!message) throw new ConnectionError(`The server answered with status ${response.status}.`);
    throw response.status === 401 ? new UnauthorizedError(message) : new Error(message);
  }
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  while (true) {
    const {done, value} = await awaitWithTimeout(reader.read());
    if (done) return;
    yield value;
  }
}

async function getJSON(path, query = {}) {
  const chunks = await Array.fromAsync(fetchText(`${path}?${new URLSearchParams(query)}`));
  return JSON.parse(chunks.join(""));
}

// streamEvents posts body and yields each line of the NDJSON response. Heartbeats are empty lines.
async function* streamEvents(path, body) {
  let partialLine = "";
  for await (const chunk of fetchText(path, body)) {
    const lines = (partialLine + chunk).split("\n");
    partialLine = lines.pop();
    for (const line of lines.filter(Boolean)) {
      const event = JSON.parse(line);
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}
