// Numbers and times as text.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const count = (number) => number.toLocaleString("en");
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const tokens = (number) => compact.format(number);
export const cost = (amount) =>
  `$${amount.toFixed(amount >= 1 || !amount ? 2 : amount >= 1e-4 ? 4 : 6)}`;
export const seconds = (iso) => Date.parse(iso) / 1000;
export const now = () => Date.now() / 1000;
export const clock = (time) => new Date(time * 1000).toLocaleTimeString([], { hour12: false });
export const date = (time) =>
  new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export function duration(span) {
  if (span < 0.9995) return `${Math.max(0, Math.round(span * 1000))} ms`;
  if (span < 60) return `${span.toFixed(1)} s`;
  if (span < 3600) return `${Math.floor(span / 60)} min ${Math.floor(span % 60)} s`;
  return `${Math.floor(span / 3600)} h ${Math.floor((span % 3600) / 60)} min`;
}

export function ago(time) {
  const minutes = Math.floor((now() - time) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(time * 1000).toLocaleDateString([], { month: "short", day: "numeric" });
}
