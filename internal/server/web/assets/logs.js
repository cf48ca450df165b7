// The logs of a cluster's machines, followed while the tab is open.
import { clusterPath, get, path } from './api.js';
import { every, h, patch } from './dom.js';
import { badge, byName, empty, problem } from './widgets.js';

/** logsTab returns its element, and a function to call when the cluster changes. */
export function logsTab(page, signal) {
  const wanted = new URLSearchParams(location.search);
  let [machine, process, processes, failure, text, turn, waiting] = [wanted.get('machine'), wanted.get('process'), [], undefined, undefined, 0, 0];
  const element = h('div.card');
  const menu = (label, now, choices, choose) =>
    h(
      'label.inline',
      label,
      h(
        'select',
        { name: label.toLowerCase(), onchange: ({ target }) => (choose(target.value), (text = undefined), load()) },
        choices.map(([value, name]) => h('option', { value, selected: value === now, 'data-key': value }, name)),
      ),
    );

  function draw() {
    const machines = page
      .all('Machine')
      .sort(byName)
      .map(({ metadata }) => [metadata.name, metadata.name]);
    if (!machines.length) return patch(element, empty('text', 'No logs', 'This cluster has no machines whose logs Slipway could read.'));
    if (!machines.some(([name]) => name === machine)) {
      [machine, process] = [machines[0][0], undefined];
      load();
    }
    const [state, before] = [processes.find(({ name }) => name === process), element.querySelector('pre')];
    const atEnd = !before || before.scrollHeight - before.scrollTop - before.clientHeight < 40;
    patch(
      element,
      h(
        'div.row.toolbar',
        menu('Machine', machine, machines, (name) => ([machine, process, processes] = [name, undefined, []])),
        processes.length > 0 &&
          menu(
            'Process',
            process,
            processes.map(({ name, healthy }) => [name, healthy ? name : `${name} (down)`]),
            (name) => (process = name),
          ),
        state && badge(state.healthy ? 'Healthy' : 'Down', state.healthy ? 'good' : 'bad'),
        state && h('span.faint', state.message),
      ),
      failure ? problem(failure) : h('pre.log.tall', { tabindex: 0, 'aria-label': 'The log' }, text === undefined ? 'Loading…' : text || 'The log is empty.'),
    );
    if (atEnd) element.querySelector('pre')?.scrollTo(0, 1e9);
  }

  async function load() {
    if (!machine || !page.cluster) return;
    const mine = ++turn;
    waiting++;
    const answer = await get(clusterPath(page.cluster) + path`/machines/${machine}/logs`, { signal, query: { process, tail: 500 } }).catch((error) => ({
      error,
    }));
    waiting--;
    if (mine !== turn || signal.aborted) return;
    [failure, processes] = [answer.error, answer.processes ?? processes];
    if (process || failure) text = answer.log;
    else {
      process = (processes.find(({ healthy }) => !healthy) ?? processes.find(({ name }) => name === 'kubelet') ?? processes[0]).name;
      load();
    }
    draw();
  }

  every(3000, () => waiting || load(), signal);
  load();
  return { element, draw };
}
