// Stores a Secret for a spec to refer to. The UI never reads a Secret.
import { path, request } from './api.js';
import { h } from './dom.js';
import { ask } from './form.js';
import { button, dialog, toast } from './widgets.js';

const text = (description) => ({ type: 'string', description });
const known = {
  'slipway.dev/ssh': {
    privateKey: { ...text('In OpenSSH or PEM form.'), long: true },
    passphrase: text('If the key has one.'),
    certificate: { ...text('If the key has one.'), long: true },
  },
  'slipway.dev/kubeconfig': { value: { ...text('The text of the file.'), title: 'Kubeconfig', long: true } },
};

/** newCredential asks for a Secret with the keys of its type, or with the secret fields of a driver's schema, and returns its name. */
export async function newCredential(namespaces, type, schema) {
  const keys =
    known[type] ??
    Object.fromEntries(
      Object.entries(schema?.properties ?? {})
        .filter(([, s]) => s.writeOnly)
        .map(([key, s]) => [key, text(s.description)]),
    );
  const [place, value] = [{ namespace: namespaces[0] }, { type }];
  const { body, check, failed } = ask(value, (form) => [
    form.field(text('What specs call it.'), ['name'], { required: true }),
    namespaces.length > 1 &&
      h(
        'div.field',
        h('label', { for: 'key-namespace' }, 'Namespace'),
        h(
          'select',
          { id: 'key-namespace', onchange: ({ target }) => (place.namespace = target.value) },
          namespaces.map((name) => h('option', { selected: name === place.namespace }, name)),
        ),
      ),
    Object.keys(keys).length
      ? Object.entries(keys).map(([key, s]) => form.field(s, ['data', key], { long: s.long, secret: true, wide: true }))
      : form.field({ type: 'object', additionalProperties: { type: 'string' } }, ['data'], { label: 'Values' }),
    h('div.wide', form.faults(['data'])),
  ]);
  const stored = await dialog({
    title: type === 'slipway.dev/ssh' ? 'Add an SSH key' : 'Add a credential',
    action: 'Store',
    body,
    check,
    failed,
    submit: () => request('POST', path`/v1/namespaces/${place.namespace}/credentials`, { body: value }),
  });
  if (stored) toast(`The Secret ${stored.name} is stored.`);
  return stored?.name;
}

/** credentialField renders a field for a Secret's name, with a button that creates the Secret. */
export function credentialField(form, at, type, { schema, required, help, label = 'Credential' }) {
  const make = async () => {
    const name = await newCredential([form.value.metadata.namespace], type, schema);
    if (name) form.set(at, name);
    form.draw();
  };
  return form.field(text(help ?? `A Secret of type ${type} in this namespace.`), at, { label, required, beside: button('New…', make) });
}
