// What the user's actions do. The address's fragment names the open conversation, so that each tab
// has its own, and it survives a reload.

const draft = byId("draft");
let current;

function show() {
  const isArriving = activeReplies.has(current);
  const buttonHadFocus = byId("composer").contains(document.activeElement);
  byId("send").hidden = isArriving;
  byId("stop").hidden = !isArriving;
  if (buttonHadFocus) focusDraft();
  document.title = current.messages.length > 0 ? `${titleOf(current)} · suri` : "suri";
  showConversations(current, deleteConversation);
  showTranscript(current);
}

let paintTimer = null;
let paintMilliseconds = 0;

/** Painting takes time in proportion to the reply, so a long one is painted less often. */
function paintSoon() {
  paintTimer ??= setTimeout(() => {
    const started = performance.now();
    paintTimer = null;
    showTranscript(current);
    paintMilliseconds = performance.now() - started;
  }, 30 + 4 * paintMilliseconds);
}

/** On a touch screen, focus would raise a keyboard over the reply. */
function focusDraft() {
  if (!isTouchScreen()) draft.focus();
}

function openFromAddress() {
  current = store.conversations.get(location.hash.slice(1)) ?? { id: newConversationId(), messages: [] };
  show();
}

function deleteConversation(conversation) {
  activeReplies.get(conversation)?.abort();
  store.remove(conversation);
  openFromAddress();
  byId("new-chat").focus();
}

/** Replaces the messages from `index` on with `added` and a reply. False while one is arriving. */
function ask(index, ...added) {
  if (activeReplies.has(current)) return false;
  const conversation = current;
  conversation.messages.splice(index, Infinity, ...added);
  history.replaceState(null, "", `#${conversation.id}`);
  announce("Waiting for the reply");
  fetchReply(conversation, paintSoon).then((reply) => {
    show();
    if (conversation !== current) return;
    announce(reply.error ?? `${transcript.lastElementChild.querySelector(".content").innerText} ${reply.ending}`);
    // The server may have come back, or with another model.
    if (!reply.error) showServer();
  });
  show();
  focusDraft();
  return true;
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (isBlank(draft.value)) return;
  if (ask(current.messages.length, { role: "user", content: draft.value })) draft.value = "";
  fitHeight(draft);
});

transcript.addEventListener("submit", (event) => {
  event.preventDefault();
  const index = current.messages.indexOf(messageOf.get(event.target.closest("article")));
  const content = event.target.querySelector("textarea").value;
  if (!isBlank(content)) ask(index, { role: "user", content });
});

transcript.addEventListener("click", ({ target }) => {
  if (target.matches(".retry")) ask(current.messages.length - 1);
});

byId("stop").addEventListener("click", () => activeReplies.get(current)?.abort());
document.querySelector("main").addEventListener("keydown", ({ key }) => {
  if (key === "Escape") activeReplies.get(current)?.abort();
});

byId("new-chat").addEventListener("click", () => {
  if (current.messages.length > 0) history.pushState(null, "", "#");
  openFromAddress();
  focusDraft();
});

addEventListener("hashchange", openFromAddress);

// Another tab has written `key`. If this one has a version that storage lacks, both are kept.
addEventListener("storage", ({ key }) => {
  if (key === null) return;
  const mine = key.startsWith(CONVERSATION_KEY) && store.conversations.get(key.slice(CONVERSATION_KEY.length));
  const conflicts = mine && (activeReplies.has(mine) || store.isUnsaved(mine));
  store.reload(key);
  if (conflicts) {
    mine.id = newConversationId();
    store.save(mine);
    if (mine === current) history.replaceState(null, "", `#${mine.id}`);
  }
  applyTheme();
  openFromAddress();
});

submitOnEnter(draft);
applyTheme();
openFromAddress();
focusDraft();
showServer();
