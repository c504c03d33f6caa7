// The button that switches between the light and the dark theme. The browser remembers the choice.

const THEME_KEY = "fleetcheck-gpu-theme";

// A browser may refuse its storage to a page, as in a sandboxed frame. The choice then lasts until the next reload.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function setUpTheme() {
  const root = document.documentElement;
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : prefersDark.matches);
  const label = () => { byId("theme").textContent = isDark() ? "Light theme" : "Dark theme"; };
  root.dataset.theme = withStorage((storage) => storage.getItem(THEME_KEY)) ?? "";
  byId("theme").addEventListener("click", () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    withStorage((storage) => storage.setItem(THEME_KEY, root.dataset.theme));
    label();
  });
  prefersDark.addEventListener("change", label);
  label();
}
