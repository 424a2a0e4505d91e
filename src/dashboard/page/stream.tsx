/** One stream of an attempt, in its colours. It opens at its end, and follows that unless the reader has scrolled up. */
import type { JSX } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import type { StyledText, TextStyle } from '../../model/views.ts';

const NEAR_END = 24;

const toCssColour = (colour: TextStyle['colour']): string | undefined =>
  typeof colour === 'number' ? `var(--terminal-${colour})` : colour;

/** Colours were chosen for the task's terminal, so they are mixed with the theme's to stay legible in both themes. */
function toCss({ colour, background, isBold, isUnderlined }: TextStyle): JSX.CSSProperties {
  return {
    color: typeof colour === 'string' ? `color-mix(in srgb, ${colour} 65%, var(--text))` : toCssColour(colour),
    background: toCssColour(background) && `color-mix(in srgb, ${toCssColour(background)} 25%, transparent)`,
    fontWeight: isBold && 700,
    textDecoration: isUnderlined && 'underline',
  };
}

export function Stream({ text, styles = [] }: StyledText): JSX.Element {
  const ref = useRef<HTMLPreElement>(null);
  const isFollowing = useRef(true);
  useLayoutEffect(() => {
    if (ref.current && isFollowing.current) ref.current.scrollTop = ref.current.scrollHeight;
  }, [text]);
  return (
    <pre
      ref={ref}
      class="stream"
      tabIndex={0}
      onScroll={({ currentTarget: { scrollTop, clientHeight, scrollHeight } }) => {
        isFollowing.current = scrollTop + clientHeight >= scrollHeight - NEAR_END;
      }}
    >
      {styles.flatMap((style, at) => [
        text.slice(styles[at - 1]?.to ?? 0, style.from),
        <span key={style.from} style={toCss(style)}>
          {text.slice(style.from, style.to)}
        </span>,
      ])}
      {text.slice(styles.at(-1)?.to ?? 0)}
    </pre>
  );
}
