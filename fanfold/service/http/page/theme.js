// The page is light or dark as the system is, unless the user has chosen the other.

export const THEME = "fanfold.theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

function apply() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
  // A canvas keeps its colours until it is drawn again.
  for (const canvas of document.querySelectorAll("canvas"))
    canvas.dispatchEvent(new Event("themechange"));
}

export function switchTheme() {
  const other = systemIsDark.matches ? "light" : "dark";
  if (localStorage.getItem(THEME) === other) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, other);
  apply();
}

systemIsDark.addEventListener("change", apply);
apply();
