// The light or dark theme. This is not a module, so it runs before the page is first drawn.

{
  const KEY = "stocklock-theme";
  const { dataset } = document.documentElement;

  /** A browser may refuse storage. The theme then lasts until a reload. @param {() => void} use */
  const withStorage = (use) => {
    try {
      use();
    } catch (error) {
      if (!(error instanceof DOMException)) throw error;
    }
  };
  const loadTheme = () => withStorage(() => (dataset.theme = localStorage.getItem(KEY) ?? ""));

  const toggleTheme = () => {
    const isDark = dataset.theme
      ? dataset.theme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
    const theme = (dataset.theme = isDark ? "light" : "dark");
    withStorage(() => localStorage.setItem(KEY, theme));
  };

  loadTheme();
  addEventListener("storage", loadTheme);
  addEventListener("DOMContentLoaded", () =>
    document.getElementById("theme")?.addEventListener("click", toggleTheme),
  );
}
