// The messages of the open conversation.

const scroller = byId("scroller");
const transcript = byId("transcript");
/** The message that each article shows. */
const messageOf = new WeakMap();

function describeReply({ ending, tokens, tokensPerSecond }) {
  const count = tokens > 0 && `${tokens} ${tokens === 1 ? "token" : "tokens"}`;
  const speed = tokensPerSecond > 0 && `${Number(tokensPerSecond).toFixed(1)} tokens/s`;
  return [ending, count, speed].filter(Boolean).join(" · ");
}

function showReply(article, reply, isArriving) {
  const part = (selector) => article.querySelector(selector);
  article.setAttribute("aria-busy", isArriving);
  part("details").hidden = !reply.reasoning?.trim();
  patch(part("summary"), [isArriving && reply.content === "" ? "Thinking…" : "Reasoning"]);
  renderMarkdown(part(".reasoning"), reply.reasoning ?? "");
  renderMarkdown(part(".content"), reply.content);
  part(".problem").textContent = reply.error ?? "";
  part(".copy-message").hidden = reply.content === "";
  part(".facts").textContent = describeReply(reply);
}

function makeArticle(message) {
  const article = fromTemplate(`${message.role}-template`);
  messageOf.set(article, message);
  if (message.role === "assistant") {
    showReply(article, message, false);
  } else {
    article.querySelector(".content").textContent = message.content;
    submitOnEnter(article.querySelector("textarea"));
  }
  return article;
}

/** Only the last message can have changed in place. The view follows it, unless the reader has
 * scrolled away. */
function showTranscript(conversation) {
  const follows = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  const { messages } = conversation;
  const isArriving = activeReplies.has(conversation);
  const articles = [...transcript.children];
  let kept = 0;
  while (kept < articles.length && messageOf.get(articles[kept]) === messages[kept]) kept++;
  for (const article of articles.slice(kept)) article.remove();
  for (const message of messages.slice(kept)) transcript.append(makeArticle(message));

  const last = transcript.lastElementChild;
  if (last?.matches(".assistant")) showReply(last, messages.at(-1), isArriving);
  for (const button of transcript.querySelectorAll(".retry")) button.hidden = !last.contains(button);
  for (const button of transcript.querySelectorAll(".edit")) button.hidden = isArriving;
  if (follows || kept < messages.length) scroller.scrollTop = scroller.scrollHeight;
}

function setEditing(article, isEditing) {
  const field = article.querySelector("textarea");
  field.form.hidden = !isEditing;
  if (!isEditing) return article.querySelector(".edit").focus();
  field.value = messageOf.get(article).content;
  fitHeight(field);
  field.focus();
}

transcript.addEventListener("click", ({ target }) => {
  const article = target.closest("article");
  if (target.matches(".copy-message")) copyText(messageOf.get(article).content, target);
  if (target.matches(".copy-code")) copyText(target.closest(".code").lastChild.textContent, target);
  if (target.matches(".edit, .cancel")) setEditing(article, target.matches(".edit"));
});

transcript.addEventListener("keydown", ({ key, target }) => {
  if (key === "Escape" && target.form) setEditing(target.closest("article"), false);
});
