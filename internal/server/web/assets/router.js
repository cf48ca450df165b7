// Navigates between pages without reloading the document.

let guard = () => false;
let show = () => {};
let shown = location.href;

/** holdWhile asks for confirmation before leaving a page that has unsaved changes. */
export const holdWhile = (unsaved) => (guard = unsaved);
export const unsaved = () => guard();
const mayLeave = () => !guard() || confirm('Leave, and lose the changes that you have not saved?');

function arrive() {
  guard = () => false;
  shown = location.href;
  show();
}

export function go(url) {
  if (!mayLeave()) return;
  history.pushState(null, '', url);
  scrollTo(0, 0);
  arrive();
}

/** note stores a page's state in its URL. */
export function note(url) {
  history.replaceState(null, '', url);
  shown = location.href;
}

export function route(render) {
  show = render;
  addEventListener('popstate', () => (mayLeave() ? arrive() : history.pushState(null, '', shown)));
  addEventListener('beforeunload', (event) => guard() && event.preventDefault());
  addEventListener('click', (event) => {
    const link = event.target.closest('a[href^="/"]:not([data-native])');
    if (!link || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(link.href);
  });
  arrive();
}
