/** The page as one file. A report has its data inside; the live page asks for it. Neither may load anything else. */
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { ReportData } from '../model/views.ts';

const ICON =
  "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 24 24'%3E%3Crect width='24' height='24' rx='6' fill='%230f766e'/%3E%3Cpath d='M6 7h7M6 12h12M6 17h9' stroke='white' stroke-width='2.5' stroke-linecap='round'/%3E%3C/svg%3E";

const toHashSource = (text: string): string => `'sha256-${createHash('sha256').update(text).digest('base64')}'`;

export function buildHtml(report?: ReportData): string {
  const [script = '', style = ''] = ['page.js', 'page.css'].map((name) =>
    readFileSync(join(import.meta.dirname, name), 'utf8'),
  );
  const policy = `default-src 'none'; script-src ${toHashSource(script)}; style-src ${toHashSource(style)}; img-src data:; base-uri 'none'; form-action 'none'`;
  return [
    '<!doctype html><html lang="en"><head><meta charset="utf-8">',
    `<meta http-equiv="Content-Security-Policy" content="${policy}${report ? '' : "; connect-src 'self'"}">`,
    '<meta name="viewport" content="width=device-width, initial-scale=1"><meta name="referrer" content="no-referrer">',
    `<title>Drover</title><link rel="icon" href="${ICON}"><style>${style}</style></head>`,
    '<body><noscript>This page needs JavaScript. "drover status" and "drover explain" say the same in a terminal.</noscript>',
    report
      ? `<script type="application/json" id="report">${JSON.stringify(report).replaceAll('<', '\\u003c')}</script>`
      : '',
    `<script>${script}</script></body></html>\n`,
  ].join('');
}
