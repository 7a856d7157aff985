// What the browser keeps. Each conversation has a key of its own, so that tabs do not overwrite one
// another's. When storage is full or turned off, everything still works until the tab is closed.
//
// A conversation is {id, updated, messages}, and a message {role, content}. An assistant's may also
// have `reasoning`, `error`, `ending` (why it is incomplete), `tokens` and `tokensPerSecond`.

const CONVERSATION_KEY = "suri.chat.";
const SETTINGS_KEY = "suri.settings";

const newConversationId = () => Date.now().toString(36) + Math.random().toString(36).slice(2, 8);

function readStored(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null;
  }
}

function storedKeys() {
  try {
    return Object.keys(localStorage);
  } catch {
    return [];
  }
}

/** Another program that once had this address may have left anything in storage. */
function readConversation(key) {
  const stored = key.startsWith(CONVERSATION_KEY) ? readStored(key) : null;
  const isMessage = (message) =>
    ["user", "assistant"].includes(message?.role) &&
    typeof message.content === "string" &&
    typeof (message.reasoning ?? "") === "string";
  const isValid = Array.isArray(stored?.messages) && stored.messages.every(isMessage);
  if (!isValid || stored.messages.length === 0) return null;
  return { ...stored, id: key.slice(CONVERSATION_KEY.length) };
}

class Store {
  conversations = new Map();
  settings = readStored(SETTINGS_KEY) ?? {};
  /** Values, by key, that storage has refused. They are tried again with every write. */
  #unsaved = new Map();

  constructor() {
    for (const key of storedKeys()) this.reload(key);
  }

  /** Takes the stored value of a key that another tab has written. */
  reload(key) {
    this.#unsaved.delete(key);
    if (key === SETTINGS_KEY) this.settings = readStored(key) ?? {};
    if (!key.startsWith(CONVERSATION_KEY)) return;
    const conversation = readConversation(key);
    if (conversation) this.conversations.set(conversation.id, conversation);
    else this.conversations.delete(key.slice(CONVERSATION_KEY.length));
  }

  isUnsaved(conversation) {
    return this.#unsaved.has(CONVERSATION_KEY + conversation.id);
  }

  save(conversation) {
    conversation.updated = Date.now();
    this.conversations.set(conversation.id, conversation);
    this.#write(CONVERSATION_KEY + conversation.id, conversation);
  }

  remove(conversation) {
    this.conversations.delete(conversation.id);
    this.#write(CONVERSATION_KEY + conversation.id, null);
  }

  saveSettings(settings) {
    this.settings = settings;
    this.#write(SETTINGS_KEY, settings);
  }

  #write(key, value) {
    this.#unsaved.set(key, value);
    let failure = null;
    // This key goes first, since removing it may make room for the others.
    for (const pending of new Set([key, ...this.#unsaved.keys()])) {
      try {
        const content = this.#unsaved.get(pending);
        if (content === null) localStorage.removeItem(pending);
        else localStorage.setItem(pending, JSON.stringify(content));
        this.#unsaved.delete(pending);
      } catch (error) {
        failure = error;
      }
    }
    const cause =
      failure?.name === "QuotaExceededError"
        ? "The browser's storage is full; delete a conversation to make room."
        : "The browser's storage is turned off.";
    patch(byId("storage-notice"), failure ? [`${cause} Changes are lost when this tab closes.`] : []);
  }
}

const store = new Store();
