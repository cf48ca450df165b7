// Shows the plan of a change before the change is made.
import { request } from './api.js';
import { h } from './dom.js';
import { badge, count, dialog, notice, prose, sentence } from './widgets.js';

function subject({ target, count: machines, processes }) {
  if (machines && !target.startsWith('machine/')) return `${count(machines, 'machine')} of ${target}`;
  return processes?.length ? `${processes.join(', ')} on ${target}` : target;
}

export const actionList = (actions = []) =>
  h(
    'ol.actions',
    actions.map((action) =>
      h(
        'li',
        h('div', h('b', action.verb === 'Unguard' ? 'Remove a guard of' : action.verb), ' ', subject(action), h('div.under', prose(sentence(action.reason)))),
        action.disruptive && badge('Disruptive', 'warn'),
      ),
    ),
  );

export const fieldList = (fields) =>
  h(
    'ul.diff',
    fields.map(({ path, from, to }) => h('li', h('span', path), h('span', from && h('del', from), from && to && ' → ', to && h('ins', to)))),
  );

const marks = { Create: '+', Update: '~', Delete: '-' };

function chartChange({ addon, objects = [], hooks = [], note }) {
  const objectItem = ({ verb, object, fields = [] }) =>
    h('li', { 'data-mark': marks[verb] }, h('div', h('b', verb), ' ', object, fields.length > 0 && fieldList(fields)));
  const hookItem = ({ event, object }) => h('li', h('div', h('b', event), ' ', object));
  return h(
    'section.chart',
    h('h3', `Chart of add-on ${addon}`),
    // With a note, an empty list may mean that the objects are unknown.
    objects.length > 0 ? h('ul.actions.marked', objects.map(objectItem)) : !note && h('p.faint', 'No object would change.'),
    hooks.length > 0 && [h('p.faint', 'Hooks, in order'), h('ol.actions', hooks.map(hookItem))],
    note && h('p.faint', prose(sentence(note))),
  );
}

function planBody({ changes, takeovers = [], notes = [], problem }) {
  return [
    takeovers.map(({ manager, fields }) =>
      notice(
        'warn',
        `${manager} manages what you are changing`,
        h(
          'p',
          'It has set ',
          fields.slice(0, 8).map((field, i) => [i > 0 && ', ', h('code', field)]),
          fields.length > 8 && ' and more',
          ', and may undo this change. Make the change at the source too.',
        ),
      ),
    ),
    problem && notice('warn', 'Slipway cannot plan this change', h('p', prose(sentence(problem)))),
    !changes.length && h('p', 'Nothing would change.'),
    changes.map(({ fields = [], plan, charts = [], new: fresh }) => [
      fields.length > 0 &&
        (fresh && plan ? h('details', h('summary', count(fields.length, 'field')), fieldList(fields)) : [h('h3', 'Changes'), fieldList(fields)]),
      plan ? [h('h3', 'What happens, in order'), actionList(plan.actions)] : !problem && h('p.faint', 'No machine is touched.'),
      plan?.held && notice('idle', '', h('p', prose(`It waits for ${plan.held}.`))),
      charts.map(chartChange),
    ]),
    notes.map((text) => h('p.faint', text)),
  ];
}

/**
 * withPlan sends a request as a dry run and shows the plan. If the user confirms and the plan is unchanged, it sends the real request.
 * If the plan has changed, the new one is shown and must be confirmed too. confirmed, if given, is called with the plan that was applied.
 * It returns the response, or undefined. Field errors and conflicts are thrown, for the form to show.
 */
export async function withPlan({ title, action, confirmed }, method, url, options) {
  let plan = await request(method, url, { ...options, query: { dryRun: true } });
  for (let outdated = false; ; outdated = true) {
    let refusal;
    const result = await dialog({
      title,
      wide: true,
      danger: plan.disruptive || plan.destructive,
      body: [
        outdated && notice('warn', 'The plan has changed since you saw it', h('p', 'Nothing was saved. This is the new plan; check it before you confirm.')),
        planBody(plan),
      ],
      action: plan.problem || plan.takeovers ? `${action} anyway` : action,
      submit: () =>
        request(method, url, { ...options, query: { plan: plan.id } }).catch((error) => {
          if (!error.fields?.length && error.reason !== 'Conflict') throw error;
          refusal = error;
        }),
    });
    if (!refusal) {
      if (result) confirmed?.(plan);
      return result;
    }
    if (!refusal.plan) throw refusal;
    plan = refusal.plan;
  }
}
