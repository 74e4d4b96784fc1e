// The key is kept by the browser until Sign out.

const PREFIX = "fanfold.key";
/** Each page prefers its own key, so that a chat's link does not replace the admin's key. */
const own = `${PREFIX}.${document.documentElement.dataset.agent}`;

export const key = () => localStorage.getItem(own) ?? localStorage.getItem(PREFIX);

export function keepKey(key) {
  for (const name of [own, PREFIX]) localStorage.setItem(name, key);
}

export function signOut() {
  for (const name of Object.keys(localStorage))
    if (name.startsWith(PREFIX)) localStorage.removeItem(name);
  location.reload();
}

// Signing out in one tab signs the others out.
addEventListener("storage", (event) => {
  if (event.key === PREFIX && event.newValue === null) location.reload();
});
