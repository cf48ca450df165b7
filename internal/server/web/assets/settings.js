// The page for the server's defaults, which apply to every namespace.
import { getTagged, live, namespaces, path, rights, schemas } from './api.js';
import { updater } from './combine.js';
import { fill, h, patch } from './dom.js';
import { ask } from './form.js';
import { editable } from './values.js';
import { button, byName, dialog, empty, heading, prose, sentence, table, toast } from './widgets.js';

const sources = { Default: 'The default', Resource: 'Set here', Environment: 'Set in the server’s environment' };

async function change(name) {
  const url = path`/v1/settings/${name}`;
  const [stored, { Setting: schema }] = await Promise.all([getTagged(url), schemas()]);
  const { object } = stored;
  const { form, body, failed } = ask(editable(object), (form) =>
    form.field({ type: 'string' }, ['spec', 'value'], {
      wide: true,
      placeholder: object.status?.default,
      help: `${object.status?.description ?? ''} Leave it empty for the default.`,
    }),
  );
  const submit = updater({ title: `Change ${name}`, url, schema, stored, form });
  if (await dialog({ title: name, action: 'Review', body, failed, submit })) toast('The setting is saved.');
}

export async function settingsView(main, signal) {
  const may = (await rights((await namespaces())[0] ?? 'default')).has('update settings');
  const list = h('div.card.flush', h('p.loading', 'Loading…'));
  fill(
    main,
    heading(
      'Settings',
      `The server’s defaults, for every namespace. ${may ? 'Existing clusters keep their original values.' : 'Only an admin can change them.'}`,
    ),
    list,
  );
  await live({ resources: 'settings' }, signal, (all) =>
    patch(
      list,
      !all.size
        ? empty('text', 'No settings yet', 'They appear once a Slipway server has started.')
        : table(
            [
              ['Setting', ({ metadata, status }) => [h('b', metadata.name), h('div.under', status?.description)], 'lead half'],
              [
                'Value',
                ({ status = {} }) => [
                  status.value ? h('span.mono', status.value) : h('span.faint', 'Empty'),
                  h('div.under', sources[status.source]),
                  status.problem && h('p.fault', prose(sentence(status.problem))),
                ],
              ],
              [
                h('span.unseen', 'Actions'),
                ({ metadata: { name }, status }) =>
                  may &&
                  status?.source !== 'Environment' &&
                  button('Change', () => change(name).catch((error) => toast(error.message)), { kind: 'small', 'aria-label': `Change ${name}` }),
                'end',
              ],
            ],
            [...all.values()].sort(byName),
            ({ metadata }) => metadata.uid,
          ),
    ),
  );
}
