// The key is kept by the browser until Sign out.

export const KEY = "fanfold.key";
/** Each page prefers its own key, so that a chat's link does not replace the admin's key. */
const own = `${KEY}.${document.documentElement.dataset.agent}`;

export const key = () => localStorage.getItem(own) ?? localStorage.getItem(KEY);

export function keepKey(key) {
  for (const name of [own, KEY]) localStorage.setItem(name, key);
}
