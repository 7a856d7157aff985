// The settings dialog, and what the server says about itself. Each sampling field is named for the
// request field that it sets.

const settingsDialog = byId("settings");
const settingsForm = settingsDialog.querySelector("form");
const samplingFields = [...byId("sampling").elements];

/** Those that the user has set, as fields of a request. */
function samplingSettings() {
  const chosen = samplingFields.filter(({ name }) => store.settings[name]);
  return Object.fromEntries(chosen.map(({ name }) => [name, Number(store.settings[name])]));
}

function applyTheme() {
  document.documentElement.dataset.theme = store.settings.theme ?? "";
}

function describeDefault(name, value) {
  if (name === "seed" && !(value >= 0 && value < 2 ** 32 - 1)) return "Random";
  if (name === "max_tokens" && !(value >= 0)) return "No limit";
  return typeof value === "number" ? `${Number(value.toFixed(4))}` : "";
}

async function showServer() {
  try {
    const properties = await fetchProperties();
    const file = (properties.model_alias || properties.model_path).split("/").at(-1);
    byId("model-name").textContent = file.replace(/\.gguf$/i, "");
    const defaults = properties.default_generation_settings?.params ?? {};
    for (const field of samplingFields) field.placeholder = describeDefault(field.name, defaults[field.name]);
    byId("server-notice").textContent = "";
  } catch (error) {
    byId("server-notice").textContent = error.message;
  }
}

byId("open-settings").addEventListener("click", () => {
  for (const field of settingsForm.querySelectorAll("[name]")) field.value = store.settings[field.name] ?? "";
  settingsDialog.showModal();
});

byId("cancel-settings").addEventListener("click", () => settingsDialog.close());

settingsForm.addEventListener("submit", () => {
  store.saveSettings(Object.fromEntries(new FormData(settingsForm)));
  applyTheme();
  showServer();
});
