'use strict';
// All that comes from the store goes into the page as text nodes, never as markup.

const longHoldMs = 60_000;
const $ = id => document.getElementById(id);
const count = n => n.toLocaleString('en-US');
let page = 1, latest = 0, timer;

function element(tag, properties, ...children) {
  const e = Object.assign(document.createElement(tag), properties);
  e.append(...children);
  return e;
}

function duration(ms) {
  if (ms < 0) return '';
  if (ms < 1000) return `${ms} ms`;
  const s = Math.floor(ms / 1000), m = Math.floor(s / 60), h = Math.floor(m / 60);
  if (h >= 24) return `${Math.floor(h / 24)} d ${h % 24} h`;
  return h ? `${h} h ${m % 60} min` : m ? `${m} min ${s % 60} s` : `${s} s`;
}

function cell(label, content, className = '') {
  const td = element('td', {className}, ...(content === '' ? [] : [content]));
  if (label) td.dataset.label = label;
  return td;
}

function claimCells(c) {
  return [cell('Age', duration(c.ageMs)), cell('Mode', c.mode), cell('Token', c.token === '0' ? '' : c.token)];
}

// fill changes only the cells that differ, so that focus, a selection and a click survive.
function fill(body, rows) {
  rows.forEach((row, i) => {
    const old = body.children[i];
    if (!old) return body.append(row);
    if (old.id !== row.id) return old.replaceWith(row);
    old.className = row.className;
    [...row.children].forEach((td, j) => td.isEqualNode(old.children[j]) || old.children[j].replaceWith(td));
  });
  while (body.children.length > rows.length) body.lastChild.remove();
}

const ageClass = c => c.holds && c.ageMs > longHoldMs ? 'long' : '';

function showTrouble(message) {
  $('trouble').hidden = !message;
  $('trouble').textContent = message;
  document.body.classList.toggle('outdated', Boolean(message));
}

function showHealth(h) {
  const state = !h.known ? 'checking' : h.error ? 'down' : `${h.latencyMs.toFixed(1)} ms`;
  $('health').textContent = `${h.backend} · ${state}`;
  $('health').className = 'pill ' + (!h.known ? '' : h.error ? 'bad' : 'good');
  $('access').textContent = h.canUnlock ? '' : 'read-only';
  showTrouble(h.error ? `The store is down, so what is shown may be out of date. ${h.error}` : '');
}

function showChart(samples) {
  const last = samples.at(-1), span = Math.max(last.at - samples[0].at, 1);
  const peak = Math.max(...samples.map(s => Math.max(s.held, s.waiting)));
  for (const series of ['held', 'waiting']) {
    const y = s => 58 - 54 * s[series] / Math.max(peak, 1);
    const points = samples.map(s => `${600 * (s.at - samples[0].at) / span},${y(s)}`);
    $(`${series}-line`).setAttribute('points', [...points, `600,${y(last)}`].join(' '));
    $(series).textContent = count(last[series]);
  }
  $('span').textContent = span < 1000 ? 'now' : `last ${duration(span)}`;
  $('peak').textContent = `peak ${count(peak)}`;
}

function showList(v) {
  if (v.samples) showChart(v.samples);
  fill($('locks'), (v.rows ?? []).map(r => element('tr', {id: `lock-${r.key}`, className: ageClass(r.holder)},
    cell('Lock', element('a', {href: `#${r.key}`}, r.name), 'text'),
    cell('Holder', r.holder.owner + (r.holders > 1 ? ` and ${count(r.holders - 1)} more` : ''), 'text'),
    ...claimCells(r.holder), cell('Waiters', count(r.waiters)))));
  $('no-locks').hidden = v.matches > 0;
  $('no-locks').textContent = !v.samples ? (v.health.error ? 'The locks cannot be read.' : 'Reading the locks…')
    : $('search').value ? 'No lock matches.' : 'Nothing is locked.';
  page = v.page;
  $('place').textContent = !v.matches ? '' : `${count(v.matches)} ${v.matches === 1 ? 'lock' : 'locks'}, oldest first · page ${count(v.page)} of ${count(v.pages)}` +
    (v.staleMs > 3000 ? ` · read ${duration(v.staleMs)} ago` : '');
  $('previous').disabled = v.page === 1;
  $('next').disabled = v.page === v.pages;
}

function showLock(v, key) {
  $('name').textContent = v.name;
  $('no-claims').hidden = Boolean(v.claims || v.health.error);
  if (v.health.error) return;
  let waiter = 0;
  fill($('claims'), (v.claims ?? []).map(c => element('tr', {id: `claim-${c.id}`, className: ageClass(c)},
    cell('Place', c.holds ? 'holder' : `waiter ${++waiter}`), cell('Owner', c.owner, 'text'), ...claimCells(c),
    cell('TTL', c.ttlMs ? duration(c.ttlMs) : ''), cell('Value', c.value ? element('div', {}, c.value) : '', 'text value'),
    cell('', c.holds && v.health.canUnlock
      ? element('button', {className: 'danger', onclick: () => confirmRelease(key, v.name, c)}, 'Force release…') : ''))));
}

// The page's own URL may have credentials in it, which fetch refuses.
const call = (params, options) => fetch(`${location.origin}${location.pathname}?${new URLSearchParams(params)}`, options);

function confirmRelease(key, name, claim) {
  $('confirm-owner').textContent = claim.owner;
  $('confirm-name').textContent = name;
  $('confirm-ttl').textContent = claim.ttlMs ? ` of ${duration(claim.ttlMs)}` : '';
  $('force').onclick = async () => {
    $('confirm').close();
    const response = await call({view: 'unlock', key, claim: claim.id}, {method: 'POST', headers: {'X-Anylock': '1'}}).catch(() => null);
    $('outcome').textContent = !response ? 'The console did not answer. The claim may or may not have been released.'
      : response.ok ? `Released the claim of ${claim.owner}.` : await response.text();
    $('outcome').className = response?.ok ? 'good' : 'bad';
    $('outcome').hidden = false;
    refresh();
  };
  $('confirm').showModal();
}

async function refresh() {
  clearTimeout(timer);
  const request = ++latest, key = location.hash.slice(1);
  $('list').hidden = Boolean(key);
  $('lock').hidden = !key;
  try {
    const response = await call(key ? {view: 'lock', key} : {view: 'locks', q: $('search').value, page});
    if (!response.ok) throw new Error(await response.text());
    const v = await response.json();
    if (request !== latest) return;
    showHealth(v.health);
    key ? showLock(v, key) : showList(v);
  } catch (e) {
    if (request !== latest) return;
    $('health').textContent = 'no answer';
    $('health').className = 'pill bad';
    showTrouble(`The console's server gave no data. ${e.message}`);
  }
  if (!document.hidden) timer = setTimeout(refresh, 1000);
}

const turnTo = n => { page = n; refresh(); };
$('search').oninput = () => turnTo(1);
$('previous').onclick = () => turnTo(page - 1);
$('next').onclick = () => turnTo(page + 1);
$('cancel').onclick = () => $('confirm').close();
document.onvisibilitychange = refresh;
window.onhashchange = () => {
  $('outcome').hidden = true;
  $('name').textContent = '';
  $('claims').replaceChildren();
  refresh();
};
refresh();
