// The example request that the live view shows until it has a receipt.

// The document is long enough to reach most providers' minimum, and the command is one line of POSIX shell.
function formatExampleCommand() {
  const url = new URL("v1/chat/completions", location.href);
  const quoteForShell = text => `'${text.replaceAll("'", `'\\''`)}'`;
  const [head, tail] = JSON.stringify({
    model: $("model").value, max_tokens: 8,
    messages: [{role: "system", content: "Numbers: \0"}, {role: "user", content: "Which is the last?"}],
  }).split("\\u0000");
  const needsKey = session.setup.requires_key || !session.setup.owner;
  return [
    `curl ${url}`, needsKey && `-H "Authorization: Bearer $API_KEY"`, "-H 'Content-Type: application/json'",
    `-d ${quoteForShell(head)}"$(seq 100 399 | xargs)"${quoteForShell(tail)}`,
  ].filter(Boolean).join(" \\\n  ");
}

function createExampleRequest() {
  const command = h("pre", formatExampleCommand());
  const copyButton = h("button", {async onclick() {
    getSelection().selectAllChildren(command);
    try {
      await navigator.clipboard.writeText(command.textContent);
      copyButton.textContent = "Copied";
    } catch { // the clipboard is unavailable over plain HTTP, except on localhost
      copyButton.textContent = "Selected: press Ctrl+C";
    }
  }}, "Copy");
  return h("div.example",
    h("p", h("b", "No requests yet. "), "Send this one twice, and the second reuses the first one's prefix.",
      command.textContent.includes("$API_KEY") && " Set API_KEY to your key first."),
    command,
    h("div.row", copyButton, h("span.quiet", "Or try the ", h("a", {href: "#playground"}, "playground"), ".")));
}
