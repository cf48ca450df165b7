// The entry point, and the frame around the pages.
import { get, news, request } from './api.js';
import { clusterView } from './cluster.js';
import { fill, h, icon } from './dom.js';
import { driversView } from './drivers.js';
import { editorView } from './editor.js';
import { fleetView } from './fleet.js';
import { hostsView } from './hosts.js';
import { loginView } from './login.js';
import { route, unsaved } from './router.js';
import { settingsView } from './settings.js';
import { button, empty, menu, problem, toast } from './widgets.js';

const app = document.getElementById('app');
const sections = [
  ['/', 'Clusters'],
  ['/hosts', 'Hosts'],
  ['/drivers', 'Drivers'],
  ['/settings', 'Settings'],
];
const pages = [
  [/^\/$/, 'Clusters', fleetView],
  [/^\/new$/, 'New cluster', editorView],
  [/^\/clusters\/([a-z0-9-]+)\/([a-z0-9-]+)\/edit$/, 'Edit', editorView],
  [/^\/clusters\/([a-z0-9-]+)\/([a-z0-9-]+)(?:\/(timeline|addons|snapshots|logs|yaml))?$/, '', clusterView],
  [/^\/hosts$/, 'Hosts', hostsView],
  [/^\/drivers$/, 'Drivers', driversView],
  [/^\/settings$/, 'Settings', settingsView],
  [
    /^/,
    'Not found',
    (main) => fill(main, empty('search', 'There is no such page', 'The link may be old, or mistyped.', h('a.button', { href: '/' }, 'All clusters'))),
  ],
];

const systemTheme = () => (matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light');
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;

function switchTheme() {
  const { dataset } = document.documentElement;
  const next = (dataset.theme ?? systemTheme()) === 'dark' ? 'light' : 'dark';
  // Switching back to the system's theme follows the system setting again.
  if (next === systemTheme()) [dataset, localStorage].forEach((place) => delete place.theme);
  else dataset.theme = localStorage.theme = next;
}

async function logOut() {
  await request('DELETE', '/v1/session');
  delete localStorage.token;
  location.assign('/');
}

function frame(session) {
  const nav = h('nav', { 'aria-label': 'Sections' });
  const offline = h('div.offline', { role: 'status', hidden: true }, 'The server is unreachable, so this page may be out of date. Retrying…');
  let main = h('main');
  let page = new AbortController();
  fill(
    app,
    button('Skip to the content', () => main.querySelector('h1')?.focus(), { kind: 'skip' }),
    h(
      'header.top',
      h(
        'div',
        h('a.brand', { href: '/' }, h('img', { src: '/assets/logo.svg', alt: '' }), 'Slipway'),
        nav,
        h('button.quiet', { type: 'button', onclick: switchTheme, 'aria-label': 'Switch between light and dark', title: 'Light or dark' }, icon('theme')),
        menu(
          h('span.user', session.user.replace(/^system:serviceaccount:|^oidc:/, '')),
          h('p.faint', session.user, h('br'), `Slipway ${session.version}`),
          h('a', { href: '/v1/openapi.json', 'data-native': true }, 'OpenAPI document'),
          button('Log out', () => logOut().catch((error) => toast(error.message))),
        ),
      ),
    ),
    offline,
    main,
  );
  news.addEventListener('online', () => (offline.hidden = true));
  news.addEventListener('offline', () => (offline.hidden = false));
  news.addEventListener('unauthorized', async () => {
    if (unsaved()) toast('Your session has ended. To save your changes, log in again in another tab.');
    else if (!(await get('/v1/session').catch(() => session)).user) location.reload();
  });
  route(async () => {
    page.abort();
    const { signal } = (page = new AbortController());
    const own = h('main', h('p.loading', 'Loading…'));
    main.replaceWith(own);
    main = own;
    for (const open of document.querySelectorAll('dialog')) open.close();
    const current = sections.find(([href]) => href === location.pathname)?.[0] ?? '/';
    fill(
      nav,
      sections.map(([href, name]) => h('a', { href, 'aria-current': href === current ? 'page' : undefined }, name)),
    );
    const [pattern, title, view] = pages.find(([pattern]) => pattern.test(location.pathname));
    const values = location.pathname.match(pattern).slice(1);
    document.title = [title, values[1], 'Slipway'].filter(Boolean).join(' · ');
    try {
      await view(own, signal, ...values);
    } catch (error) {
      if (!signal.aborted) fill(own, problem(error), h('p', h('a', { href: '/' }, 'All clusters')));
    }
  });
}

async function start() {
  const code = new URLSearchParams(location.hash.slice(1)).get('code');
  let failure;
  if (code) {
    history.replaceState(null, '', location.pathname);
    await request('POST', '/v1/session', { body: { code } }).then(
      ({ token }) => (localStorage.token = token),
      (error) => (failure = error),
    );
  }
  const session = await get('/v1/session');
  if (session.user) frame(session);
  else loginView(app, session, failure);
}

// Pasting a new link over an open page does not reload the page by itself.
addEventListener('hashchange', () => location.hash.startsWith('#code=') && location.reload());
start().catch((error) => fill(app, h('main', problem(error))));
