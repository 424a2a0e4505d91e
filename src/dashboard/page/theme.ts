/** Light or dark, as the system has it unless the user chooses. A canvas must be told its colours. */
import { createContext } from 'preact';
import { useEffect, useState } from 'preact/hooks';

export type Theme = 'light' | 'dark';
export const ThemeContext = createContext<Theme>('light');

const system = matchMedia('(prefers-color-scheme: dark)');

export function useTheme(): [Theme, () => void] {
  const [isDark, setDark] = useState(system.matches);
  const [isOther, setOther] = useState(history.state === 'other theme');
  useEffect(() => system.addEventListener('change', ({ matches }) => setDark(matches)), []);
  const theme = isDark === isOther ? 'light' : 'dark';
  document.documentElement.dataset.theme = theme;
  // The history's state outlasts a reload. Storage would not outlast the port.
  history.replaceState(isOther ? 'other theme' : null, '');
  return [theme, () => setOther(!isOther)];
}

export function readThemeColour(name: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

export const CANVAS_FONT = '11px Inter, system-ui, sans-serif';
