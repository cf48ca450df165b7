import { request } from './api.js';
import { fill, h } from './dom.js';
import { problem, prose } from './widgets.js';

const failures = new Map([
  ['refused', 'The login was refused. The audit log has the cause.'],
  ['unavailable', 'The server cannot reach your identity provider. Its log has the cause.'],
]);

export function loginView(app, { methods }, failure) {
  document.title = 'Log in · Slipway';
  const message = failure?.message ?? failures.get(new URLSearchParams(location.search).get('login'));
  const errors = h('div', message && problem({ message }));
  const sso = methods.includes('oidc');
  const token = h('input', { id: 'token', type: 'password', autocomplete: 'off', 'aria-describedby': 'token-help' });
  const onsubmit = async (event) => {
    event.preventDefault();
    try {
      await request('POST', '/v1/session', { body: { token: token.value } });
      location.replace(location.pathname);
    } catch (error) {
      fill(errors, problem(error));
      token.select();
    }
  };
  fill(
    app,
    h(
      'main.login',
      h(
        'div.card',
        h('img', { src: '/assets/logo.svg', alt: '' }),
        h('h1', 'Log in to Slipway'),
        errors,
        methods.includes('link') && h('p.faint', prose('Run `slipway ui`, and open the link that it prints. Each link works once.')),
        sso && [h('a.button.primary', { href: '/auth/login', 'data-native': true }, 'Continue with single sign-on'), h('p.or', 'or')],
        methods.includes('token') &&
          h(
            'form',
            { onsubmit },
            h(
              'div.field',
              h('label', { for: 'token' }, 'Token'),
              token,
              h(
                'p.help',
                { id: 'token-help' },
                prose('A token of the management cluster, such as one from `kubectl create token`. You get exactly its permissions.'),
              ),
            ),
            h('button', { type: 'submit', class: sso ? '' : 'primary' }, 'Log in'),
          ),
      ),
    ),
  );
  if (!sso) token.focus();
}
