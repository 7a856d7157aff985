// Asking the model for a conversation's next message.

/** {reply, controller} for each conversation whose reply is arriving. */
const activeReplies = new Map();

const stopReply = (conversation) => activeReplies.get(conversation)?.controller.abort();

/** Many templates insist that the roles take turns, so a reply that never came is left out and the
 * messages around it are joined. */
function promptMessages(messages) {
  const prompt = store.settings.system ? [{ role: "system", content: store.settings.system }] : [];
  for (const { role, content } of messages.filter((message) => message.content !== "")) {
    if (prompt.at(-1)?.role === role) prompt.at(-1).content += `\n\n${content}`;
    else prompt.push({ role, content });
  }
  return prompt;
}

function addChunk(reply, { choices, timings }) {
  const { delta, finish_reason: reason } = choices?.[0] ?? {};
  reply.content += delta?.content ?? "";
  reply.reasoning += delta?.reasoning_content ?? "";
  if (reason) reply.ending = reason === "length" ? "Reached the token limit" : "";
  if (timings) {
    reply.tokens = timings.predicted_n;
    reply.tokensPerSecond = timings.predicted_per_second;
  }
}

/** Adds a reply after the message whose id is `parent` at once, and calls `onGrowth` as it fills. */
async function fetchReply(conversation, parent, onGrowth) {
  // The ending is what another tab, or this one after a reload, will find.
  const reply = conversation.add(parent, { role: "assistant", content: "", reasoning: "", ending: UNFINISHED });
  const request = { messages: promptMessages(conversation.path), ...modelSetting(), ...samplingSettings() };
  const controller = new AbortController();
  activeReplies.set(conversation, { reply, controller });
  store.save(conversation);
  try {
    for await (const chunk of streamChat(request, controller.signal)) {
      addChunk(reply, chunk);
      onGrowth();
    }
  } catch (error) {
    Object.assign(reply, controller.signal.aborted ? { ending: "Stopped" } : { ending: "", error: error.message });
  }
  activeReplies.delete(conversation);
  const wasDeleted = !store.conversations.has(conversation.id);
  if (!wasDeleted) store.save(conversation);
  return reply;
}

function saveActiveReplies() {
  for (const conversation of activeReplies.keys()) store.save(conversation);
}

// A browser may end a hidden tab without another word.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) saveActiveReplies();
});
addEventListener("pagehide", saveActiveReplies);
